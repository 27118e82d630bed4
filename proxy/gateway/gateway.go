// Package gateway lets programs that know of no proxy out through it: those of
// a subnet, and those of a confined run.
//
// Its DNS service answers a bound name with a stand-in address, which leads
// nowhere but back to the node. The proxy then takes the name from that
// address, or from SNI or Host, and resolves it itself.
package gateway

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/pires/go-proxyproto"

	"github.com/waybill-proxy/waybill/proxy"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/upstream"
	"github.com/waybill-proxy/waybill/resolver"
)

type gateway struct {
	node     *node.Node
	standIns atomic.Pointer[standIns]

	mu   sync.Mutex
	runs map[*run]bool
}

// Announce returns once the confined runs know of a port that n opened after it started.
func Announce(n *node.Node) {
	if g := node.Find[gateway](n); g != nil {
		g.updateRuns()
	}
}

// Service serves the confined runs of this host, and the subnet if the policy has one.
func Service(n *node.Node) error {
	g := &gateway{node: n, runs: map[*run]bool{}}
	node.Provide(n, g)
	p := n.Proxy.Policy()
	g.standIns.Store(newStandIns(p))
	n.Fixed("gateway.listen", func(p *policy.Policy) string { return p.Gateway.Listen })
	n.Fixed("gateway.dns", func(p *policy.Policy) string { return p.Gateway.DNS })
	n.OnReload(func(next *policy.Policy) (func(), error) {
		return func() {
			g.standIns.Store(newStandIns(next))
			g.updateRuns()
		}, nil
	})
	if err := g.listenToRuns(); err != nil {
		return err
	}
	if p.Gateway.Listen != "" {
		l, err := n.Listen("gateway.listen", p.Gateway.Listen)
		if err != nil {
			return err
		}
		n.ServeDoor(l, proxy.Door{Transparent: g.destination(redirectedTo)})
	}
	if p.Gateway.DNS == "" {
		return nil
	}
	l, err := n.Listen("gateway.dns", p.Gateway.DNS)
	if err != nil {
		return err
	}
	packets, err := net.ListenPacket("udp", p.Gateway.DNS)
	if err != nil {
		return problem.Hint(err, "free that address, or change `gateway.dns` in %s", n.Paths.Policy)
	}
	names := g.names("")
	go names.Serve(l)
	n.Go(func(ctx context.Context) {
		context.AfterFunc(ctx, func() { _ = packets.Close() })
		names.ServePackets(packets)
	})
	return nil
}

// names is the DNS service of the run that has token, or else of the subnet.
func (g *gateway) names(token string) resolver.Service {
	gate := &proxy.NameGate{Server: g.node.Proxy, Token: token}
	return func(client netip.Addr, name string) []netip.Addr {
		host := hostOf(name)
		number, bound := g.standIns.Load().number(host)
		switch {
		case !gate.Admit(client, host, bound):
			return nil
		case token != "":
			return []netip.Addr{number.in(standIns4)} // A run's network has no IPv6.
		}
		return []netip.Addr{number.in(standIns4), number.in(standIns6)}
	}
}

// hostOf is the host that a query names, or "".
func hostOf(name string) policy.Host {
	host, err := policy.ParseHost(name)
	if _, literal := host.Addr(); err != nil || literal {
		return ""
	}
	return host
}

// destination makes a door's Transparent from the way to learn what a client dialled.
func (g *gateway) destination(dialled func(net.Conn) netip.AddrPort) func(net.Conn) (policy.Host, uint16, error) {
	return func(conn net.Conn) (policy.Host, uint16, error) {
		to := dialled(conn)
		return g.standIns.Load().host(to), to.Port(), nil
	}
}

func localAddress(conn net.Conn) netip.AddrPort { return upstream.AddrPort(conn.LocalAddr()) }

// redirectedTo is where a connection was headed before a load balancer or the firewall brought it here.
func redirectedTo(conn net.Conn) netip.AddrPort {
	if _, balanced := conn.(*proxyproto.Conn); !balanced {
		if original, err := originalDestination(conn.(*net.TCPConn)); err == nil {
			return original
		}
	}
	return localAddress(conn)
}
