package upstream

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/wire"
)

// maxResponseHead bounds a response's head, and maxInformational the 1xx
// responses that may come before it.
const (
	maxResponseHead  = 1 << 20
	maxInformational = 1000
)

var (
	// ErrNotSent reports that the connection was gone before any byte of the
	// request was written, so that another may be tried.
	ErrNotSent = errors.New("the connection closed before the request was written")
	// ErrStale reports a reused connection that ended without a byte of reply.
	ErrStale = errors.New("a reused connection closed without an answer")
)

// A Conn is the right to send one request on a verified connection.
type Conn struct {
	pool         *Pool
	group        *group
	conn         net.Conn
	facts        Facts
	offeredHTTP2 bool
	usedAt       time.Time // guarded by the pool's lock

	http1State
	http2 *http.ClientConn
	// reserved is set while an HTTP/2 stream is held for a request not yet sent.
	reserved bool

	// forwarder is set when the peer is a parent that takes absolute URLs.
	forwarder *policy.Route
	origin    policy.Origin
}

// A Request is what Send writes. Its header holds no hop-by-hop fields, except
// those that are meant for this hop.
type Request struct {
	Method, Host, Target string
	Header               http.Header
	// Trailer is read once Stream has ended.
	Trailer http.Header
	// Body is the whole body, unless Stream is set.
	Body []byte
	// Stream gives Length bytes, or an unknown number if Length is -1. It is
	// read while the response arrives, and until it fails or ends.
	Stream io.Reader
	Length int64
	Events
}

// Events follow a request's progress.
type Events interface {
	// Sent is called once, when the first write has returned.
	Sent()
	// Inform is called with each 1xx response before the final one.
	Inform(status int, header http.Header)
}

// Send writes the request once and returns the head of the response. To stop
// it, end ctx and, unless the connection is multiplexed, Close it.
func (c *Conn) Send(ctx context.Context, req *Request) (*http.Response, error) {
	if c.http2 != nil {
		return c.sendHTTP2(ctx, req)
	}
	return c.sendHTTP1(req)
}

// Multiplexed reports whether other requests may be using the connection too.
func (c *Conn) Multiplexed() bool { return c.http2 != nil }

// Alive reports that the peer has not closed the connection since it was last used.
func (c *Conn) Alive() bool {
	if c.http2 != nil {
		return c.http2.Err() == nil
	}
	if c.requests == 0 {
		return !c.socket.HungUp() // session tickets may be waiting
	}
	return c.socket.Quiet()
}

// Renew readies the connection for another request once a response has been
// read, and reports whether that is possible. If not, it has been let go.
func (c *Conn) Renew() bool {
	if c.http2 != nil {
		c.reserved = c.reserved || c.http2.Reserve() == nil
		return c.reserved
	}
	if !c.reusable() {
		c.Close()
		return false
	}
	return true
}

// Release gives the connection back, or closes it if it cannot be used again.
func (c *Conn) Release(now time.Time) {
	switch {
	case c.http2 == nil:
		if c.Renew() && !c.pool.put(c, now) {
			c.Close()
		}
	case c.reserved:
		c.reserved = false
		c.http2.Release()
	}
}

// Close ends the connection at once, for every request on it. No write that
// starts after it has returned reaches the peer.
func (c *Conn) Close() {
	c.spoiled.Store(true)
	wire.CloseSocket(c.conn)
	if c.http2 != nil {
		_ = c.http2.Close()
	}
}
