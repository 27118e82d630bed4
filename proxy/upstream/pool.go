package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/wire"
)

const (
	// maxIdleAge is below the minute that many load balancers allow.
	maxIdleAge = 50 * time.Second
	// maxIdle bounds the idle connections of the whole pool.
	maxIdle = 2048
	// maxStreams is how many requests one HTTP/2 connection carries. Servers such
	// as nginx end one at 1,000, and a request that crosses that end is not resent.
	maxStreams = 900
)

// A Pool keeps verified connections. They are shared only by requests of one
// principal and tenant, to one origin, under one unchanged binding.
type Pool struct {
	mu     sync.Mutex
	groups map[poolKey]*group
	idle   int
}

type poolKey struct {
	origin                     policy.Origin
	binding, principal, tenant string
}

type group struct {
	key poolKey
	// offerOne offers HTTP/1.1 alone, and offerBoth HTTP/2 as well.
	offerOne, offerBoth *tls.Config
	// unsure is set for a server that did not choose HTTP/1.1 when offered it alone.
	unsure atomic.Bool

	// The pool's lock guards the rest.
	idle   []*Conn // HTTP/1, most recently used last
	shared []*Conn // HTTP/2
	usedAt time.Time
}

// A Want describes the connection that a request needs.
type Want struct {
	Destination
	Caller *policy.Caller
	// PreferHTTP2 is set for a client that speaks it. Otherwise it is used only
	// for a server that speaks nothing else, as on a direct connection.
	PreferHTTP2 bool
	// OnlyHTTP1 is set for an upgrade.
	OnlyHTTP1 bool
	// Same, if set, admits only this address and key.
	Same *Facts
	// Fresh asks for a new connection, after a pooled one was found dead.
	Fresh bool
	Now   time.Time
}

// Get returns a connection that is ready for one request, with the name
// resolved and the address checked afresh. The caller must Release it.
func (p *Pool) Get(ctx context.Context, n *Network, want Want, facts *Facts) (*Conn, error) {
	allowed, err := n.resolve(ctx, want.Destination, facts)
	if err != nil {
		return nil, err
	}
	if want.Same != nil && want.Same.Address.IsValid() {
		allowed = []netip.Addr{want.Same.Address}
	}
	g, conn := p.take(n, want, allowed)
	if conn == nil {
		if conn, err = p.connect(ctx, n, g, want, allowed, facts); err != nil {
			return nil, err
		}
	}
	resolved := facts.Resolved
	*facts = conn.facts
	facts.Resolved = resolved
	if want.Same != nil && conn.facts.Key != want.Same.Key {
		conn.Release(want.Now)
		return nil, denial.ConnectFailed.Hintf("%s closed the connection on which it was checked, and answered the next with another key; try again", want.Origin)
	}
	return conn, nil
}

