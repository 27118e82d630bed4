package upstream

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/wire"
)

const maxParentHead = 64 << 10

// throughParent asks the route's parent for a tunnel to a checked address, or
// to the name if the parent takes nothing else.
func (n *Network) throughParent(ctx context.Context, d Destination, allowed []netip.Addr, facts *Facts) (conn net.Conn, err error) {
	if d.Binding.Route.NamesOnly {
		return n.tunnel(ctx, d, string(d.Origin.Host))
	}
	conn, facts.Address, err = first(ctx, allowed, func(ctx context.Context, address netip.Addr) (net.Conn, error) {
		return n.tunnel(ctx, d, address.String())
	})
	return conn, err
}

// parent connects to the route's parent, which may be on any address.
func (n *Network) parent(ctx context.Context, d Destination) (net.Conn, error) {
	route := d.Binding.Route
	secure, defaultPort := route.Parent.Scheme == "https", uint16(80)
	if secure {
		defaultPort = 443
	}
	host, port, err := policy.ParseAuthority(route.Parent.Host, defaultPort)
	if err != nil {
		return nil, err
	}
	answer, err := n.Resolver.Resolve(ctx, string(host), 0)
	if err != nil {
		return nil, denial.DNSFailure.Hintf("the parent of route %s: %v", route.Name, err)
	}
	conn, _, err := first(ctx, answer.Addrs, func(ctx context.Context, address netip.Addr) (net.Conn, error) {
		return n.socket(ctx, d, netip.AddrPortFrom(address, port))
	})
	if err != nil || !secure {
		return conn, err
	}
	secured := tls.Client(conn, &tls.Config{ServerName: string(host), RootCAs: n.Roots})
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, denial.ParentRefused.Hintf("TLS with the parent of route %s: %v", route.Name, err)
	}
	return secured, nil
}

func (n *Network) tunnel(ctx context.Context, d Destination, host string) (net.Conn, error) {
	conn, err := n.parent(ctx, d)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	route, target := d.Binding.Route, net.JoinHostPort(host, strconv.Itoa(int(d.Origin.Port)))
	header := http.Header{}
	if route.Authorization != "" {
		header.Set("Proxy-Authorization", route.Authorization)
	}
	var resp *http.Response
	reader, writer := wire.NewReader(conn), wire.BeginRequest(conn, http.MethodConnect, target, target, header, nil, wire.Unframed)
	if err = writer.End(nil, nil); err == nil {
		resp, err = reader.Response(&http.Request{Method: http.MethodConnect}, maxParentHead)
	}
	if !stop() {
		err = ctx.Err()
	}
	switch {
	case err != nil:
		err = unreachable(target+" through route "+route.Name, err)
	case resp.StatusCode/100 != 2:
		err = parentRefused(route, target, resp.StatusCode)
	default:
		return wire.Prefixed(conn, reader.Rest()), nil
	}
	_ = conn.Close()
	return nil, err
}

func parentRefused(route *policy.Route, target string, status int) *denial.Error {
	advice := "if it accepts only host names, set names_only on the route"
	if status == http.StatusProxyAuthRequired {
		advice = "check the route's credentials_file"
	}
	return denial.ParentRefused.Hintf("the parent of route %s answered %d when asked for %s; %s", route.Name, status, target, advice)
}
