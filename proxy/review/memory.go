package review

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/waybill-proxy/waybill/proxy/review/store"
)

// changes names, for each recent epoch, the value that changed in it. A node
// that has fallen further behind reads everything again.
var changes = define[store.Key]("changes")

const changesKept = 1024

// announce tells every node that k has changed.
func (t *tx) announce(k store.Key) {
	t.Epoch++
	changes.put(t, ordinal(t.Epoch), &k)
	if t.Epoch > changesKept {
		changes.delete(t, ordinal(t.Epoch-changesKept))
	}
}

// memory is this node's copy of what requests need.
type memory struct {
	refreshMu sync.Mutex
	// epoch is the last change that is in the copy, and heard the last that listeners have acted on.
	epoch, heard atomic.Int64
	// urgent is set while listeners have yet to hear of a change that concerns them.
	urgent atomic.Bool
	wake   chan struct{}
	// whole is false until the copy is first made, and after the store has been away.
	// It may have come back from a replica or a backup that lacks some changes.
	whole atomic.Bool
	// deferred is set while the copy lacks manifests and grants.
	deferred atomic.Bool
	halt     atomic.Pointer[Act]

	mu        sync.RWMutex
	runs      map[string]*Run
	grants    map[string]*grant
	marks     map[string]*mark
	manifests manifestIndex
	// joined holds the contract reviews that were joined since the last change.
	joined   map[string]*Review
	joinedAt int64
	// matched holds the matches that were found since then to leave no renewal to close.
	matched map[Match]bool
	// awaited holds, by review, a channel that is closed when that review changes.
	awaited   map[string]chan struct{}
	listeners []func()
	// changed is closed and replaced after each refresh that found a change.
	changed chan struct{}
}

func (m *memory) init() {
	m.clear()
	m.awaited, m.matched = map[string]chan struct{}{}, map[Match]bool{}
	m.changed, m.wake = make(chan struct{}), make(chan struct{}, 1)
}

func (m *memory) clear() {
	m.runs, m.grants, m.marks, m.manifests = map[string]*Run{}, map[string]*grant{}, map[string]*mark{}, newManifestIndex()
}

// remembered lists the tables that are copied to memory.
func (m *memory) remembered() []store.Table {
	if m.deferred.Load() {
		return []store.Table{store.Table(runs), store.Table(marks)}
	}
	return []store.Table{store.Table(runs), store.Table(grants), store.Table(marks), store.Table(manifests)}
}

// LoadManifests does what Config.DeferManifests put off.
func (s *Service) LoadManifests(ctx context.Context) error {
	s.refreshMu.Lock()
	if s.deferred.Swap(false) {
		s.whole.Store(false)
	}
	s.refreshMu.Unlock()
	return s.catchUp(ctx, 0)
}

// prepare decodes e, and returns the step that puts it in memory.
func (m *memory) prepare(e store.Entry) func() {
	switch e.Table {
	case store.Table(runs):
		return assignment(&m.runs, e.Name, runs.decode(e.Value))
	case store.Table(grants):
		return assignment(&m.grants, e.Name, grants.decode(e.Value))
	case store.Table(marks):
		return assignment(&m.marks, e.Name, marks.decode(e.Value))
	case store.Table(manifests):
		manifest := manifests.decode(e.Value)
		return func() { m.manifests.set(e.Name, manifest) }
	}
	return func() {}
}

// prepareAll uses every core, as decoding the manifests is most of a start.
func (m *memory) prepareAll(entries []store.Entry) ([]func(), error) {
	const share = 500
	steps := make([]func(), len(entries))
	var group errgroup.Group
	for from := 0; from < len(entries); from += share {
		group.Go(func() error {
			return errors.Join(new(tx).run(func(*tx) error {
				for i := from; i < min(from+share, len(entries)); i++ {
					steps[i] = m.prepare(entries[i])
				}
				return nil
			}))
		})
	}
	return steps, group.Wait()
}

