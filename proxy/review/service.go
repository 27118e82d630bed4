// Package review holds what people have decided, and what was done under those
// decisions: runs, the halt switch, reviews, capability manifests, approvals
// and the operation ledger.
//
// Each rule is a function of one transaction, and is the same on the embedded
// store and on PostgreSQL. What ordinary traffic needs is also kept in memory,
// so that only governed calls wait for the store.
package review

import (
	"context"
	"crypto/x509"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review/store"
	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/receipts/gather"
)

// Log is what the service needs of *receipts.Log.
type Log interface {
	Append(r *receipts.Record) error
	Get(ctx context.Context, id receipts.ID) (receipts.Entry, error)
	WithReserve(write func() error) error
}

// Config says where a Service keeps its data and its evidence.
type Config struct {
	// Path is the embedded store's file. It is used when URL is empty.
	Path string
	// URL names a PostgreSQL database that a fleet shares.
	URL string
	// Roots verifies that database. Nil stands for the system's.
	Roots *x509.CertPool
	// Store, if set, is used in place of both. The Service closes it.
	Store store.Store

	Log Log
	// Node is this node's name, as in its records.
	Node string
	// Serving says that this process carries traffic, and so joins the fleet.
	Serving bool
	// DeferManifests is for a command, which seldom needs the manifests and grants
	// in memory. Until LoadManifests, what answers from there knows none.
	DeferManifests bool
	// Outage is how long ungoverned traffic goes on without word from a shared
	// store. The default is policy.DefaultOutage.
	Outage time.Duration
	Logger zerolog.Logger
	Now    func() time.Time
}

// A Service is one node's handle on the store. Its methods are safe for
// concurrent use. Those that refuse a caller do so with a *denial.Error.
type Service struct {
	config Config
	store  store.Store
	// session names this process among all that ever used the store.
	session string
	// beating is true for a serving member of a fleet.
	beating bool

	jobs   chan *job
	claims claims
	// away is set while a fleet's store is failing.
	away   atomic.Bool
	closed chan struct{}
	writer sync.WaitGroup
	stop   context.CancelFunc
	chores sync.WaitGroup

	clockMu sync.Mutex
	clock   clock
	skew    time.Duration // from Config.Now to the store's wall clock

	outboxMu     sync.Mutex
	redeliveries atomic.Int64
	pendingLimit atomic.Int64
	// clockSaved is when a sweep last wrote the clock, in Unix seconds.
	clockSaved atomic.Int64
	memory
	membership
	leases leaseSet
	hops   hopMemory
}

// New opens the store, creating or migrating it as needed, and settles what
// an earlier process left unfinished.
func New(ctx context.Context, c Config) (*Service, error) {
	if c.Now == nil {
		c.Now = time.Now
	}
	if c.Outage == 0 {
		c.Outage = policy.DefaultOutage
	}
	s := &Service{config: c, store: c.Store, session: newID("s"), jobs: make(chan *job, maxGroup), claims: claims{}, closed: make(chan struct{})}
	var err error
	switch {
	case c.Store != nil:
	case c.URL != "":
		if err = checkMoved(ctx, c); err == nil {
			s.store, err = store.OpenPostgres(ctx, c.URL, c.Roots)
		}
	default:
		s.store, err = store.OpenBolt(c.Path, c.Now)
	}
	if err != nil {
		return nil, err
	}
	gatherer := new(gather.Gatherer)
	if err := gatherer.Open(); err != nil {
		return nil, errors.Join(err, s.store.Close())
	}
	s.beating = c.Serving && s.store.Shared()
	s.SetPendingLimit(DefaultPendingLimit)
	s.init()
	s.deferred.Store(c.DeferManifests)
	s.writer.Go(func() { s.commitGroups(gatherer) })
	s.writer.Go(s.tellListeners)
	background, stop := context.WithCancel(context.Background())
	s.stop = stop
	if err := s.start(ctx); err != nil {
		return nil, errors.Join(err, s.shut())
	}
	s.chores.Go(func() { s.repeat(background, sweepInterval, s.Sweep) })
	if s.beating {
		s.chores.Go(func() { s.repeat(background, beatInterval, s.beat) })
		s.chores.Go(func() { s.repeat(background, beatInterval, s.cutIfUnconfirmed) })
	}
	return s, nil
}

func (s *Service) start(ctx context.Context) error {
	if err := s.refresh(ctx); err != nil {
		return err
	}
	if s.beating {
		if err := s.beat(ctx); err != nil {
			return err
		}
	}
	if !s.store.Shared() {
		if err := s.abandon(ctx, func(string) bool { return true }); err != nil {
			return err
		}
	}
	return s.redeliver(ctx)
}

// repeat runs chore at each interval. The store's failures are logged where they happen.
func (s *Service) repeat(ctx context.Context, interval time.Duration, chore func(context.Context) error) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if err := chore(ctx); err != nil && ctx.Err() == nil && !s.away.Load() {
				s.config.Logger.Warn().Err(err).Msg("upkeep of the review store failed, and will be tried again")
			}
		}
	}
}

// Close saves the clock, leaves the fleet and closes the store. Traffic must have ended.
func (s *Service) Close() error {
	s.stop()
	s.chores.Wait()
	if err := s.update(context.Background(), nil, s.leave); err != nil {
		s.config.Logger.Warn().Err(err).Msg("could not sign off from the review store")
	}
	return s.shut()
}

func (s *Service) shut() error {
	s.stop()
	s.chores.Wait()
	close(s.closed)
	s.writer.Wait()
	return s.store.Close()
}

// Store returns the store itself, for a backup.
func (s *Service) Store() store.Store { return s.store }

// An Act is one decision of one person.
type Act struct {
	Reviewer string `json:"reviewer"`
	Reason   string `json:"reason,omitzero"`
	// At is set by the service.
	At time.Time `json:"at,omitzero"`
}

func (a Act) at(t *tx) *Act {
	a.At = t.now
	return &a
}
