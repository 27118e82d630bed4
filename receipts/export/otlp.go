package export

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/receipts/export/sink"
	"github.com/waybill-proxy/waybill/receipts/quickjson"
)

// otlpSeverities are INFO, INFO2, WARN and ERROR.
var otlpSeverities = [...]int64{informational: 9, low: 10, medium: 13, high: 17}

// otlp sends OTLP/HTTP logs in JSON. An event is the body of a log record.
type otlp struct {
	httpSink
	immediate
	head string
}

func newOTLP(c sink.Config, node string) *otlp {
	return &otlp{httpSink: newHTTPSink(c, "Bearer", "/v1/logs"), head: `{"resourceLogs":[{"resource":{"attributes":[` +
		`{"key":"service.name","value":{"stringValue":"waybill"}},` +
		`{"key":"service.instance.id","value":{"stringValue":` + string(quickjson.AppendQuote(nil, node)) + `}}]},` +
		`"scopeLogs":[{"scope":{"name":"waybill"},"logRecords":[`}
}

func (s *otlp) send(ctx context.Context, events []event) (rejected []rejection, err error) {
	body := append(s.body[:0], s.head...)
	for _, e := range events {
		body = strconv.AppendInt(append(body, `{"timeUnixNano":"`...), e.time.UnixNano(), 10)
		body = strconv.AppendInt(append(body, `","severityNumber":`...), otlpSeverities[e.severity], 10)
		body = append(append(body, `,"attributes":[{"key":"log.record.uid","value":{"stringValue":`...), e.id...)
		body = append(appendAsString(append(body, `}}],"body":{"stringValue":`...), e.json), "}},"...)
	}
	s.body = append(body[:len(body)-1], "]}]}]}"...)
	r, err := s.do(ctx, http.MethodPost, "/v1/logs", s.body)
	if err != nil {
		return nil, err
	} else if r.StatusCode == http.StatusBadRequest {
		return nil, r.refused()
	}
	var answer struct {
		PartialSuccess struct {
			// Rejected is a number, which may be written as a string.
			Rejected jsontext.Value `json:"rejectedLogRecords"`
			Message  string         `json:"errorMessage"`
		} `json:"partialSuccess"`
	}
	if err := r.decode(&answer); err != nil {
		return nil, err
	}
	count, _ := strconv.Atoi(string(bytes.Trim(answer.PartialSuccess.Rejected, `"`))) // Absent means none.
	if count > 0 {
		// The protocol does not say which, and forbids sending them again.
		reason := fmt.Sprintf("the receiver rejected %d of a batch of %d: %s", count, len(events), answer.PartialSuccess.Message)
		for i := range events {
			rejected = append(rejected, rejection{at: i, reason: reason, perhaps: count < len(events), final: true})
		}
	}
	return rejected, nil
}

// appendAsString is quickjson.AppendQuote for compact JSON, in which only quotes and
// backslashes can need an escape. It copies the long signed record whole.
func appendAsString(dst, compact []byte) []byte {
	if bytes.IndexByte(compact, '\\') >= 0 {
		return quickjson.AppendQuote(dst, compact)
	}
	dst = append(dst, '"')
	for {
		quote := bytes.IndexByte(compact, '"')
		if quote < 0 {
			return append(append(dst, compact...), '"')
		}
		dst, compact = append(append(dst, compact[:quote]...), '\\', '"'), compact[quote+1:]
	}
}
