package receipts

import (
	"sync"
	"time"
)

const (
	// A record from AppendLater waits one or two ticks for a commit to share.
	tickEvery = 2 * time.Millisecond
	// retryEvery is how often a failing disk is tried when no request tries it.
	retryEvery = 250 * time.Millisecond
	// maxHeldBytes bounds the records kept in memory while the disk fails. Past it,
	// only the receipts of requests that have left are kept.
	maxHeldBytes = 32 << 20
)

// A pending is a record on its way to the journal. One with no record only
// waits for those before it.
type pending struct {
	record *Record
	body   []byte
	later  bool // nobody waits for it, so it is kept if the disk fails
	done   sync.WaitGroup
	err    error

	// What numbering it changed, so that a failed commit can be undone.
	run            *runCount
	opened, closed bool
}

var pendings = sync.Pool{New: func() any { return new(pending) }}

func newPending(r *Record) (p *pending, err error) {
	if r.ID == "" {
		r.ID = NewID()
	}
	if r.Kind == KindRunEnd {
		r.Count = 0 // the head has it
	}
	p = pendings.Get().(*pending)
	p.record = r
	p.body, err = appendBody(p.body[:0], r)
	return p, err
}

func (p *pending) release() {
	if cap(p.body) <= 16<<10 {
		p.record, p.later, p.err = nil, false, nil
		pendings.Put(p)
	}
}

// Append adds r to the log, sets the fields that the log owns, and returns nil
// only once it is durable. Records that wait at the same time share one sync.
func (l *Log) Append(r *Record) error { return l.Start(r).Wait() }

// An Appending is an Append that is under way.
type Appending struct{ p *pending }

// Start begins an Append. The log has the use of r until Wait has returned.
func (l *Log) Start(r *Record) Appending {
	p, err := newPending(r)
	if p.err = err; err != nil {
		return Appending{p}
	}
	return l.start(p)
}

func (l *Log) start(p *pending) Appending {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		p.err = ErrClosed
		return Appending{p}
	}
	p.done.Add(1)
	l.queue = append(l.queue, p)
	l.waiting++
	l.writer.wake()
	return Appending{p}
}

// Wait returns what Append would. It is called once.
func (a Appending) Wait() error {
	defer a.p.release()
	a.p.done.Wait()
	return a.p.err
}

// AppendLater takes r over and returns at once. The record shares the next
// commit, a few milliseconds later at most, and is kept until the disk takes it.
// A record past the size limit is abridged.
func (l *Log) AppendLater(r *Record) {
	p, err := newPending(r)
	if err != nil {
		abridge(r)
		p, _ = newPending(r)
	}
	p.later = true
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || l.heldBytes > 2*maxHeldBytes { // a disk that hangs refuses nothing
		l.lost++
		l.unreported++
		return
	}
	l.queue = append(l.queue, p)
	l.waiting++
	l.heldBytes += len(p.body)
	l.tickIn(tickEvery)
}

// tickIn sets the timer unless it is set. The caller holds l.mu.
func (l *Log) tickIn(d time.Duration) {
	if !l.ticking && !l.closed {
		l.ticking = true
		l.ticker.Reset(d)
	}
}

// tick commits records that no Append has taken along since the last tick.
func (l *Log) tick() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ticking = false
	switch {
	case l.overdue:
		l.writer.wake()
	case len(l.queue) > 0:
		l.overdue = true
		l.tickIn(tickEvery)
	}
}

// Flush waits until all that was appended before it is durable and signed.
func (l *Log) Flush() error {
	l.mu.Lock()
	idle := l.waiting == 0 && !l.closed
	l.mu.Unlock()
	if !idle {
		if err := l.start(new(pending)).Wait(); err != nil {
			_ = l.flush() // what is durable can still be signed
			return err
		}
	}
	return l.flush()
}