// take finds the want's group, and a connection in it that is still in order.
func (p *Pool) take(n *Network, want Want, allowed []netip.Addr) (*group, *Conn) {
	key := poolKey{want.Origin, want.Binding.Fingerprint, want.Caller.Principal, want.Caller.Tenant}
	fits := func(c *Conn) bool {
		return (want.Binding.Route.NamesOnly || slices.Contains(allowed, c.facts.Address)) &&
			(c.facts.tls == nil || want.Now.Before(c.facts.tls.PeerCertificates[0].NotAfter)) &&
			(want.Same == nil || c.facts.Key == want.Same.Key)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	g := p.groups[key]
	if g == nil {
		g = p.addGroup(n, key, want.Destination)
	}
	g.usedAt = want.Now
	if want.Fresh {
		return g, nil
	}
	if want.PreferHTTP2 || !want.OnlyHTTP1 && g.unsure.Load() {
		for _, c := range g.shared {
			if c.requests < maxStreams && fits(c) && c.http2.Reserve() == nil {
				return g, c.lease(want.Now)
			}
		}
	}
	for i, c := range slices.Backward(g.idle) {
		if fits(c) && (!want.PreferHTTP2 || c.offeredHTTP2) {
			g.idle = slices.Delete(g.idle, i, i+1)
			p.idle--
			return g, c
		}
	}
	return g, nil
}

func (p *Pool) addGroup(n *Network, key poolKey, d Destination) *group {
	g := &group{key: key}
	if d.Origin.Scheme == policy.HTTPS {
		g.offerOne = n.tlsConfig(d)
		g.offerBoth = g.offerOne.Clone()
		g.offerOne.NextProtos, g.offerBoth.NextProtos = []string{HTTP1}, []string{HTTP2, HTTP1}
	}
	if p.groups == nil {
		p.groups = map[poolKey]*group{}
	}
	p.groups[key] = g
	return g
}

func (p *Pool) connect(ctx context.Context, n *Network, g *group, want Want, allowed []netip.Addr, facts *Facts) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, n.Timeout)
	defer cancel()
	c := &Conn{pool: p, group: g}
	var (
		socket net.Conn
		err    error
	)
	if want.Origin.Scheme == policy.HTTP && want.Binding.Route.NamesOnly {
		// Many parents tunnel only to port 443, and take the rest as plain requests.
		c.forwarder, c.origin = want.Binding.Route, want.Origin
		socket, err = n.parent(ctx, want.Destination)
	} else {
		socket, err = n.open(ctx, want.Destination, allowed, facts)
	}
	if err != nil {
		return nil, err
	}
	if socket = wire.Lean(socket); want.Origin.Scheme == policy.HTTP {
		c.offeredHTTP2 = true
		return c.speakHTTP1(socket, *facts), nil
	}

	config := g.offerOne
	if c.offeredHTTP2 = want.PreferHTTP2 || !want.OnlyHTTP1 && g.unsure.Load(); c.offeredHTTP2 {
		config = g.offerBoth
	}
	secured, err := handshake(ctx, socket, config, want.Destination, facts)
	if !c.offeredHTTP2 && !want.OnlyHTTP1 && (refusedProtocols(err) || err == nil && facts.tls.NegotiatedProtocol == "") {
		// It may speak HTTP/2 alone. Nothing was sent, so ask again.
		g.unsure.Store(true)
		if err == nil {
			_ = secured.Close()
		}
		return p.connect(ctx, n, g, want, allowed, facts)
	}
	if err != nil {
		return nil, err
	}
	if facts.tls.NegotiatedProtocol != HTTP2 {
		return c.speakHTTP1(secured, *facts), nil
	}
	if err := c.speakHTTP2(ctx, secured, *facts); err != nil {
		_ = secured.Close()
		return nil, unreachable(want.Origin.String(), err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// A reload may have dropped the group meanwhile, and no sweep would find it.
	g = cmp.Or(p.groups[g.key], g)
	p.groups[g.key] = g
	g.shared = append(g.shared, c)
	g.usedAt = want.Now
	return c.lease(want.Now), nil
}

func (p *Pool) put(c *Conn, now time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle >= maxIdle || c.group.usedAt.IsZero() {
		return false
	}
	c.usedAt = now
	c.group.idle = append(c.group.idle, c)
	p.idle++
	return true
}

// Sweep closes the connections that have died or have been idle for too long.
func (p *Pool) Sweep(now time.Time) {
	p.prune(now.Add(-maxIdleAge), nil)
}

// Retire closes the idle connections of every binding whose fingerprint keep
// rejects. Their busy connections close when their requests end.
func (p *Pool) Retire(keep func(fingerprint string) bool) {
	p.prune(time.Time{}, keep)
}

func (p *Pool) prune(cutoff time.Time, keep func(fingerprint string) bool) {
	var closing []*Conn
	p.mu.Lock()
	for key, g := range p.groups {
		retired := keep != nil && !keep(key.binding)
		spent := func(c *Conn) bool {
			if c.http2 != nil && c.http2.InFlight() > 0 || !retired && c.usedAt.After(cutoff) && c.Alive() && (c.http2 == nil || c.requests < maxStreams) {
				return false
			}
			closing = append(closing, c)
			return true
		}
		p.idle -= len(g.idle)
		g.idle, g.shared = slices.DeleteFunc(g.idle, spent), slices.DeleteFunc(g.shared, spent)
		p.idle += len(g.idle)
		if len(g.idle)+len(g.shared) == 0 && (retired || g.usedAt.Before(cutoff)) {
			g.usedAt = time.Time{}
			delete(p.groups, key)
		}
	}
	p.mu.Unlock()
	for _, c := range closing {
		c.Close()
	}
}
