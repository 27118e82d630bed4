package review

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/review/store"
)

// leaseLifetime is how long a lease to send lasts, and how long a node may go
// on granting them after it last heard from a shared store.
const leaseLifetime = 3 * time.Second

// A grant is the live part of a manifest or a call approval, under its id.
type grant struct {
	Until   time.Time `json:"until"`
	Revoked *Act      `json:"revoked,omitzero"`
	// Replaced is the manifest that renewed this one.
	Replaced string `json:"replaced,omitzero"`
}

var grants = define[grant]("grants")

func (t *tx) grant(id string, g *grant) {
	grants.put(t, id, g)
	t.announce(grants.key(id))
}

func (g *grant) live(now time.Time) bool {
	return g != nil && g.Revoked == nil && g.Replaced == "" && now.Before(g.Until)
}

// Authority names what a call is sent under. Either id may be empty.
type Authority struct {
	ManifestID string `json:"manifest_id,omitzero"`
	ApprovalID string `json:"approval_id,omitzero"`
}

// check is the one rule for whether a holds now.
func (a Authority) check(halt *Act, now time.Time, find func(id string) *grant) error {
	if halt != nil {
		return halted()
	}
	for _, part := range [...]struct{ what, id string }{{"approval", a.ApprovalID}, {"manifest", a.ManifestID}} {
		if part.id == "" {
			continue
		}
		switch g := find(part.id); {
		case g.live(now):
		case g != nil && (g.Revoked != nil || g.Replaced != ""):
			return denial.ApprovalRevoked.Hintf("%s %s was revoked; the call needs a fresh review", part.what, part.id)
		default:
			return denial.ApprovalExpired.Hintf("%s %s has expired; the call needs a fresh review", part.what, part.id)
		}
	}
	return nil
}

func (a Authority) holds(t *tx) error {
	return a.check(t.Halt, t.now, func(id string) *grant { return grants.get(t, id) })
}

// A Lease is leave to start sending one request. Revoke and Halt do not return
// while a lease that began before them is open.
type Lease struct {
	set   *leaseSet
	epoch int64
	until time.Time
}

type leaseSet struct {
	mu   sync.Mutex
	open map[*Lease]struct{}
}

// Lease checks a against memory and the clock. Take it just before the first
// byte, and release it after the first write. One that is never released lapses.
func (s *Service) Lease(_ context.Context, a Authority) (*Lease, error) {
	l := &Lease{set: &s.leases, until: time.Now().Add(leaseLifetime)}
	if s.beating {
		// The rest of the fleet waits for a silent node only this long.
		l.until = s.confirmed.Load().Add(leaseLifetime)
	}
	if err := s.Err(); err != nil {
		return nil, err
	}
	// The lease is open before memory is read, so a revocation is either seen or waits.
	s.leases.mu.Lock()
	l.epoch = s.epoch.Load()
	if s.leases.open == nil {
		s.leases.open = map[*Lease]struct{}{}
	}
	s.leases.open[l] = struct{}{}
	s.leases.mu.Unlock()

	now := s.Now()
	s.mu.RLock()
	err := a.check(s.halt.Load(), now, func(id string) *grant { return s.grants[id] })
	s.mu.RUnlock()
	if err != nil {
		l.Release()
		return nil, err
	}
	return l, nil
}

// Release ends the lease. It may be called again, and on nil.
func (l *Lease) Release() {
	if l == nil {
		return
	}
	l.set.mu.Lock()
	defer l.set.mu.Unlock()
	delete(l.set.open, l)
}

// obeyed returns the epoch before which this node will send nothing more.
func (s *Service) obeyed() int64 {
	s.leases.mu.Lock()
	defer s.leases.mu.Unlock()
	epoch, now := min(s.heard.Load(), s.epoch.Load()), time.Now()
	for l := range s.leases.open {
		if now.Before(l.until) {
			epoch = min(epoch, l.epoch)
		} else {
			delete(s.leases.open, l)
		}
	}
	return epoch
}

// decide runs r, and returns once every node acts on it.
func (s *Service) decide(ctx context.Context, want []store.Key, r rule) error {
	j := &job{want: want, rule: r}
	if err := s.submit(ctx, j); err != nil {
		return err
	}
	return s.settle(ctx, j.tx.Epoch, settlement{})
}

// A settlement says what else a decision waits for.
type settlement struct {
	// allTraffic waits for a silent node's ungoverned traffic to stop as well.
	allTraffic bool
	// executions picks the workers' leases to wait out.
	executions func(*execution) bool
}

// settle waits until no node can send under what held before epoch.
func (s *Service) settle(ctx context.Context, epoch int64, also settlement) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		waiting := s.obeyed() < epoch
		err := s.view(ctx, nil, func(t *tx) error {
			if t.Epoch < epoch {
				return errors.New("the store has gone back to before it; make it again")
			}
			for _, m := range members.under(t, "") {
				waiting = waiting || m.name != s.session && m.value.mayIgnore(epoch, t.now, also.allTraffic)
			}
			if also.executions != nil {
				for _, e := range executions.under(t, "") {
					waiting = waiting || t.now.Before(e.value.Until) && also.executions(e.value)
				}
			}
			return nil
		})
		if err == nil {
			err = s.catchUp(ctx, epoch)
		}
		if err != nil {
			return &unsettledError{err}
		}
		if !waiting {
			return nil
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return &unsettledError{context.Cause(ctx)}
		}
	}
}

type unsettledError struct{ cause error }

func (e *unsettledError) Unwrap() error { return e.cause }
func (e *unsettledError) Error() string {
	return "the decision was committed, but is not confirmed on every node: " + e.cause.Error()
}
