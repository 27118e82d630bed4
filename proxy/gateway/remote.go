package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"sync"

	socks "golang.org/x/net/proxy"

	"github.com/waybill-proxy/waybill/proxy/confine"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

// A Remote carries a confined run's connections to a node that cannot serve
// its sockets itself. The policy is not known here, so every name gets a
// stand-in, and the node judges it when a connection is made.
type Remote struct {
	// Proxy is the node's proxy URL, with the run's token.
	Proxy url.URL
	// Trust is PEM that may verify the node, beside the system's roots.
	Trust string
}

// RemotePorts are those on which such a run has the transparent path.
var RemotePorts = []uint16{80, 443}

// Dial connects to the node's proxy port, whatever the address.
func (r Remote) Dial(_, _ string) (net.Conn, error) {
	if r.Proxy.Scheme != string(policy.HTTPS) {
		return net.Dial("tcp", r.Proxy.Host)
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	roots.AppendCertsFromPEM([]byte(r.Trust))
	return tls.Dial("tcp", r.Proxy.Host, &tls.Config{RootCAs: roots})
}

// Relay passes each connection of l to the node's proxy port, until l is closed.
func (r Remote) Relay(l net.Listener) {
	confine.Relay(l, func(net.Conn) (net.Conn, error) { return r.Dial("", "") })
}

// Serve takes over a run's sockets, and serves them until ctx ends.
func (r Remote) Serve(ctx context.Context, sockets []confine.Socket) error {
	token, _ := r.Proxy.User.Password()
	tunnels, err := socks.SOCKS5("tcp", r.Proxy.Host, &socks.Auth{User: r.Proxy.User.Username(), Password: token}, r)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	known := newDirectory()
	tunnel := func(conn net.Conn) (net.Conn, error) {
		dialled := localAddress(conn)
		mu.Lock()
		host := known.name(dialled.Addr())
		mu.Unlock()
		if host == "" {
			return nil, errors.New("the address stands in for no name")
		}
		return tunnels.Dial("tcp", policy.Origin{Host: host, Port: dialled.Port()}.Authority())
	}
	return doors{
		names: func(_ netip.Addr, name string) []netip.Addr {
			mu.Lock()
			defer mu.Unlock()
			if host := hostOf(name); host != "" && (known.numbers[host] != 0 || !known.full()) {
				return []netip.Addr{known.add(host).in(standIns4)}
			}
			return nil
		},
		stream: func(role confine.Role, l net.Listener) {
			if role == confine.Transparent {
				confine.Relay(l, tunnel)
			} else {
				r.Relay(l)
			}
		},
	}.serve(ctx, sockets)
}
