package proxy

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net/http"
	"time"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/upstream"
	"github.com/waybill-proxy/waybill/proxy/wire"
	"github.com/waybill-proxy/waybill/receipts"
)

// presumedOrigin names a stream's destination until a binding says what it is.
func presumedOrigin(host policy.Host, port uint16, otherwise policy.Scheme) policy.Origin {
	switch port {
	case 80:
		otherwise = policy.HTTP
	case 443:
		otherwise = policy.HTTPS
	}
	return policy.Origin{Scheme: otherwise, Host: host, Port: port}
}

// sniffTime is how long a learning client has to show that it speaks TLS or
// HTTP, before the server is taken to speak first.
const sniffTime = time.Second

// stream serves a request for a connection to origin, however it was made.
// accept tells the client to go ahead.
func (x *exchange) stream(origin policy.Origin, accept func() error) {
	c := x.client
	x.head(origin)
	if refusal := x.admit(); refusal != nil && !x.deniedInside(refusal) {
		x.refuse(refusal)
		return
	}
	if x.Binding.Tunnel() {
		x.tunnel(accept)
		return
	}
	learned := x.Binding.Learned
	// The requests inside get the receipts.
	x.release()
	if accept() != nil {
		return
	}
	c.credentials, c.site = x.credentials, origin
	patience := x.Policy.Limits.RequestHead
	if learned && origin.Port != 443 && origin.Port != 80 {
		patience = sniffTime
	}
	first, spoke := c.await(patience)
	switch {
	case first == wire.TLSHandshake:
		c.site.Scheme = policy.HTTPS
		c.intercept()
	case learned && !looksLikeHTTP(c.reader) && !wire.SocketOf(c.socket).HungUp():
		origin.Scheme = policy.TCP
		x = c.begin(http.MethodConnect, nil, c.credentials)
		x.head(origin)
		x.learnTunnel()
	case spoke:
		c.site.Scheme = policy.HTTP
		c.serveHTTP1()
	}
}

// deniedInside reports whether a stream's refusal is left to the requests in it.
// Each of them meets a halt too, and its client shows that answer.
func (x *exchange) deniedInside(refusal *denial.Error) bool {
	halted := refusal.Cause == denial.Halted || refusal.Cause == denial.HaltUnconfirmed
	return halted && x.Binding != nil && !x.Binding.Tunnel() && !x.Binding.Learned
}

func looksLikeHTTP(r *wire.Reader) bool {
	start, _ := r.Peek(r.Buffered())
	line, _, _ := bytes.Cut(start, []byte("\n"))
	return bytes.Contains(line, []byte(" HTTP/1."))
}

func clientOf(hello *tls.ClientHelloInfo) *client {
	return hello.Context().Value(clientKey{}).(*client)
}

var errWrongName = errors.New("the SNI is not the host that was asked for")

func (s *Server) interceptConfig() *tls.Config {
	var local *tls.Config
	config := &tls.Config{
		NextProtos: []string{upstream.HTTP2, upstream.HTTP1, "http/1.0"},
		// Unlike GetCertificate, this runs for a resumed session too.
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			c := clientOf(hello)
			if hello.ServerName == "" || sameHost(hello.ServerName, c.site.Host) {
				if c.credentials.address.IsLoopback() {
					return local, nil
				}
				return nil, nil
			}
			x := c.begin(http.MethodConnect, nil, c.credentials)
			x.head(c.site)
			_ = x.admit()
			x.refuse(x.hostMismatch("SNI", hello.ServerName))
			return nil, errWrongName
		},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return s.config.CA.Leaf(string(clientOf(hello).site.Host))
		},
	}
	// A post-quantum key exchange guards against recording, and loopback never leaves the host.
	local = config.Clone()
	local.CurvePreferences = []tls.CurveID{tls.X25519, tls.CurveP256, tls.CurveP384, tls.CurveP521}
	return config
}

func sameHost(name string, want policy.Host) bool {
	if name == string(want) {
		return true
	}
	host, err := policy.ParseHost(name)
	return err == nil && host == want
}

// hostMismatch denies a name that disagrees with the exchange's origin.
func (x *exchange) hostMismatch(where, presented string) *denial.Error {
	host, _, err := policy.ParseAuthority(presented, x.Origin.Port)
	if err != nil {
		return denial.HostMismatch.Hintf("the %s does not name %s, to which the connection was opened", where, x.Origin)
	}
	x.Record.PresentedHost = string(host)
	return denial.HostMismatch.Hintf("the %s names %s, but the connection was opened to %s; they must agree in host and port", where, presented, x.Origin)
}

func (c *client) intercept() {
	conn := tls.Server(wire.Lean(c.rest()), c.server.intercept)
	if err := c.handshake(conn); errors.Is(err, errWrongName) {
		return
	} else if err != nil {
		c.server.handshakes.Warn().Err(err).Str("host", string(c.site.Host)).Stringer("client", c.credentials.address).
			Str("hint", "the client may not trust Waybill's CA: give it the variables of `waybill env`, or set inspect: false for a client that pins").
			Msg("TLS handshake with a client failed")
		return
	}
	if conn.ConnectionState().NegotiatedProtocol == upstream.HTTP2 {
		c.serveHTTP2(conn)
		return
	}
	c.reader.Switch(conn)
	c.serveHTTP1()
}

func inspection(scheme policy.Scheme) receipts.Inspection {
	if scheme == policy.HTTPS {
		return receipts.Intercepted
	}
	return receipts.Plaintext
}
