package receipts

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/waybill-proxy/waybill/receipts/durable"
	"github.com/waybill-proxy/waybill/receipts/gather"
	"github.com/waybill-proxy/waybill/receipts/quickjson"
)

// How much of the journal may be waiting for a segment when a record is added.
// When segments cannot be written, as on a full disk, new traffic is refused at
// once, and the rest of the journal is the reserve: first for the receipts of
// requests that have left, and last for decisions such as a halt.
const (
	roomForTraffic = durable.JournalBytes / 2
	roomForClosing = durable.JournalBytes - durable.MaxFrameBytes
	roomForAll     = durable.JournalBytes
	// flushBytes of journal start a flush without waiting for flushEvery.
	flushBytes = durable.JournalBytes / 4
	flushEvery = 100 * time.Millisecond
	// maxCachedRuns is how many runs' counts stay in memory once they are stored.
	maxCachedRuns = 4096
)

var errJournalFull = errors.New("the receipt log's storage cannot be written: its journal is full")

// writer is the state of the one goroutine that numbers records and commits them.
type writer struct {
	signal  chan struct{}
	done    chan struct{}
	journal *durable.Journal
	open    map[ID]string        // the run of each open intent, by receipt id
	runs    map[string]*runCount // by escaped run id
	held    []*pending           // from AppendLater, refused by the disk

	gatherer gather.Gatherer

	frame   []byte
	framed  []*pending
	scratch []byte
}

func (w *writer) wake() {
	select {
	case w.signal <- struct{}{}:
	default:
	}
}

func (l *Log) write() {
	w := &l.writer
	defer close(w.done)
	var group []*pending
	for range w.signal {
		w.gatherer.Gather(l.queued)
		l.mu.Lock()
		group = append(append(group[:0], w.held...), l.queue...)
		clear(l.queue)
		l.queue, w.held, l.overdue = l.queue[:0], nil, false
		closed := l.closed
		l.mu.Unlock()

		l.commit(group)
		clear(group)
		if closed {
			return
		}
		l.afterCommit()
	}
}

func (l *Log) queued() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.queue)
}

// commit gives each of group a place in the journal, or an error.
func (l *Log) commit(group []*pending) {
	w := &l.writer
	w.frame = append(w.frame[:0], make([]byte, durable.FrameHead)...)
	now := l.options.Now().UTC().Truncate(time.Microsecond)
	l.mu.Lock()
	storedEnd, storeErr, probe := l.storedEnd, l.storeErr, l.journalErr != nil
	l.mu.Unlock()

	var journalErr error
	flushed := false
	for _, p := range group {
		if len(w.frame)+len(p.body) > maxRecordBytes && len(w.framed) > 0 {
			journalErr, probe = l.commitFrame(), false
		}
		err := journalErr
		if err == nil {
			err = w.admit(p, storedEnd, storeErr)
			if err != nil && (storeErr == nil || !flushed) {
				flushed, storeErr = true, l.flush()
				l.mu.Lock()
				storedEnd = l.storedEnd
				l.mu.Unlock()
				err = w.admit(p, storedEnd, storeErr)
			}
		}
		if err == nil {
			err = l.number(p, now)
		}
		if err != nil {
			l.refuse(p, err)
		}
	}
	if len(w.framed) > 0 || probe {
		_ = l.commitFrame() // each record gets the error
	}
}

// admit says whether the journal has room for p.
func (w *writer) admit(p *pending, storedEnd durable.Position, storeErr error) error {
	if p.record == nil {
		return nil
	}
	room := roomForAll
	switch r := p.record; r.Kind {
	case KindIntent, KindReceipt, KindDenialsCounted, KindDNSRefusal:
		room = roomForTraffic
		if _, closing := w.open[r.ID]; closing {
			room = roomForClosing
		} else if storeErr != nil {
			return storeErr
		}
	}
	if int(w.journal.Mark().Position-storedEnd)+len(w.frame)+len(p.body)+durable.MaxFrameBytes-maxRecordBytes > room {
		return errors.Join(errJournalFull, storeErr)
	}
	return nil
}

