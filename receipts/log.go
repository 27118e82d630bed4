// Package receipts keeps the signed, append-only record of what Waybill did.
package receipts

import (
	"context"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/tlog"
)

// KindRunEnd ends a run. The log sets its Count.
const KindRunEnd Kind = "run_end"

// Errors that callers tell apart.
var (
	ErrNoLog    = errors.New("there is no receipt log")
	ErrLocked   = errors.New("the receipt log is in use by another process")
	ErrNotFound = errors.New("no such record")
	ErrClosed   = errors.New("the receipt log is closed")
)

// Options configure a log. The zero value is ready for use.
type Options struct {
	Node    string
	KeyFile string
	Now     func() time.Time
	Disk    Disk
}

// An Op is a kind of change to the disk.
type Op string

// A Disk runs each change to the log's files by calling effect.
type Disk func(op Op, path string, effect func() error) error

// A Log is an open receipt log. For now it is held in memory.
type Log struct {
	mu      sync.Mutex
	entries []Entry
}

// An Entry is a record as the bytes that were signed.
type Entry struct {
	Index int64
	JSON  []byte
}

// Record decodes the entry.
func (e Entry) Record() (*Record, error) {
	r := new(Record)
	return r, json.Unmarshal(e.JSON, r)
}

// A Query selects records. The zero value selects all but intents, oldest first.
type Query struct {
	Run, Host    string
	Kind         Kind
	Since, Until time.Time
	Blocked      bool
	Intents      bool
	From, Before int64 // indexes; Before 0: no bound
	Newest       bool  // newest first
	Limit        int
}

// A Checkpoint is a signed statement of the log's size and root hash.
type Checkpoint struct {
	Origin string
	Size   int64
	Root   tlog.Hash
	Note   string
}

// Proven is an entry with its proof.
type Proven struct {
	Entry
	Path       []tlog.Hash
	Checkpoint *Checkpoint
}

// Status describes the log now.
type Status struct {
	Node, Origin              string
	First, OriginFirst        int64
	Size, Signed, Bytes, Lost int64
	Segments, Waiting         int
}

// TokenField is the JSON member that holds a token in an exported event.
const TokenField = "signed_record"

var errPending = errors.New("proofs are not built yet")

func Create(dir string, o Options) error       { return nil }
func Open(dir string, o Options) (*Log, error) { return &Log{}, nil }
func (l *Log) Close() error                    { return nil }
func (l *Log) Err() error                      { return nil }
func (l *Log) AppendLater(r *Record)           { _ = l.Append(r) }
func (l *Log) Append(r *Record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.ID == "" {
		r.ID = NewID()
	}
	r.V, r.Index, r.Time = 1, int64(len(l.entries)), time.Now().UTC()
	raw, err := json.Marshal(r)
	l.entries = append(l.entries, Entry{r.Index, raw})
	return err
}
func (l *Log) Records(ctx context.Context, q Query) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		l.mu.Lock()
		entries := l.entries
		l.mu.Unlock()
		for _, e := range entries {
			if r, err := e.Record(); (q.Intents || r.Kind != KindIntent) && !yield(r, err) {
				return
			}
		}
	}
}
func (l *Log) Query(ctx context.Context, q Query) iter.Seq2[Entry, error]  { panic(errPending) }
func (l *Log) Follow(ctx context.Context, q Query) iter.Seq2[Entry, error] { panic(errPending) }
func (l *Log) Prove(ctx context.Context, q Query) iter.Seq2[Proven, error] { panic(errPending) }
func (l *Log) Get(ctx context.Context, id ID) (Entry, error)               { return Entry{}, errPending }
func (l *Log) Next(ctx context.Context, from int64, limit int) ([]Proven, error) {
	return nil, errPending
}
func (l *Log) Checkpoint() (*Checkpoint, error)     { return nil, errPending }
func (l *Log) Keys() []string                       { return nil }
func (l *Log) Status() Status                       { return Status{} }
func (l *Log) Observe(f func(*Record))              {}
func (l *Log) WithReserve(write func() error) error { return write() }
func (p Proven) AppendLine(dst []byte) []byte       { panic(errPending) }
func (p Proven) Token() string                      { panic(errPending) }
func (c *Checkpoint) Token() string                 { panic(errPending) }
func CompactTokens(batch []Proven) []string         { panic(errPending) }
