package proxy

import (
	"net/http"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/wire"
)

// serveTransparent serves a client that thinks it has reached its destination.
// Of the address that it chose only the port is used: the name decides.
func (c *client) serveTransparent() {
	host, port, err := c.door.Transparent(c.socket)
	if err != nil {
		c.refuseSilently(policy.Origin{}, denial.MalformedRequest.Hintf("a connection to the transparent listener has no original destination: %v", err))
		return
	}
	presumed := presumedOrigin(host, port, policy.TCP)
	if host == "" || !c.leadsToTunnel(presumed) {
		first, ok := c.await(c.limits().RequestHead)
		if !ok {
			return
		}
		if first != wire.TLSHandshake && (host == "" || looksLikeHTTP(c.reader)) {
			c.site = policy.Origin{Scheme: policy.HTTP, Host: host, Port: port}
			c.serveHTTP1()
			return
		}
		if first == wire.TLSHandshake {
			presumed.Scheme = policy.HTTPS
		}
	}
	if host == "" {
		name, replay, err := wire.ServerName(c.rest())
		if err == nil {
			presumed.Host, err = policy.ParseHost(name)
		}
		if err != nil {
			c.refuseSilently(policy.Origin{}, denial.MalformedRequest.Hintf("a TLS connection to port %d names no server: %v", port, err))
			return
		}
		c.conn = replay
		c.reader.Switch(replay)
	}
	c.begin(http.MethodConnect, nil, c.credentials).stream(presumed, func() error { return nil })
}

// leadsToTunnel reports whether the client's first bytes must not be waited
// for, since in a tunnel the server may speak first.
func (c *client) leadsToTunnel(origin policy.Origin) bool {
	s := c.server
	p := s.Policy()
	caller, refusal := s.identify(s.draining, p, c.credentials)
	if refusal != nil {
		return false
	}
	match, _ := p.Connect(policy.Query{Caller: caller, Origin: origin, Now: s.config.Now()})
	return match.Binding != nil && (match.Binding.Tunnel() || match.Binding.Learned)
}

// refuseSilently records a denial that the client's protocol has no way to hear.
func (c *client) refuseSilently(origin policy.Origin, refusal *denial.Error) {
	x := c.begin(http.MethodConnect, nil, c.credentials)
	x.head(origin)
	x.refuse(refusal)
}
