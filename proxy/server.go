// Package proxy is the gate. Every way in (CONNECT, a plain request, SOCKS5 or
// a redirected connection) leads to one exchange, which takes these steps and
// stops at the first that denies:
//
//	accept, identify      client.go, frontdoor.go, socks.go, transparent.go, stream.go
//	match a binding       dispatch.go
//	plugins prepare       plugins.go
//	resolve, connect      package upstream
//	record the intent     record.go
//	confirm, recheck      send.go
//	send                  send.go, tunnel.go
//	gate the response     redirect.go, credential.go, deliver.go
//	record the receipt    record.go
//
// exchange.go holds its state, and body.go its request's body. http1.go and
// http2.go speak to the client for it, and quota.go and pace.go hold it to the
// client's limits. While it lasts, watch.go cuts it if it loses its right or falls silent.
//
// Two things here are not exchanges: names.go decides a client's DNS queries, and
// probe.go looks at an origin for a person who is writing its binding.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/elazarl/goproxy"
	"github.com/rs/zerolog"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/proxy/upstream"
	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/resolver"
)

// Config is what a Server is made from.
type Config struct {
	Policy *policy.Policy
	Log    *receipts.Log
	CA     *pinning.CA
	Review *review.Service
	// Plugins see each request in this order.
	Plugins []chain.Plugin
	Logger  zerolog.Logger
	// Direct serves requests that are addressed to the proxy port itself, from
	// any client. Without it they are refused.
	Direct http.Handler
	// Now and Dial are nil for the real clock and the real network.
	Now  func() time.Time
	Dial upstream.DialFunc
}

// A Door says how the connections of one listener are to be understood.
// The zero Door is a plain proxy port.
type Door struct {
	// TLS makes the port speak TLS. A verified client certificate identifies.
	TLS *tls.Config
	// Token, if set, is the run to which every connection belongs.
	Token string
	// Transparent is set when clients do not know of the proxy. It tells where
	// a connection was headed. The host is empty unless Waybill's own DNS
	// service gave out the address.
	Transparent func(net.Conn) (host policy.Host, port uint16, err error)
}

// A Server is the proxy.
type Server struct {
	config    Config
	inForce   atomic.Pointer[regime]
	frontDoor *goproxy.ProxyHttpServer
	// plain and governed are the chains for a binding without and with an mcp key.
	plain, governed chain.Next
	intercept       *tls.Config
	own             upstream.Listeners
	pool            upstream.Pool
	quotas          quotas
	memory          memory
	denials         denialCounter
	clients         set[*client]
	exchanges       set[*exchange]

	// handshakes logs failed ones, which any client can cause at any rate.
	handshakes zerolog.Logger

	// ticks counts the watcher's rounds, from 1.
	ticks atomic.Int64

	reloading    sync.Mutex
	draining     context.Context
	startDrain   context.CancelFunc
	stopWatching func()
}

// A regime is a policy with the way out that it describes.
type regime struct {
	policy  *policy.Policy
	network *upstream.Network
}

// New returns a Server that is ready to Serve. It must be Shut down.
func New(config Config) (*Server, error) {
	if config.Now == nil {
		config.Now = time.Now
	}
	s := &Server{config: config, frontDoor: newFrontDoor()}
	s.plain, s.governed, s.intercept = link(config.Plugins, false), link(config.Plugins, true), s.interceptConfig()
	s.handshakes = config.Logger.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Second})
	s.quotas.doorway = make(chan struct{}, fileShare())
	s.draining, s.startDrain = context.WithCancel(context.Background())
	if err := s.Reload(config.Policy); err != nil {
		return nil, err
	}
	config.Review.OnChange(func() { s.awaitReceipts(s.recheckAll()) })
	s.stopWatching = s.watch()
	return s, nil
}

func newNetwork(p *policy.Policy, now func() time.Time) (*upstream.Network, error) {
	names, err := p.NewResolver(now)
	return &upstream.Network{Resolver: names, Roots: p.Roots, Timeout: p.Limits.Connect}, err
}

// Reload puts p in force. When it returns, the streams that p does not allow
// have been cut, and nothing more is sent under the old policy.
func (s *Server) Reload(p *policy.Policy) error {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	network, err := newNetwork(p, s.config.Now)
	if err != nil {
		return err
	}
	network.Own, network.Dial = &s.own, s.config.Dial
	s.inForce.Store(&regime{p, network})
	s.recheckAll()

	current := make(map[string]bool, len(p.Bindings))
	for _, b := range p.Bindings {
		current[b.Fingerprint] = true
	}
	s.pool.Retire(func(fingerprint string) bool { return current[fingerprint] })
	return nil
}

// Policy returns the policy in force.
func (s *Server) Policy() *policy.Policy { return s.inForce.Load().policy }

// Resolver returns the resolver of the policy in force.
func (s *Server) Resolver() *resolver.Resolver { return s.inForce.Load().network.Resolver }

// Reserve marks an address as one of Waybill's own, which is never dialled.
func (s *Server) Reserve(address net.Addr) { s.own.Add(address) }

// Stats counts what is open now.
type Stats struct {
	// Connections are from clients. Exchanges are requests and tunnels.
	Connections, Exchanges int
}

// Stats returns the current counts.
func (s *Server) Stats() Stats { return Stats{s.clients.len(), s.exchanges.len()} }

// Serve takes l's connections until l is closed or the server shuts down, and
// then returns nil.
func (s *Server) Serve(l net.Listener, door Door) error {
	if door.Token == "" {
		// A run's own listener is in another network namespace.
		s.Reserve(l.Addr())
	}
	if door.TLS != nil {
		door.TLS = door.TLS.Clone()
		door.TLS.NextProtos = []string{upstream.HTTP1}
	}
	defer context.AfterFunc(s.draining, func() { _ = l.Close() })()
	for {
		conn, err := l.Accept()
		switch {
		case err == nil:
			s.quotas.doorway <- struct{}{}
			c := &client{server: s, door: &door, socket: conn, conn: conn}
			s.clients.add(c)
			go c.serve()
		case errors.Is(err, net.ErrClosed):
			return nil
		default:
			s.config.Logger.Error().Err(err).Msg("cannot accept a connection")
			time.Sleep(acceptBackoff)
		}
	}
}

const (
	acceptBackoff = 100 * time.Millisecond
	drainPoll     = 5 * time.Millisecond
)

// Shutdown stops taking connections, and lets open requests and tunnels finish
// until ctx ends. It then cuts the rest. On return every receipt has been
// handed to the log.
func (s *Server) Shutdown(ctx context.Context) {
	s.startDrain()
	for ; s.Stats() != (Stats{}); time.Sleep(drainPoll) {
		over := ctx.Err() != nil
		if over {
			for _, x := range s.exchanges.all() {
				x.cut(denial.ShuttingDown.Hintf("Waybill shut down before this ended"))
			}
		}
		for _, c := range s.clients.all() {
			c.dismiss(over)
		}
	}
	s.stopWatching()
	s.recordCountedDenials()
	s.pool.Retire(func(string) bool { return false })
}
