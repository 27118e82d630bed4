package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/netip"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/upstream"
	"github.com/waybill-proxy/waybill/proxy/wire"
)

// A client is one accepted connection.
type client struct {
	server *Server
	door   *Door
	// socket is the connection as accepted, and conn its innermost layer.
	socket, conn net.Conn
	reader       *wire.Reader
	credentials  credentials
	quota        *quota
	// site is where the connection leads, once it is no longer to the proxy
	// itself. Its host is empty if each request's Host says.
	site policy.Origin
	// waitingSince is the watcher's tick at which a wait for a request began, and
	// otherwise 0. A connection that waits may be closed by a drain.
	waitingSince atomic.Int64
	// headBytes is what the head that is being read has added to the quota.
	headBytes int64
	// unread is set when the client may still be sending at the close.
	unread bool
	// handedOver is set when a tunnel's goroutines have taken the connection.
	handedOver bool
}

// credentials are what a caller is known by. They are judged afresh for every
// request, so that the end of a run or a change of roles applies at once.
type credentials struct {
	address     netip.Addr
	certificate *x509.Certificate
	// root is the CA that vouched for certificate.
	root  *x509.Certificate
	token string
}

func (s *Server) identify(ctx context.Context, p *policy.Policy, c credentials) (*policy.Caller, *denial.Error) {
	if c.token == "" {
		if c.certificate != nil && s.config.Now().After(c.certificate.NotAfter) {
			return nil, denial.ClientNotAllowed.Hintf("the client certificate expired on %s", c.certificate.NotAfter.Format(time.RFC3339))
		}
		if c.root != nil && !p.ListenTLS.Trusts(c.root) {
			return nil, denial.ClientNotAllowed.Hintf("the CA of the client certificate is no longer in listen_tls.client_cas")
		}
		if caller, ok := p.Identify(c.address, c.certificate); ok {
			return caller, nil
		}
		return nil, denial.CredentialsRequired.Hintf("%s is not a known client. Use the proxy URL that `waybill run` or `waybill env` gives, or list the address under clients in the policy", c.address)
	}
	run, err := s.config.Review.Run(ctx, c.token)
	if refusal, ok := asDenial(err); ok {
		return nil, refusal
	} else if err != nil {
		return nil, denial.CredentialsRequired.Hintf("the run token is unknown, has expired, or its run has ended; open a new run with `waybill run` or `waybill env`")
	}
	caller, ok := p.ForRun(*run)
	if !ok {
		return nil, denial.ClientNotAllowed.Hintf("the policy no longer lists this run's principal and tenant under clients")
	}
	caller.Address = c.address
	return caller, nil
}

func (c *client) limits() *policy.Limits { return &c.server.Policy().Limits }

// allow gives the client d to send what is read next.
func (c *client) allow(d time.Duration) { _ = c.conn.SetReadDeadline(time.Now().Add(d)) }

func (c *client) serve() {
	defer func() {
		c.server.survive(recover())
		counted := c.quota != nil
		if !c.handedOver {
			c.close()
		}
		if !counted {
			<-c.server.quotas.doorway
		}
	}()
	c.credentials = credentials{address: upstream.AddrPort(c.socket.RemoteAddr()).Addr(), token: c.door.Token}
	var refusal *denial.Error
	if c.quota, refusal = c.server.quotas.join(c.credentials, c.limits()); refusal != nil {
		c.turnAway(refusal)
		c.unread = !c.server.quotas.crowded()
		return
	}
	<-c.server.quotas.doorway
	if c.door.TLS != nil && !c.secure() {
		return
	}
	c.reader = wire.NewReader(c.conn)
	if c.door.Transparent != nil {
		c.serveTransparent()
	} else if first, ok := c.await(c.limits().RequestHead); ok && first == socksVersion {
		c.serveSOCKS()
	} else if ok {
		c.serveHTTP1()
	}
}

// survive logs a recovered panic, and reports whether there was one.
func (s *Server) survive(recovered any) bool {
	if recovered != nil {
		s.config.Logger.Error().Interface("panic", recovered).Bytes("stack", debug.Stack()).Msg("a request was stopped by a fault in Waybill or a plugin")
	}
	return recovered != nil
}

// safely calls a plugin's hook at a point where its panic can deny nothing.
func (s *Server) safely(hook func()) {
	defer func() { s.survive(recover()) }()
	hook()
}

// secure completes the handshake of a proxy port that speaks TLS.
func (c *client) secure() bool {
	conn := tls.Server(c.conn, c.door.TLS)
	if err := c.handshake(conn); err != nil {
		c.server.handshakes.Warn().Err(err).Stringer("client", c.credentials.address).Msg("TLS handshake on the proxy port failed")
		return false
	}
	if chains := conn.ConnectionState().VerifiedChains; len(chains) > 0 {
		c.credentials.certificate, c.credentials.root = chains[0][0], chains[0][len(chains[0])-1]
	}
	return true
}

// clientKey finds the client in the context of its handshake.
type clientKey struct{}

func (c *client) handshake(conn *tls.Conn) error {
	_ = conn.SetDeadline(time.Now().Add(c.limits().RequestHead))
	if err := conn.HandshakeContext(context.WithValue(context.Background(), clientKey{}, c)); err != nil {
		return err
	}
	c.conn = conn
	return conn.SetDeadline(time.Time{})
}

// await waits for the client's next byte, without consuming it. It fails if
// the client leaves, stays silent for d, or is dismissed. With a d of 0 it sets
// no timer, and the watcher dismisses the client after the limit on silence.
func (c *client) await(d time.Duration) (first byte, ok bool) {
	if d > 0 {
		c.allow(d)
	}
	c.waitingSince.Store(c.server.ticks.Load())
	next, err := c.reader.Peek(1)
	if c.waitingSince.Swap(0) == 0 || err != nil {
		return 0, false
	}
	return next[0], true
}

// dismiss closes the connection if it is between requests, or if forced.
func (c *client) dismiss(force bool) {
	if c.waitingSince.Swap(0) != 0 || force {
		wire.CloseSocket(c.socket)
	}
}

// rest returns the connection with what was buffered from it put back.
func (c *client) rest() net.Conn { return wire.Prefixed(c.conn, c.reader.Rest()) }

// lingerTime is how long a refused upload is read and dropped. Closing on
// unread bytes sends a reset, which can destroy the answer before it is read.
const lingerTime = 2 * time.Second

func (c *client) close() {
	if c.unread {
		wire.CloseWrite(c.conn)
		_ = c.socket.SetReadDeadline(time.Now().Add(lingerTime))
		_, _ = io.Copy(io.Discard, c.socket)
	}
	_ = c.conn.Close()
	c.server.quotas.leave(c.quota)
	c.server.clients.remove(c)
}
