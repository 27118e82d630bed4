package receipts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
)

// An Entry is a record as the bytes that were signed.
type Entry struct {
	Index int64
	JSON  []byte
}

// Record decodes the entry.
func (e Entry) Record() (*Record, error) {
	r := new(Record)
	if err := json.Unmarshal(e.JSON, r); err != nil {
		return nil, fmt.Errorf("decode record %d: %w", e.Index, err)
	}
	return r, nil
}

// A Query selects records. The zero value selects all but intents, oldest first.
type Query struct {
	ID  ID     `json:"id,omitzero"`
	Run string `json:"run,omitzero"`
	// Host is a host that was requested, or that a redirect proposed.
	Host string `json:"host,omitzero"`
	Kind Kind   `json:"kind,omitzero"`
	// Since and Until select the records with Since <= time < Until.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Blocked selects what was refused, and so not what its client abandoned.
	Blocked bool `json:"blocked,omitzero"`
	Intents bool `json:"intents,omitzero"`
	// From and Before select those with From <= index < Before. Zero is no bound.
	From   int64 `json:"from,omitzero"`
	Before int64 `json:"before,omitzero"`
	// Newest puts the newest first.
	Newest bool `json:"newest,omitzero"`
	Limit  int  `json:"limit,omitzero"`
}

// A filter is a query made ready to test summaries and lines.
type filter struct {
	Query
	id, run, host []byte
	terms         []uint32
}

func newFilter(q Query) *filter {
	host := strings.Trim(strings.TrimSuffix(strings.ToLower(q.Host), "."), "[]")
	f := &filter{Query: q, id: escaped(string(q.ID)), run: escaped(q.Run), host: escaped(host)}
	for kind, value := range map[termKind][]byte{termRun: f.run, termHost: f.host, termRecordKind: []byte(q.Kind)} {
		if len(value) > 0 {
			f.terms = append(f.terms, term(kind, value))
		}
	}
	if q.Blocked {
		f.terms = append(f.terms, term(termBlocked, nil))
	}
	return f
}

func (f *filter) mayMatch(s summary) bool {
	if !f.Since.IsZero() && s.latest().Before(f.Since) || !f.Until.IsZero() && !s.earliest().Before(f.Until) {
		return false
	}
	if f.ID != "" && !s.has(term(termID, f.id)) {
		made, ok := idTime(f.id)
		if at := time.UnixMilli(made); !ok || s.latest().Add(idSlack).Before(at) || s.earliest().Add(-idSlack).After(at) {
			return false
		}
	}
	return !slices.ContainsFunc(f.terms, func(t uint32) bool { return !s.has(t) })
}

// mayHold rules out most lines for much less than it costs to read one.
func (f *filter) mayHold(line []byte) bool {
	// The kind comes second. A search is quickest from a rare letter, hence the end of "blocked".
	const intent, head, blocked = `"kind":"` + KindIntent + `"`, 32, `ked"`
	return (f.Intents || f.Kind == KindIntent || !bytes.Contains(line[:min(len(line), head)], []byte(intent))) &&
		(!f.Blocked || bytes.Contains(line, []byte(blocked))) &&
		bytes.Contains(line, f.id) && bytes.Contains(line, f.run) && bytes.Contains(line, f.host)
}

func (f *filter) matches(line []byte) (bool, error) {
	if !f.mayHold(line) {
		return false, nil
	}
	r, err := scanFacts(line)
	if err != nil {
		return false, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return (f.ID == "" || bytes.Equal(r.id, f.id)) &&
		(f.Run == "" || bytes.Equal(r.run, f.run)) &&
		(f.Host == "" || bytes.Equal(r.host(), f.host) || bytes.Equal(r.proposedHost, f.host)) &&
		(f.Kind == "" || r.is(f.Kind)) &&
		(f.Intents || f.Kind == KindIntent || !r.is(KindIntent)) &&
		(!f.Blocked || r.blocked) &&
		(f.Since.IsZero() || !r.time.Before(f.Since)) &&
		(f.Until.IsZero() || r.time.Before(f.Until)), nil
}

// Query yields the entries that q selects, among all that were appended before
// it. The caller may keep them. An error ends the sequence.
func (l *Log) Query(ctx context.Context, q Query) iter.Seq2[Entry, error] {
	return sequence(func(emit func(Entry) error) error {
		s, err := l.snapshot()
		if err != nil {
			return err
		}
		return l.scan(ctx, s, q, func(_ *segmentReader, e Entry) error { return emit(e) })
	})
}

// Records is Query with each entry decoded.
func (l *Log) Records(ctx context.Context, q Query) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		for e, err := range l.Query(ctx, q) {
			var r *Record
			if err == nil {
				r, err = e.Record()
			}
			if !yield(r, err) || err != nil {
				return
			}
		}
	}
}

// Get returns the record with an id, or ErrNotFound.
func (l *Log) Get(ctx context.Context, id ID) (Entry, error) {
	if id != "" {
		for e, err := range l.Query(ctx, Query{ID: id, Intents: true, Newest: true}) {
			return e, err
		}
	}
	return Entry{}, fmt.Errorf("%w: %q", ErrNotFound, id)
}

// Follow yields the entries that q selects from q.From on, and then each new one
// as it is signed. It ends with the error of ctx, or ErrClosed.
func (l *Log) Follow(ctx context.Context, q Query) iter.Seq2[Entry, error] {
	q.Newest, q.Limit = false, 0
	return sequence(func(emit func(Entry) error) error {
		for q := q; ; {
			s, err := l.snapshotWith(ctx, q.From)
			if err != nil {
				return err
			}
			if err := l.scan(ctx, s, q, func(_ *segmentReader, e Entry) error { return emit(e) }); err != nil {
				return err
			}
			q.From = s.checkpoint.Size
		}
	})
}

var errEnough = errors.New("no more is wanted")

// sequence turns a function that emits values, and may fail, into an iterator.
func sequence[T any](produce func(emit func(T) error) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		stopped := false
		err := produce(func(value T) error {
			if stopped = !yield(value, nil); stopped {
				return errEnough
			}
			return nil
		})
		if err != nil && !stopped {
			var none T
			yield(none, err)
		}
	}
}

// Matcher returns a test of whether q selects an entry, which may be of any
// log. It ignores q's order, limit and bounds on the index.
func (q Query) Matcher() func(Entry) (bool, error) {
	f := newFilter(q)
	return func(e Entry) (bool, error) { return f.matches(e.JSON) }
}
