package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/receipts/durable"
)

// ServeOptions say how a server runs.
type ServeOptions struct {
	Services []Service
	// Watch reloads the policy when its file changes.
	Watch bool
	// AllowRollback starts on a policy whose binding versions have not risen.
	AllowRollback bool
	// OnDemand is for a server that `run` starts. It takes a free port for one
	// that is taken, stops with the last lease, and yields to another with ErrBusy.
	OnDemand bool
	// Actor is who started it.
	Actor string
}

// server is what a running server adds to a Node.
type server struct {
	// Metrics is where services register theirs. Labels must be bounded.
	Metrics *prometheus.Registry

	onDemand   bool
	serverLock *durable.FileLock
	ca         *pinning.CA
	inherited  []*os.File
	provided   sync.Map
	ready      atomic.Bool
	// leases orders the opening of runs against an on-demand server's decision to stop.
	leases sync.Mutex
	// refusals logs what strangers cause, at a bounded rate.
	refusals zerolog.Logger

	// running ends when the server should drain, and background once it has.
	running, background context.Context
	stop                context.CancelCauseFunc
	stopBackground      context.CancelFunc
	workers             sync.WaitGroup

	reloading   sync.Mutex
	lastRefusal atomic.Pointer[problem.Error]

	mu        sync.Mutex
	addresses map[string]string
	preparers []Preparer
	checks    []check
}

// Start opens the state folder as its one server, and returns once the proxy
// is listening. The caller must Shutdown.
func Start(ctx context.Context, c Config, o ServeOptions) (*Node, error) {
	s := &server{Metrics: prometheus.NewRegistry(), onDemand: o.OnDemand, addresses: map[string]string{}, inherited: activation.Files(true)}
	s.refusals = c.Logger.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Second})
	var err error
	if s.serverLock, err = c.lockAsServer(ctx, o.OnDemand); err != nil {
		return nil, err
	}
	var n *Node
	if err := c.AwaitTurn(ctx, func() error { n, err = open(c, forServer); return err }); err != nil {
		return nil, errors.Join(err, s.serverLock.Close())
	}
	n.server = s
	s.background, s.stopBackground = context.WithCancel(context.Background())
	s.running, s.stop = context.WithCancelCause(context.Background())
	if err := n.start(ctx, o); err != nil {
		atOnce, cancel := context.WithCancel(ctx)
		cancel()
		return nil, errors.Join(err, n.Shutdown(atOnce, func() {}))
	}
	return n, nil
}

func (c Config) lockAsServer(ctx context.Context, onDemand bool) (lock *durable.FileLock, err error) {
	if onDemand {
		return c.Paths.lock(serverLock)
	}
	// A command that asks whether a server runs holds the lock for an instant.
	briefly, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	err = c.AwaitTurn(briefly, func() error { lock, err = c.Paths.lock(serverLock); return err })
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, problem.Hint(fmt.Errorf("a server is already running on the state folder %s", c.Paths.State),
			"`waybill status` shows it; stop it, or give this one a folder of its own with --state")
	}
	return lock, err
}

func (n *Node) start(ctx context.Context, o ServeOptions) (err error) {
	if n.ca, err = n.CA(); err != nil {
		return err
	}
	p, err := n.load()
	if err != nil {
		return err
	}
	change, err := n.compare(p, Reason{receipts.TriggerStart, o.Actor, o.AllowRollback})
	if err != nil {
		return err
	}
	reviews, err := n.Review(ctx)
	if err != nil {
		return err
	}
	plugins, err := n.plugins(ctx, reviews)
	if err != nil {
		return err
	}
	n.Proxy, err = proxy.New(proxy.Config{Policy: p, Log: n.Log, CA: n.ca, Review: reviews, Plugins: plugins, Logger: n.Logger, Now: n.Now, Direct: n.direct()})
	if err != nil {
		return err
	}
	n.fixSettings()
	if change.withCA(n.ca.Status()); change.differs {
		if err := n.commit(change); err != nil {
			return err
		}
	}
	n.announce(p)
	if err := n.watchLeases(); err != nil {
		return err
	}
	for _, service := range append([]Service{operations, listenTLS, measureQueues, serveWorkers}, o.Services...) {
		if err := service(n); err != nil {
			return err
		}
	}
	l, err := n.Listen("listen", p.Listen)
	if err != nil {
		return err
	}
	if err := refuseUnused(n.inherited); err != nil {
		return err
	}
	n.ServeDoor(l, proxy.Door{})
	if o.Watch {
		n.Go(n.watchPolicy(n.look()))
	}
	n.ready.Store(true)
	if !o.OnDemand { // Otherwise the unit is that of the `run` that started it.
		_, err = daemon.SdNotify(false, daemon.SdNotifyReady)
	}
	return err
}

// listenTLS opens the proxy port that speaks TLS. A reload changes its certificates.
func listenTLS(n *Node) error {
	settings := n.Proxy.Policy().ListenTLS
	if settings == nil {
		return nil
	}
	l, err := n.Listen("listen_tls.address", settings.Address)
	if err != nil {
		return err
	}
	n.ServeDoor(l, proxy.Door{TLS: &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		config := n.Proxy.Policy().ListenTLS.Config.Clone()
		config.SessionTicketsDisabled = true // A ticket would outlive the CA that vouched for its client.
		return config, nil
	}}})
	return nil
}

// ServeDoor gives l's connections to the proxy.
func (n *Node) ServeDoor(l net.Listener, door proxy.Door) {
	n.Go(func(context.Context) {
		if err := n.Proxy.Serve(balanced{l, n.Proxy}, door); err != nil {
			n.Fail(fmt.Errorf("serve %s: %w", l.Addr(), err))
		}
	})
}

// Fail asks the server to stop because of err.
func (n *Node) Fail(err error) { n.stop(err) }

// Wait returns when ctx ends or the server wants to stop, with the error if it failed.
func (n *Node) Wait(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { n.stop(nil) })()
	<-n.running.Done()
	if err := context.Cause(n.running); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// Shutdown drains the proxy for as long as the policy and ctx allow, calls
// drained, stops the services, and closes the state folder.
func (n *Node) Shutdown(ctx context.Context, drained func()) error {
	n.stop(nil)
	n.ready.Store(false)
	if n.Proxy != nil {
		ctx, cancel := context.WithTimeout(ctx, n.Proxy.Policy().Limits.Drain)
		defer cancel()
		n.Proxy.Shutdown(ctx)
	}
	drained()
	n.stopBackground()
	n.workers.Wait()
	return errors.Join(n.Close(), n.serverLock.Close())
}

// OnDemand reports whether the server stops with the last `run`.
func (n *Node) OnDemand() bool { return n.Serving() && n.onDemand }

// fixSettings names the keys that are read once, at start-up.
func (n *Node) fixSettings() {
	n.Fixed("listen", func(p *policy.Policy) string { return p.Listen })
	n.Fixed("listen_tls.address", func(p *policy.Policy) string {
		if p.ListenTLS == nil {
			return ""
		}
		return p.ListenTLS.Address
	})
	n.Fixed("ca", func(p *policy.Policy) string {
		if p.CA.Key == nil {
			return p.CA.LeafLifetime.String()
		}
		return fmt.Sprint(p.CA.LeafLifetime, p.CA.Certificate.Abs, p.CA.Key.Abs)
	})
	n.Fixed("signing_key", (*policy.Policy).SigningKeyFile)
	n.Fixed("review.store", func(p *policy.Policy) string { return p.Review.Store })
	n.Fixed("review.outage_seconds", func(p *policy.Policy) string { return p.Review.Outage.String() })
}
