// Package receipts keeps the signed, append-only record of what Waybill did.
//
// A record is durable once it is in the journal, which costs one sync for each
// group of records. Within a tenth of a second it moves to a segment, in one
// transaction with a signed checkpoint that covers it, so nothing is ever
// signed that a crash could take back. One Merkle tree spans all segments.
//
// Append returns nil only once the record is durable. After an error the
// record may still turn up after a crash, but no checkpoint has covered it.
//
// Where to read about each part:
//
//	what a record says    record*.go
//	writing               append.go, writer.go, encode.go, flush.go, store.go, segment.go
//	what is signed        tree.go, checkpoint.go, keys.go
//	reading, proving      query.go, scan.go, prove.go, forms.go
//	verifying             verify*.go, audit.go
//	upkeep                open.go, retention.go, backup.go
//
// docs/receipt-format.md specifies what is signed and how to verify it.
package receipts

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/waybill-proxy/waybill/receipts/durable"
)

// formatVersion is the version of records, and of the files that hold them.
const formatVersion = 1

// Errors that callers tell apart.
var (
	ErrNoLog    = errors.New("there is no receipt log")
	ErrLocked   = errors.New("the receipt log is in use by another process")
	ErrDamaged  = errors.New("the receipt log is damaged")
	ErrNotFound = errors.New("no such record")
	ErrClosed   = errors.New("the receipt log is closed")
)

// Options configure a log. The zero value is ready for use.
type Options struct {
	// Node names this node in its records. The default is the name that the log
	// was created with, and for a new log the host's with a random suffix.
	Node string
	// KeyFile is an Ed25519 private key in PKCS #8 PEM to sign with, in place of
	// a generated one. The log remembers it. A different key is a rotation.
	KeyFile string
	// SegmentBytes is the size at which a new segment starts. The default is 64 MiB.
	SegmentBytes int64
	Now          func() time.Time
	Disk         durable.Disk
}

func (o Options) withDefaults() Options {
	if o.SegmentBytes == 0 {
		o.SegmentBytes = 64 << 20
	}
	if o.Now == nil {
		o.Now = time.Now
	}
	if o.Disk == nil {
		o.Disk = durable.Direct
	}
	return o
}

// A Log is an open receipt log. It is safe for concurrent use.
type Log struct {
	options Options
	folder  folder
	lock    *durable.FileLock
	writer  writer
	store   store

	// pruning is held while segments are removed, or copied for a backup.
	pruning sync.Mutex

	mu         sync.Mutex // guards the rest, and is never held across I/O
	queue      []*pending
	waiting    int // records accepted but not yet durable
	heldBytes  int // the size of those among them that AppendLater took
	lost       int64
	unreported int64 // the part of lost that no record tells of yet
	ticking    bool  // the timer for AppendLater is set
	overdue    bool  // the queue has already waited for one tick
	ticker     *time.Timer
	flusher    *time.Timer
	size       int64  // durable records
	tail       []byte // the lines of those that no segment has yet
	tailEnd    durable.Position
	storedEnd  durable.Position
	checkpoint *Checkpoint
	signed     chan struct{} // closed when checkpoint changes, or the log closes
	journalErr error
	storeErr   error
	observers  []func(*Record)
	closed     bool
}

// Close makes waiting records durable, signs them and releases the folder.
func (l *Log) Close() error {
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		return nil
	}
	l.closed = true
	l.ticker.Stop()
	l.flusher.Stop()
	l.mu.Unlock()
	l.writer.wake()
	<-l.writer.done

	_ = l.flush() // what it cannot store stays in the journal for the next Open
	var err error
	if n := len(l.writer.held); n > 0 {
		err = fmt.Errorf("%d records were never written: %w", n, l.Err())
	}
	err = errors.Join(err, l.closeFiles())
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.signed)
	return err
}

func (l *Log) closeFiles() error {
	err := errors.Join(l.store.close(), l.store.turns.Close())
	if l.writer.journal != nil { // Open may have failed before it.
		err = errors.Join(err, l.writer.journal.Close())
	}
	return errors.Join(err, l.writer.gatherer.Close(), l.lock.Close())
}

// Err says why the log cannot take new requests now, or returns nil. The log
// keeps trying by itself, so the error clears when the disk recovers.
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.journalErr != nil:
		return l.journalErr
	case l.storeErr != nil:
		return l.storeErr
	case l.closed:
		return ErrClosed
	}
	return nil
}

// Observe has f called with each record that becomes durable from now on, in
// order and before its Append returns. The log waits for f, which must be quick
// and must not change or keep the record, call Append, or read the log.
func (l *Log) Observe(f func(*Record)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.observers = append(l.observers, f)
}

// Status describes a log at one moment.
type Status struct {
	Node   string `json:"node"`
	Origin string `json:"origin"`
	// First is the oldest index that retention has left.
	First int64 `json:"first"`
	// OriginFirst is the index at which the log was last restored, or 0.
	OriginFirst int64 `json:"origin_first"`
	// Size counts the durable records, and Signed those under a checkpoint.
	Size     int64 `json:"size"`
	Signed   int64 `json:"signed"`
	Bytes    int64 `json:"bytes"`
	Segments int   `json:"segments"`
	// Waiting counts records that are not durable yet.
	Waiting int `json:"waiting"`
	// Lost counts records dropped since Open because the disk failed for too long.
	Lost int64 `json:"lost"`
}

// Status describes the log now.
func (l *Log) Status() Status {
	s := Status{Node: l.options.Node}
	l.store.files.RLock()
	s.Origin, s.OriginFirst = l.store.header.Origin, l.store.header.OriginFirst
	s.First, s.Segments = l.store.segments[0].first, len(l.store.segments)
	for _, segment := range l.store.segments {
		s.Bytes += segment.bytes
	}
	l.store.files.RUnlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	s.Size, s.Signed, s.Waiting, s.Lost = l.size, l.checkpoint.Size, l.waiting, l.lost
	return s
}
