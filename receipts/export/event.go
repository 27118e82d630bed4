package export

import (
	"crypto/sha256"
	"fmt"
	"io"
	"iter"
	"math"
	"time"

	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/receipts/export/sink"
	"github.com/waybill-proxy/waybill/receipts/quickjson"
)

// An event is a record or a checkpoint in OCSF. It lasts until its encoder is next used.
type event struct {
	// id, kind and node are JSON strings.
	id, kind, node []byte
	time           time.Time
	severity       severity
	json           []byte
	// unsigned is set if the signed record did not fit in it.
	unsigned bool
}

// shortValue is the longest member that a shortened event keeps readable.
const shortValue = 2 + 255

// An encoder turns records into events, in memory that it reuses.
type encoder struct {
	proofs sink.Proofs
	// maxBytes is the size past which an event is shortened, or 0.
	maxBytes int

	view   view
	buffer []byte
	events []event
}

func (e *encoder) records(batch []receipts.Proven) []event {
	e.buffer, e.events = e.buffer[:0], e.events[:0]
	for i, p := range batch {
		token := p.AppendToken
		if e.proofs == sink.ProveBatch {
			token = func(dst []byte) []byte { return receipts.AppendCompactToken(dst, batch, i) }
		}
		// A receiver would cut a long event at any byte. So first the readable
		// copies of long members go, and only then the signed record.
		start := len(e.buffer)
		tooLong := func() bool { return e.maxBytes > 0 && len(e.buffer)-start > e.maxBytes }
		next := e.encode(start, p.Entry, math.MaxInt, token)
		if tooLong() {
			next = e.encode(start, p.Entry, shortValue, token)
		}
		if tooLong() {
			// With no token at all, a verifier would take an agent's text for one.
			next = e.encode(start, p.Entry, shortValue, checkpointToken(p.Checkpoint))
			next.unsigned = true
		}
		e.events = append(e.events, next)
	}
	return e.events
}

// encode writes an event into the buffer from start on.
func (e *encoder) encode(start int, entry receipts.Entry, maxValue int, token func([]byte) []byte) event {
	v := &e.view
	v.read(entry, maxValue)
	var at time.Time
	_ = at.UnmarshalText(text(v.time)) // The log wrote it.
	o := append(v.appendOCSF(e.buffer[:start], at).name(receipts.TokenField), '"')
	e.buffer = append(token(o), `"}}`...)
	return event{id: v.id, kind: v.kind, node: v.node, time: at, severity: v.severity(), json: e.buffer[start:]}
}

// kindCheckpoint is the event code of a checkpoint, which is not a record.
const kindCheckpoint = "checkpoint"

// checkpointEvent has the same id whenever the same checkpoint is exported.
func checkpointEvent(c *receipts.Checkpoint, node string, now time.Time) event {
	digest := sha256.Sum256([]byte(c.Note))
	entry := fmt.Appendf(nil, `{"kind":"%s","id":"%[1]s-%x","time":"%s","node":%s,"checkpoint":{"origin":%s,"size":%d,"root":"%s"}}`,
		kindCheckpoint, digest[:16], now.UTC().Format(time.RFC3339Nano), quickjson.AppendQuote(nil, node), quickjson.AppendQuote(nil, c.Origin), c.Size, c.Root)
	return new(encoder).encode(0, receipts.Entry{JSON: entry}, math.MaxInt, checkpointToken(c))
}

func checkpointToken(c *receipts.Checkpoint) func([]byte) []byte {
	return func(dst []byte) []byte { return append(dst, c.Token()...) }
}

// WriteOCSF writes each record as a line that holds its event, with its proof.
func WriteOCSF(w io.Writer, records iter.Seq2[receipts.Proven, error]) error {
	var e encoder
	for p, err := range records {
		if err != nil {
			return err
		}
		if _, err := w.Write(append(e.encode(0, p.Entry, math.MaxInt, p.AppendToken).json, '\n')); err != nil {
			return err
		}
	}
	return nil
}
