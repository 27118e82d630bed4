package review

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/review/store"
	"github.com/waybill-proxy/waybill/receipts/gather"
)

const (
	// maxGroup is the most rules that share one commit.
	maxGroup = 256
	// storeTimeout is how long a shared store may take before it counts as away.
	storeTimeout = 3 * time.Second
)

// A job is a rule that waits for the next commit.
type job struct {
	want []store.Key
	rule rule
	// amends is owed to the store if the job fails there. A rule may replace it.
	amends rule
	// probe lets the job try a store that is away.
	probe bool
	// urgent lets it use the disk that the log keeps in reserve.
	urgent bool

	tx   tx
	err  error
	done chan struct{}
}

func unavailable() *denial.Error {
	return denial.StoreUnavailable.Hintf("the review store cannot be reached or written; try again shortly, as service resumes when it can")
}

// update runs r in a durable transaction, and returns once this node's memory
// and log reflect it.
func (s *Service) update(ctx context.Context, want []store.Key, r rule) error {
	return s.submit(ctx, &job{want: want, rule: r})
}

func (s *Service) submit(ctx context.Context, j *job) error {
	// A job that is queued is always waited for: its caller must learn whether it took effect.
	j.done = make(chan struct{})
	redeliveries := s.redeliveries.Load()
	select {
	case s.jobs <- j:
	case <-s.closed:
		return unavailable()
	}
	select {
	case <-j.done:
	case <-s.closed:
		return unavailable()
	}
	if j.err != nil {
		return j.err
	}
	if err := s.catchUp(context.WithoutCancel(ctx), j.tx.Epoch); err != nil {
		s.config.Logger.Warn().Err(err).Msg("a committed change is not in memory yet")
	}
	s.deliver(j.tx.records, redeliveries)
	return nil
}

// commitGroups is the one writer. It commits whatever is waiting as a group.
func (s *Service) commitGroups(gatherer *gather.Gatherer) {
	defer gatherer.Close()
	var owed []rule
	for {
		var group []*job
		select {
		case j := <-s.jobs:
			group = append(group, j)
		case <-s.closed:
			return
		}
		gatherer.Gather(func() int { return 1 + len(s.jobs) })
		for len(s.jobs) > 0 && len(group) < maxGroup {
			group = append(group, <-s.jobs)
		}
		failed := s.away.Load() && !slices.ContainsFunc(group, func(j *job) bool { return j.probe })
		if !failed {
			var err error
			if slices.ContainsFunc(group, func(j *job) bool { return j.urgent }) {
				err = s.config.Log.WithReserve(func() error { return s.commit(owed, group) })
			} else {
				err = s.commit(owed, group)
			}
			failed = err != nil
			s.observeStore(err)
		}
		if !failed {
			owed = nil
		}
		for _, j := range group {
			if failed {
				j.err = unavailable()
				if j.amends != nil {
					owed = append(owed, j.amends)
				}
			}
			close(j.done)
		}
	}
}

// observeStore notes how the last use of the store went.
func (s *Service) observeStore(err error) {
	if err != nil && s.store.Shared() {
		s.whole.Store(false)
	}
	switch {
	case err == nil && s.away.Swap(false):
		s.config.Logger.Info().Msg("the review store is back")
	case err != nil && (!s.beating || !s.away.Swap(true)):
		s.config.Logger.Error().Err(err).Msg("the review store failed; governed calls are refused until it works again")
	}
}

// commit runs what is owed and then the group, in one transaction.
func (s *Service) commit(owed []rule, group []*job) error {
	want := []store.Key{heads.key(headName)}
	all := make([]*job, 0, len(owed)+len(group))
	for _, r := range owed {
		all = append(all, &job{rule: r})
	}
	for _, j := range group {
		all, want = append(all, j), append(want, j.want...)
	}
	if s.store.Shared() {
		want = s.claims.withEffects(want)
	}
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	known := s.epoch.Load()
	return s.store.Update(ctx, want, func(w store.Writer) error {
		current, err := s.begin(w)
		if err != nil {
			return err
		}
		if current.Epoch < known {
			s.whole.Store(false)
		}
		dirty := false
		for _, j := range all {
			j.tx = tx{head: current, now: current.Clock.Now, reader: w, claims: s.claims}
			if j.err, err = j.tx.run(j.rule); err != nil {
				return err
			}
			if j.err != nil {
				continue
			}
			s.post(&j.tx)
			if j.tx.amends != nil {
				j.amends = j.tx.amends
			}
			if err := store.PutAll(w, j.tx.writes); err != nil {
				return err
			}
			current, dirty = j.tx.head, dirty || j.tx.dirty || len(j.tx.writes) > 0
		}
		if !dirty {
			return nil
		}
		return w.Put(store.Entry{Key: heads.key(headName), Value: encode(&current)})
	})
}

// begin reads the head, and moves its clock to the present.
func (s *Service) begin(r store.Reader) (head, error) {
	t := tx{reader: r}
	err := errors.Join(t.run(func(t *tx) error { t.loadHead(); return nil }))
	t.Clock = s.tick(t.Clock, r.Now())
	return t.head, err
}

// view runs r, which must not write, without waiting for any writer.
func (s *Service) view(ctx context.Context, want []store.Key, r rule) error {
	return s.peek(ctx, append(want, heads.key(headName)), func(t *tx) error {
		current, err := s.begin(t.reader)
		must(err)
		t.head, t.now = current, current.Clock.Now
		return r(t)
	})
}

// peek is view for a rule that needs neither the head nor the time.
func (s *Service) peek(ctx context.Context, want []store.Key, r rule) error {
	if s.away.Load() {
		return unavailable()
	}
	bounded := ctx
	if s.store.Shared() {
		var cancel context.CancelFunc
		bounded, cancel = context.WithTimeout(ctx, storeTimeout)
		defer cancel()
	}
	var refusal error
	err := s.store.View(bounded, want, func(reader store.Reader) (err error) {
		refusal, err = (&tx{reader: reader}).run(r)
		return err
	})
	switch {
	case err == nil:
		return refusal
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	s.observeStore(err)
	return unavailable()
}

// each calls fn for every row whose name starts with prefix. It reads a page
// at a time, and holds nothing open while fn runs.
func each[T any](ctx context.Context, s *Service, b table[T], prefix string, fn func(name string, value *T) error) error {
	const page = 200
	for from := prefix; ; {
		var rows []row[T]
		if err := s.view(ctx, nil, func(t *tx) error {
			rows = b.scan(t, from, prefix+store.End, page)
			return nil
		}); err != nil {
			return err
		}
		for _, r := range rows {
			if err := fn(r.name, r.value); err != nil {
				return err
			}
		}
		if len(rows) < page {
			return nil
		}
		from = rows[page-1].name + "\x00"
	}
}

// write applies entries to tables that no rule decides by.
func (s *Service) write(ctx context.Context, fill func(*tx)) error {
	var t tx
	if fill(&t); len(t.writes) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 10*storeTimeout)
	defer cancel()
	return s.store.Write(ctx, t.writes)
}

// read returns one value, or nil if there is none.
func read[T any](ctx context.Context, s *Service, b table[T], name string) (value *T, err error) {
	err = s.view(ctx, []store.Key{b.key(name)}, func(t *tx) error {
		value = b.get(t, name)
		return nil
	})
	return value, err
}
