package export

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/waybill-proxy/waybill/receipts/export/sink"
	"github.com/waybill-proxy/waybill/receipts/quickjson"
)

// ackPollEvery is the least time between two questions about acknowledgements.
const ackPollEvery = 500 * time.Millisecond

// eventFaults are the collector's codes that blame an event. Its other reasons
// for status 400, such as a wrong index, are faults of the settings.
var eventFaults = []int{6, 12, 13, 15}

// accepted are the codes for success, and for success with a queue that is filling.
var accepted = []int{0, 24, 25}

// splunk sends to an HTTP Event Collector, on a channel of its own.
type splunk struct {
	httpSink
	config  sink.Config
	pending []splunkAck
	polled  time.Time
}

type splunkAck struct {
	id   uint64
	sent time.Time
	// indexed is remembered, since the collector says so only once.
	indexed bool
}

func newSplunk(c sink.Config) *splunk {
	s := &splunk{config: c, httpSink: newHTTPSink(c, "Splunk", "/services/collector/event/1.0", "/services/collector/event", "/services/collector")}
	if c.Acknowledge {
		var id [16]byte
		rand.Read(id[:])
		id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
		s.header.Set("X-Splunk-Request-Channel", fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]))
	}
	return s
}

func (s *splunk) send(ctx context.Context, events []event) ([]rejection, error) {
	shared := `,"source":"waybill","sourcetype":"waybill:ocsf"`
	if s.config.Index != "" {
		shared += `,"index":` + string(quickjson.AppendQuote(nil, s.config.Index))
	}
	body := s.body[:0]
	for _, e := range events {
		body = strconv.AppendFloat(append(body, `{"time":`...), float64(e.time.UnixMilli())/1000, 'f', 3, 64)
		body = append(append(append(body, `,"host":`...), e.node...), shared...)
		body = append(append(append(body, `,"event":`...), e.json...), "}\n"...)
	}
	s.body = body
	r, err := s.do(ctx, http.MethodPost, "/services/collector/event", body)
	if err != nil {
		return nil, err
	}
	var answer struct {
		Code  int     `json:"code"`
		AckID *uint64 `json:"ackId"`
	}
	if r.StatusCode == http.StatusBadRequest && json.Unmarshal(r.body, &answer) == nil {
		const channelMissing = 10
		if slices.Contains(eventFaults, answer.Code) {
			return nil, r.refused()
		} else if answer.Code == channelMissing && !s.config.Acknowledge {
			return nil, fmt.Errorf("the token uses indexer acknowledgement, so set `acknowledge: true`: %w", r.err())
		}
	}
	switch err := r.decode(&answer); {
	case err != nil:
		return nil, err
	case !slices.Contains(accepted, answer.Code):
		return nil, r.err()
	case !s.config.Acknowledge:
		return nil, nil
	case answer.AckID == nil:
		return nil, errors.New("the collector gave no ackId: turn on indexer acknowledgement for the token, or remove `acknowledge`")
	case len(s.pending) > 0 && *answer.AckID <= s.pending[len(s.pending)-1].id:
		return nil, errors.New("the collector reused an ackId: it has restarted, or a balancer does not keep this node on one collector")
	}
	s.pending = append(s.pending, splunkAck{id: *answer.AckID, sent: time.Now()})
	return nil, nil
}

func (s *splunk) unsettled(ctx context.Context, hurry bool) (int, error) {
	if len(s.pending) == 0 || !hurry && time.Since(s.polled) < ackPollEvery {
		return len(s.pending), nil
	}
	s.polled = time.Now()
	if err := s.poll(ctx); err != nil {
		if _, busy := errors.AsType[*busyError](err); !busy {
			return 0, err
		}
	}
	for len(s.pending) > 0 && s.pending[0].indexed {
		s.pending = s.pending[1:]
	}
	if len(s.pending) > 0 && time.Since(s.pending[0].sent) > s.config.AckTimeout {
		return 0, fmt.Errorf("the indexers did not acknowledge a batch within %s", s.config.AckTimeout)
	}
	return len(s.pending), nil
}

func (s *splunk) poll(ctx context.Context) error {
	var question struct {
		Acks []uint64 `json:"acks"`
	}
	for _, ack := range s.pending {
		if !ack.indexed {
			question.Acks = append(question.Acks, ack.id)
		}
	}
	body, err := json.Marshal(question)
	if err != nil {
		return err
	}
	r, err := s.do(ctx, http.MethodPost, "/services/collector/ack", body)
	if err != nil {
		return err
	}
	var answer struct {
		Acks map[uint64]bool `json:"acks"`
	}
	err = r.decode(&answer)
	for i, ack := range s.pending {
		s.pending[i].indexed = ack.indexed || answer.Acks[ack.id]
	}
	return err
}
