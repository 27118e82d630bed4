package node

import (
	"net"

	"github.com/pires/go-proxyproto"

	"github.com/waybill-proxy/waybill/proxy"
	"github.com/waybill-proxy/waybill/proxy/upstream"
)

// balanced is a listener that takes a PROXY header from the policy's load
// balancers, which must send one, and from nobody else.
type balanced struct {
	net.Listener
	server *proxy.Server
}

func (l balanced) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	p := l.server.Policy()
	if err != nil || !p.Gateway.FromLoadBalancer(upstream.AddrPort(conn.RemoteAddr()).Addr()) {
		return conn, err
	}
	return proxyproto.NewConn(conn, proxyproto.WithPolicy(proxyproto.REQUIRE), proxyproto.SetReadHeaderTimeout(p.Limits.RequestHead)), nil
}