// number sets the fields that the log owns, and adds p to the frame.
func (l *Log) number(p *pending, now time.Time) error {
	w, r := &l.writer, p.record
	p.run, p.opened, p.closed = nil, false, false
	if r == nil {
		w.framed = append(w.framed, p)
		return nil
	}
	r.V, r.Node, r.Time, r.RunSeq = formatVersion, l.options.Node, now, 0
	r.Index = w.nextIndex()
	if r.RunID != "" && (r.Kind == KindReceipt || r.Kind == KindRunEnd) {
		run, err := l.runCount(r.RunID)
		if err != nil {
			return fmt.Errorf("the receipt log's storage cannot be read: %w", err)
		}
		run.last = r.Index
		if r.Kind == KindReceipt {
			run.receipts++
			p.run, r.RunSeq = run, run.receipts
		} else {
			r.Count = run.receipts
			for id := range maps.Values(w.open) {
				if id == r.RunID {
					r.Count++
				}
			}
		}
	}
	switch before := len(w.open); {
	case r.Kind == KindIntent && r.ReceiptID != "":
		w.open[r.ReceiptID] = r.RunID
		p.opened = len(w.open) > before
	case r.Kind == KindReceipt:
		delete(w.open, r.ID)
		p.closed = len(w.open) < before
	}
	w.frame = append(appendHead(w.frame, r), p.body...)
	w.framed = append(w.framed, p)
	return nil
}

func (w *writer) nextIndex() int64 {
	for i := len(w.framed) - 1; i >= 0; i-- {
		if r := w.framed[i].record; r != nil {
			return r.Index + 1
		}
	}
	return w.journal.Mark().Index
}

// unnumber takes back what number did.
func (w *writer) unnumber(p *pending) {
	if p.run != nil {
		p.run.receipts--
	}
	if p.opened {
		delete(w.open, p.record.ReceiptID)
	}
	if p.closed {
		w.open[p.record.ID] = p.record.RunID
	}
}

func (l *Log) runCount(id string) (*runCount, error) {
	w := &l.writer
	w.scratch = quickjson.AppendQuote(w.scratch[:0], id)
	key := w.scratch[1 : len(w.scratch)-1]
	if run := w.runs[string(key)]; run != nil {
		return run, nil
	}
	run, err := l.store.runCount(key)
	if err == nil {
		w.runs[string(key)] = run
	}
	return run, err
}

// commitFrame makes the frame durable, and tells those who wait for it.
func (l *Log) commitFrame() (err error) {
	w := &l.writer
	defer func() {
		clear(w.framed)
		w.frame, w.framed = w.frame[:durable.FrameHead], w.framed[:0]
	}()
	l.mu.Lock()
	failing := l.journalErr != nil
	l.mu.Unlock()
	if len(w.frame) > durable.FrameHead || failing {
		if err = w.journal.Commit(w.frame); err != nil {
			err = fmt.Errorf("the receipt log's storage cannot be written: %w", err)
		}
	}

	l.mu.Lock()
	l.journalErr = err
	if err != nil {
		l.mu.Unlock()
		for i := range w.framed {
			w.unnumber(w.framed[len(w.framed)-1-i])
		}
		for _, p := range w.framed {
			l.refuse(p, err)
		}
		return err
	}
	l.extendTail(w.frame[durable.FrameHead:])
	l.waiting -= len(w.framed)
	for _, p := range w.framed {
		if p.later {
			l.heldBytes -= len(p.body)
		}
	}
	observers := l.observers
	l.mu.Unlock()

	for _, p := range w.framed {
		if p.record != nil {
			for _, observe := range observers {
				observe(p.record)
			}
		}
		if p.later {
			p.release()
		} else {
			p.done.Done()
		}
	}
	return nil
}

// extendTail hands durable lines on to the store. The caller holds l.mu.
func (l *Log) extendTail(lines []byte) {
	before := len(l.tail)
	l.tail = append(l.tail, lines...)
	l.size, l.tailEnd = l.writer.journal.Mark().Index, l.writer.journal.Mark().Position
	if before == 0 || before < flushBytes && len(l.tail) >= flushBytes {
		l.scheduleFlush()
	}
}

// refuse fails an Append. It holds a record from AppendLater for the next try.
func (l *Log) refuse(p *pending, err error) {
	w := &l.writer
	l.mu.Lock()
	defer l.mu.Unlock()
	if !p.later {
		l.waiting--
		p.err = err
		p.done.Done()
	} else if _, closing := w.open[p.record.ID]; closing || l.heldBytes <= maxHeldBytes {
		w.held = append(w.held, p)
	} else {
		l.waiting--
		l.heldBytes -= len(p.body)
		l.lost++
		l.unreported++
	}
}

// afterCommit arranges a retry if one is needed, and otherwise tidies up.
func (l *Log) afterCommit() {
	w := &l.writer
	l.mu.Lock()
	signed, lost := l.checkpoint.Size, int64(0)
	if len(w.held) > 0 || l.journalErr != nil {
		l.overdue = true
		l.tickIn(retryEvery)
	} else {
		lost, l.unreported = l.unreported, 0
	}
	l.mu.Unlock()
	if lost > 0 {
		l.AppendLater(&Record{Kind: KindLost, Count: lost})
	}
	if len(w.runs) > maxCachedRuns {
		maps.DeleteFunc(w.runs, func(_ string, run *runCount) bool { return run.last < signed })
	}
}
