package proxy

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/wire"
)

// serveHTTP1 serves requests one after another, on the client's own goroutine.
func (c *client) serveHTTP1() {
	for patience := c.limits().RequestHead; ; patience = 0 {
		if _, ok := c.await(patience); !ok {
			return
		}
		limits := c.limits()
		timed := patience > 0 || !c.reader.HasHead()
		if timed {
			c.allow(limits.RequestHead)
		}
		req, err := c.reader.Request(limits.RequestHeadBytes, c)
		headBytes := c.headBytes
		if c.headBytes = 0; err != nil {
			c.quota.heads.Add(-headBytes)
			c.refuseHead(err)
			return
		}
		if timed {
			_ = c.conn.SetReadDeadline(time.Time{})
		}
		reply := newHTTP1Reply(c, req)
		if c.site.Port == 0 {
			c.knock(req, reply)
		} else {
			c.dispatch(req, reply, c.credentials)
		}
		if headBytes > 0 {
			c.quota.heads.Add(-headBytes)
		}
		if c.handedOver {
			return
		}
		if c.unread = c.unread || !reply.bodyRead.Load(); c.unread || !reply.keepAlive || reply.interrupted.Load() {
			return
		}
	}
}

// Afford implements wire.Budget.
func (c *client) Afford(n int64) error {
	c.headBytes += n
	if most := headMemory(c.limits()); c.quota.heads.Add(n) > most {
		return denial.ClientLimit.Hintf("this client's large request heads would take over %d bytes of memory at once; send fewer at a time", most)
	}
	return nil
}

func (c *client) refuseHead(err error) {
	if refusal, ok := asDenial(err); ok {
		c.turnAway(refusal)
	} else if syntax, ok := errors.AsType[wire.SyntaxError](err); ok {
		c.turnAway(denial.MalformedRequest.Hintf("the request cannot be read: %v", syntax))
	} else if errors.Is(err, wire.ErrHeadTooLarge) {
		c.turnAway(denial.HeadTooLarge.Hintf("the request's head is over %d bytes, which is limits.request_head_bytes", c.limits().RequestHeadBytes))
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		c.turnAway(denial.RequestTooSlow.Hintf("the request's head took over %s, which is limits.request_head_seconds", c.limits().RequestHead))
	}
}

// turnAway refuses a client whose request has not been read.
func (c *client) turnAway(refusal *denial.Error) {
	x := c.begin("", &http1Reply{client: c, modern: true}, c.credentials)
	x.head(c.site)
	x.refuse(refusal)
	c.unread = true
}

// An http1Reply answers one HTTP/1 request, and is that request's body.
type http1Reply struct {
	client *client
	writer wire.Writer
	body   io.Reader
	length int64
	// modern is HTTP/1.1, as against 1.0.
	modern, headOnly, keepAlive, bodiless bool
	// connect is set for a CONNECT, which only a refusal answers through here.
	connect               bool
	bodyRead, interrupted atomic.Bool
}

func newHTTP1Reply(c *client, req *http.Request) *http1Reply {
	r := &http1Reply{
		client: c, body: req.Body, length: req.ContentLength,
		modern: req.ProtoMinor > 0, headOnly: req.Method == http.MethodHead,
		keepAlive: !req.Close && !httpguts.HeaderValuesContainsToken(req.Header["Proxy-Connection"], "close"),
	}
	if r.connect = req.Method == http.MethodConnect; r.connect {
		// Many clients speak HTTP/1.0 here, and still retry a 407 on the socket.
		r.keepAlive = req.Header["Proxy-Authorization"] == nil && !httpguts.HeaderValuesContainsToken(req.Header["Connection"], "close")
	}
	if req.Body == http.NoBody {
		r.bodyRead.Store(true)
	} else {
		req.Body = r
	}
	return r
}

func (r *http1Reply) Read(p []byte) (int, error) {
	n, err := r.body.Read(p)
	if errors.Is(err, io.EOF) {
		r.bodyRead.Store(true)
	}
	return n, err
}

func (r *http1Reply) Close() error { return nil }

func (r *http1Reply) bodyAtHand() bool {
	return r.length > 0 && r.length <= int64(r.client.reader.Buffered())
}

func (r *http1Reply) inform(status int, header http.Header) {
	if r.modern {
		w := wire.BeginResponse(r.client.conn, statusLine(status), header, nil, wire.Unframed)
		_ = w.End(nil, nil)
	}
}

func statusLine(status int) string { return strconv.Itoa(status) + " " + http.StatusText(status) }

func (r *http1Reply) begin(resp *http.Response) {
	framing := wire.Framing(resp.ContentLength)
	switch r.bodiless = r.headOnly || !bodyAllowed(resp.StatusCode); {
	case r.bodiless:
		framing = wire.Unframed
	case r.modern && (framing < 0 || len(resp.Trailer) > 0):
		framing = wire.Chunked
	case framing < 0:
		framing, r.keepAlive = wire.Unframed, false
	}
	if r.connect && resp.StatusCode != http.StatusProxyAuthRequired {
		r.keepAlive = false // Node cannot exit until the proxy closes a tunnel that it refused
	}
	r.keepAlive = r.keepAlive && r.bodyRead.Load() && !r.interrupted.Load() && r.client.server.draining.Err() == nil
	if resp.StatusCode != http.StatusSwitchingProtocols {
		if !r.keepAlive {
			resp.Header["Connection"] = []string{"close"}
		} else if !r.modern {
			resp.Header["Connection"] = []string{"keep-alive"}
		}
	}
	status := resp.Status
	if code, _ := strconv.Atoi(status[:min(3, len(status))]); code != resp.StatusCode {
		status = statusLine(resp.StatusCode)
	}
	r.writer = wire.BeginResponse(r.client.conn, status, resp.Header, resp.Trailer, framing)
}

func bodyAllowed(status int) bool {
	return status >= http.StatusOK && status != http.StatusNoContent && status != http.StatusNotModified
}

func (r *http1Reply) write(p []byte) error {
	if r.bodiless {
		p = nil
	}
	return r.writer.Write(p)
}

func (r *http1Reply) end(p []byte, trailer http.Header) error {
	if r.bodiless {
		p = nil
	}
	return r.writer.End(p, trailer)
}

func (r *http1Reply) abort() {
	if r.keepAlive {
		wire.CloseSocket(r.client.socket) // the framing shows that it is cut short
	} else {
		wire.Reset(r.client.socket)
	}
	r.keepAlive = false
}

func (r *http1Reply) readDeadline(t time.Time) { _ = r.client.conn.SetReadDeadline(t) }

func (r *http1Reply) interrupt(writesToo bool) {
	r.interrupted.Store(true)
	r.readDeadline(longAgo)
	if writesToo {
		_ = r.client.conn.SetWriteDeadline(longAgo)
	}
}

func (r *http1Reply) hungUp() bool {
	return r.bodyRead.Load() && wire.SocketOf(r.client.socket).HungUp()
}
