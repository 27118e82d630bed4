package export

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/waybill-proxy/waybill/receipts/export/sink"
)

// elasticMapping keeps text as text. Left to itself, an index takes a field for
// a date if its first value looks like one, and then rejects every other value.
const elasticMapping = `{"mappings":{"date_detection":false,
"dynamic_templates":[{"waybill_text":{"match_mapping_type":"string","mapping":{"type":"keyword","ignore_above":1024}}}],
"properties":{"@timestamp":{"type":"date"},"unmapped":{"properties":{"signed_record":{"type":"keyword","index":false,"doc_values":false}}}}}}`

// elastic sends to the bulk API of Elasticsearch or OpenSearch.
type elastic struct {
	httpSink
	immediate
	index    string
	prepared bool
	// stored holds the ids that went in while others of their batch did not.
	stored map[string]bool
}

func newElastic(c sink.Config) *elastic {
	return &elastic{httpSink: newHTTPSink(c, "ApiKey", "/_bulk"), index: "/" + url.PathEscape(c.Index), stored: map[string]bool{}}
}

// prepare offers the mapping. Any answer will do: the index may exist, or be a
// data stream, or not be this user's to create.
func (s *elastic) prepare(ctx context.Context) error {
	if s.prepared {
		return nil
	}
	s.header.Set("Content-Type", "application/json")
	r, err := s.do(ctx, http.MethodPut, s.index, []byte(elasticMapping))
	if err == nil && (r.StatusCode == http.StatusTooManyRequests || r.StatusCode > http.StatusNotImplemented) {
		err = r.decode(nil)
	}
	s.header.Set("Content-Type", "application/x-ndjson")
	s.prepared = err == nil
	return err
}

type bulkAnswer struct {
	Items []struct {
		Create struct {
			Status int `json:"status"`
			Error  struct {
				Type   string `json:"type"`
				Reason string `json:"reason"`
			} `json:"error"`
		} `json:"create"`
	} `json:"items"`
}

func (s *elastic) send(ctx context.Context, events []event) (rejected []rejection, err error) {
	if err := s.prepare(ctx); err != nil {
		return nil, err
	}
	body, sent := s.body[:0], make([]int, 0, len(events))
	for i, e := range events {
		if !s.stored[string(e.id)] {
			sent = append(sent, i)
			body = append(append(append(body, `{"create":{"_id":`...), e.id...), "}}\n"...)
			body = e.time.UTC().AppendFormat(append(body, `{"@timestamp":"`...), microseconds)
			body = append(append(append(body, `",`...), e.json[1:]...), '\n')
		}
	}
	if s.body = body; len(sent) == 0 {
		return nil, nil
	}
	r, err := s.do(ctx, http.MethodPost, s.index+"/_bulk?filter_path=items.create.status,items.create.error.type,items.create.error.reason", body)
	var answer bulkAnswer
	if err == nil {
		err = r.decode(&answer)
	}
	if err != nil {
		return nil, err
	} else if len(answer.Items) != len(sent) {
		return nil, fmt.Errorf("the answer tells of %d events, and %d were sent", len(answer.Items), len(sent))
	}
	stored := sent[:0]
	for i, item := range answer.Items {
		switch result := item.Create; {
		case result.Status == http.StatusCreated, result.Status == http.StatusConflict:
			stored = append(stored, sent[i])
		case result.Status == http.StatusBadRequest && result.Error.Type != "index_closed_exception", result.Status == http.StatusRequestEntityTooLarge:
			rejected = append(rejected, rejection{at: sent[i], reason: result.Error.Type + ": " + result.Error.Reason})
		default:
			err = &busyError{error: fmt.Errorf("an event got status %d: %s: %s", result.Status, result.Error.Type, result.Error.Reason)}
		}
	}
	if err == nil {
		clear(s.stored)
		return rejected, nil
	}
	for _, i := range stored {
		s.stored[string(events[i].id)] = true
	}
	return nil, err
}
