package review

import (
	"context"
	"errors"
	"time"

	"github.com/waybill-proxy/waybill/proxy/review/store"
)

const (
	sweepInterval = time.Second
	sweepPage     = 100
	// clockSaving is how stale the stored clock may get while anything can expire.
	clockSaving = 5
	// operationKept and ledgerBytes bound the operations that are kept in full.
	operationKept = 7 * 24 * time.Hour
	ledgerBytes   = 256 << 20
	// entryBytes is roughly what an operation takes without its result.
	entryBytes = 1024
)

// A remnant is what stays of a named operation, so that its id cannot run again.
type remnant struct {
	State      State  `json:"state"`
	EffectHash string `json:"effect_hash"`
	Committed  int    `json:"committed,omitzero"`
}

type queued struct {
	Name  string    `json:"name"`
	Place int64     `json:"place"`
	At    time.Time `json:"at"`
}

var (
	// due lists, by time, the values that may have something to drop by then.
	due = define[store.Key]("due")
	// settled is the queue for retirement.
	settled = define[queued]("settled")
	retired = define[remnant]("retired")
)

func dueName(k store.Key, at time.Time) string {
	return ordinal(at.UnixMilli()+1) + digest(string(k.Table), k.Name)
}

func (t *tx) schedule(k store.Key, at time.Time)   { due.put(t, dueName(k, at), &k) }
func (t *tx) unschedule(k store.Key, at time.Time) { due.delete(t, dueName(k, at)) }

// requeue puts e at the back of the queue for retirement. An operation that is
// sending or unknown is never retired.
func (t *tx) requeue(e *entry, name string) {
	if e.Queued != 0 {
		settled.delete(t, ordinal(e.Queued))
	}
	if e.Queued = 0; e.State != Sending && e.State != Unknown {
		t.Settled += entryBytes + int64(len(e.Result))
		e.Queued = t.Settled
		settled.put(t, ordinal(e.Queued), &queued{name, e.Queued, t.now})
	}
}

// Sweep drops what has been kept long enough, ends expired runs, and settles
// what dead nodes left. The service calls it every second.
func (s *Service) Sweep(ctx context.Context) error {
	for ctx.Err() == nil {
		work := false
		if err := s.view(ctx, nil, func(t *tx) error {
			work = len(t.overdue(1)) > 0 || len(t.retirable(1)) > 0 || s.clockUnsaved(t.now)
			return nil
		}); err != nil {
			return err
		}
		if !work {
			break
		}
		if err := s.update(ctx, nil, s.sweep); err != nil {
			return err
		}
	}
	if s.store.Shared() {
		if err := errors.Join(s.bury(ctx), s.dropOldCopies(ctx)); err != nil {
			return err
		}
	}
	return s.redeliver(ctx)
}

func (s *Service) clockUnsaved(now time.Time) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.grants)+len(s.runs) > 0 && now.Unix()-s.clockSaved.Load() >= clockSaving
}

func (t *tx) overdue(limit int) []row[store.Key] {
	return due.scan(t, "", ordinal(t.now.UnixMilli()+1), limit)
}

func (t *tx) retirable(limit int) []row[queued] {
	rows := settled.scan(t, "", store.End, limit)
	for i, r := range rows {
		if t.Settled-r.value.Place <= ledgerBytes && t.now.Sub(r.value.At) < operationKept {
			return rows[:i]
		}
	}
	return rows
}

func (s *Service) sweep(t *tx) error {
	t.dirty = true
	s.clockSaved.Store(t.now.Unix())
	overdue, retirable := t.overdue(sweepPage), t.retirable(sweepPage)
	var keys []store.Key
	for _, r := range overdue {
		keys = append(keys, *r.value)
	}
	for _, r := range retirable {
		keys = append(keys, operations.key(r.value.Name))
	}
	must(t.reader.Expect(keys))
	for _, r := range overdue {
		due.delete(t, r.name)
		t.expire(*r.value)
	}
	for _, r := range retirable {
		settled.delete(t, r.name)
		t.retire(r.value.Name)
	}
	return nil
}

func (t *tx) expire(k store.Key) {
	switch k.Table {
	case store.Table(runs):
		endRun(t, k.Name)
	case store.Table(reviews):
		t.expireReview(k.Name)
	case store.Table(operations):
		t.retire(k.Name)
	case store.Table(manifests):
		forget(t, k)
		forget(t, grants.key(k.Name))
	case store.Table(grants):
		forget(t, k)
	case store.Table(executions):
		if e := executions.get(t, k.Name); e != nil && !t.now.Before(e.Until) {
			executions.delete(t, k.Name)
		}
	default:
		t.writes = append(t.writes, store.Entry{Key: k})
	}
}

// expireReview takes a review through its last stages: unanswered, without its
// arguments, and gone.
func (t *tx) expireReview(id string) {
	r := t.review(id)
	if r == nil {
		return
	}
	if waiting.get(t, id) != nil {
		t.save(r)
	}
	switch over := r.detailsUntil(); {
	case t.now.Before(over):
		t.schedule(reviews.key(id), over)
		return
	case t.now.Before(over.Add(decisionKept)):
		details.delete(t, id)
		t.schedule(reviews.key(id), over.Add(decisionKept))
		return
	}
	details.delete(t, id)
	forget(t, reviews.key(id))
	names := []string{r.Subject}
	if r.Contract != nil {
		names = append(names, r.topic())
	}
	for _, name := range names {
		if newest := subjects.get(t, name); newest != nil && *newest == id {
			subjects.delete(t, name)
		}
	}
	if r.Call != nil {
		for _, name := range r.Call.similarNames() {
			relist(t, name)
		}
	}
}

// retire shrinks an operation to a remnant, or to nothing if no caller can name
// it or it never ran. One that could still go on is kept for its full time.
func (t *tx) retire(name string) {
	e := t.entry(name)
	if e == nil || e.Queued == 0 {
		return
	}
	if until := e.UpdatedAt.Add(operationKept); t.now.Before(until) && e.State != Completed && e.State != NotSent {
		t.schedule(operations.key(name), until)
		return
	}
	if e.State != Completed && e.State != NotSent || e.handle != "" {
		t.index(e, true)
	}
	settled.delete(t, ordinal(e.Queued))
	operations.delete(t, name)
	if e.State != NotSent && !e.Anonymous {
		retired.put(t, name, &remnant{e.State, e.EffectHash, e.Committed})
	}
}