func assignment[T any](to *map[string]*T, name string, value *T) func() {
	return func() {
		if value == nil {
			delete(*to, name)
		} else {
			(*to)[name] = value
		}
	}
}

// catchUp refreshes memory if it is older than epoch.
func (s *Service) catchUp(ctx context.Context, epoch int64) error {
	if s.epoch.Load() >= epoch && s.whole.Load() {
		return nil
	}
	return s.refresh(ctx)
}

func (s *Service) refresh(ctx context.Context) error {
	s.refreshMu.Lock()
	defer s.refreshMu.Unlock()
	var latest head
	var steps []func()
	var touched []string
	have, whole, authority := s.epoch.Load(), s.whole.Swap(true), true
	err := s.view(ctx, nil, func(t *tx) error {
		if latest = t.head; latest.Move != nil {
			return errMoved
		}
		if whole && latest.Epoch == have {
			return nil
		}
		missed := changes.scan(t, ordinal(have+1), ordinal(latest.Epoch+1), changesKept)
		if whole = whole && int64(len(missed)) == latest.Epoch-have; whole {
			var keys []store.Key
			for _, change := range missed {
				if change.value.Table != store.Table(reviews) {
					keys = append(keys, *change.value)
				} else {
					touched = append(touched, change.value.Name)
				}
			}
			must(t.reader.Expect(keys))
			for _, k := range keys {
				steps = append(steps, s.prepare(store.Entry{Key: k, Value: t.raw(k)}))
			}
			authority = len(keys) > 0
			return nil
		}
		steps = append(steps, s.clear)
		for _, name := range s.remembered() {
			entries, err := t.reader.Scan(name, "", store.End, 1<<30)
			must(err)
			prepared, err := s.prepareAll(entries)
			if err != nil {
				return err
			}
			steps = append(steps, prepared...)
		}
		return nil
	})
	if err != nil && !whole {
		s.whole.Store(false)
	}
	if err != nil || whole && latest.Epoch == have {
		return err
	}
	s.mu.Lock()
	for _, step := range steps {
		step()
	}
	s.halt.Store(latest.Halt)
	close(s.changed)
	s.changed = make(chan struct{})
	if !whole {
		touched = slices.Collect(maps.Keys(s.awaited))
	}
	for _, id := range touched {
		s.release(id)
	}
	s.joined, s.matched, s.joinedAt = map[string]*Review{}, map[Match]bool{}, latest.Epoch
	s.mu.Unlock()
	if authority {
		s.urgent.Store(true)
	}
	s.epoch.Store(latest.Epoch)
	s.rouse()
	return nil
}

// release wakes those who wait for a review. It needs m.mu.
func (m *memory) release(id string) {
	if awaited := m.awaited[id]; awaited != nil {
		close(awaited)
		delete(m.awaited, id)
	}
}

// OnChange has f called after a halt, the end of a run, an approval or a
// revocation, made on this node or another, before the call that made it
// returns. Calls of f do not overlap, and one may stand for several changes.
func (s *Service) OnChange(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, f)
}

func (s *Service) rouse() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// tellListeners runs apart from all else, since a listener may wait for
// requests that are themselves using the store.
func (s *Service) tellListeners() {
	for {
		select {
		case <-s.closed:
			return
		case <-s.wake:
		}
		epoch := s.epoch.Load()
		if s.urgent.Swap(false) {
			s.mu.RLock()
			listeners := s.listeners
			s.mu.RUnlock()
			for _, f := range listeners {
				f()
			}
		}
		s.heard.Store(epoch)
	}
}

// awaitListeners returns once they have acted on all that is in memory now.
func (s *Service) awaitListeners() {
	for epoch := s.epoch.Load(); s.heard.Load() < min(epoch, s.epoch.Load()); {
		select {
		case <-s.closed:
			return
		case <-time.After(time.Millisecond):
		}
	}
}

// Changed returns a channel that is closed at the next such change, or when a review opens or closes.
func (s *Service) Changed() <-chan struct{} {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.changed
}
