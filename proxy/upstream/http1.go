package upstream

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/waybill-proxy/waybill/proxy/wire"
)

// http1State is a connection that carries one request at a time. The request's
// own goroutine writes and reads it, unless the body has to be streamed.
type http1State struct {
	reader   *wire.Reader
	socket   wire.Socket
	requests int
	// answering is set from a request's start until its response has been read.
	answering bool
	// uploaded is closed when a streamed body has ended, well or badly.
	uploaded           chan struct{}
	uploading, spoiled atomic.Bool
}

// uploadGrace is how long a finished exchange waits for its last write to
// return, before the connection is given up.
const uploadGrace = 10 * time.Millisecond

var requestHEAD = &http.Request{Method: http.MethodHead}

func (c *Conn) speakHTTP1(conn net.Conn, facts Facts) *Conn {
	c.conn, c.facts, c.reader, c.socket = conn, facts, wire.NewReader(conn), wire.SocketOf(conn)
	return c
}

func (c *Conn) sendHTTP1(req *Request) (*http.Response, error) {
	c.requests++
	c.answering, c.uploaded = true, nil
	target := req.Target
	if c.forwarder != nil {
		target = c.origin.String() + target
		if c.forwarder.Authorization != "" {
			req.Header.Set("Proxy-Authorization", c.forwarder.Authorization)
		}
	}
	framing := wire.Framing(req.Length)
	if req.Length == 0 && req.Header["Content-Length"] == nil {
		framing = wire.Unframed
	} else if len(req.Trailer) > 0 && req.Stream != nil {
		framing = wire.Chunked
	}
	writer := wire.BeginRequest(c.conn, req.Method, target, req.Host, req.Header, req.Trailer, framing)

	// A failed write is not yet a failed request: the server may have answered early.
	var err error
	if req.Stream == nil {
		err = writer.End(req.Body, nil)
	} else if err = writer.Write(nil); err == nil {
		c.uploaded = make(chan struct{})
		c.uploading.Store(true)
		go c.upload(writer, req.Stream, req.Trailer, c.uploaded)
	}
	if err != nil {
		c.spoiled.Store(true)
	}
	req.Sent()
	return c.readResponse(req)
}

func (c *Conn) upload(writer wire.Writer, body io.Reader, trailer http.Header, done chan<- struct{}) {
	defer close(done)
	defer c.uploading.Store(false)
	buffer := wire.Borrow()
	defer buffer.Return()
	for {
		n, readErr := body.Read(buffer.Bytes)
		var err error
		switch {
		case errors.Is(readErr, io.EOF):
			err = writer.End(buffer.Bytes[:n], trailer)
		case readErr != nil:
			c.Close()
		default:
			err = writer.Write(buffer.Bytes[:n])
		}
		if err != nil {
			c.spoiled.Store(true)
		}
		if err != nil || readErr != nil {
			return
		}
	}
}

func (c *Conn) readResponse(req *Request) (*http.Response, error) {
	if _, err := c.reader.Peek(1); err != nil {
		if c.requests > 1 {
			return nil, ErrStale
		}
		return nil, err
	}
	var asked *http.Request
	if req.Method == http.MethodHead {
		asked = requestHEAD
	}
	for range maxInformational {
		resp, err := c.reader.Response(asked, maxResponseHead)
		if err != nil {
			return nil, err
		}
		if resp.Close {
			c.spoiled.Store(true)
		}
		switch {
		case resp.StatusCode == http.StatusSwitchingProtocols:
			return resp, nil
		case resp.StatusCode < http.StatusOK:
			req.Inform(resp.StatusCode, resp.Header)
			continue
		case resp.StatusCode == http.StatusProxyAuthRequired && c.forwarder != nil:
			return nil, parentRefused(c.forwarder, c.origin.String(), resp.StatusCode)
		}
		if c.answering = resp.Body != http.NoBody; c.answering {
			resp.Body = &Body{conn: c, source: resp.Body}
		}
		return resp, nil
	}
	return nil, errors.New("too many 1xx responses")
}

// A Body is the body of an HTTP/1 response.
type Body struct {
	conn   *Conn // nil once the body has ended
	source io.Reader
}

func (b *Body) Read(p []byte) (int, error) {
	if b.conn == nil {
		return 0, io.EOF
	}
	n, err := b.source.Read(p)
	if errors.Is(err, io.EOF) {
		b.conn.answering, b.conn = false, nil
	}
	return n, err
}

// Close does nothing: what becomes of the connection is decided by Release.
func (b *Body) Close() error { return nil }

// Ready reports that some of the body has already arrived.
func (b *Body) Ready() bool { return b.conn == nil || b.conn.reader.Buffered() > 0 }

// Skip reads past the end of a body that is all but over, such as an event
// stream after its result, so that the connection can be used again.
func (b *Body) Skip() {
	const patience, most = 25 * time.Millisecond, 64 << 10
	if c := b.conn; c != nil {
		_ = c.conn.SetReadDeadline(time.Now().Add(patience))
		_, _ = io.CopyN(io.Discard, b, most)
		_ = c.conn.SetReadDeadline(time.Time{})
	}
}

func (c *Conn) reusable() bool {
	if c.answering || c.spoiled.Load() || c.surplus() {
		return false
	}
	if c.uploading.Load() {
		select {
		case <-c.uploaded:
		case <-time.After(uploadGrace):
			return false
		}
	}
	return !c.spoiled.Load()
}

// surplus reports bytes that came after the response, and would be read as the next one.
func (c *Conn) surplus() bool {
	if c.facts.tls == nil {
		return c.reader.Buffered() > 0
	}
	// TLS has buffers of its own. A read that is past its deadline takes from them alone.
	_ = c.conn.SetReadDeadline(time.Unix(1, 0))
	_, err := c.reader.Peek(1)
	return c.conn.SetReadDeadline(time.Time{}) != nil || !errors.Is(err, os.ErrDeadlineExceeded)
}

// Uploaded returns a channel that is closed when a streamed request body has
// ended, or nil if there is nothing to wait for.
func (c *Conn) Uploaded() <-chan struct{} { return c.uploaded }

// HalfClose passes on that the client will send no more, from any goroutine.
// It reports false if the request is still being written.
func (c *Conn) HalfClose() bool {
	if c.uploading.Load() {
		return false
	}
	c.spoiled.Store(true)
	go wire.CloseWrite(c.conn) // in TLS this is a write, which can block
	return true
}

// Upgraded returns the raw stream that follows a 101 response.
func (c *Conn) Upgraded() net.Conn { return wire.Prefixed(c.conn, c.reader.Rest()) }
