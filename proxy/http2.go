package proxy

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/waybill-proxy/waybill/proxy/wire"
)

// serveHTTP2 gives an intercepted connection to net/http, until it closes.
func (c *client) serveHTTP2(conn *tls.Conn) {
	limits := c.limits()
	wire.Multiplex(conn)
	listener := &oneConn{conn: conn, closed: make(chan struct{})}
	var streams atomic.Int64
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			reply := &http2Reply{w: w, control: http.NewResponseController(w), req: req}
			defer streams.Add(-1)
			if streams.Add(1) > 1 {
				own, refusal := c.server.quotas.joinStream(c.quota, c.limits())
				if refusal != nil {
					x := c.begin("", reply, c.credentials)
					x.head(c.site)
					x.refuse(refusal)
					return
				}
				defer c.server.quotas.leave(own)
			}
			if c.dispatch(req, reply, c.credentials); reply.aborted {
				panic(http.ErrAbortHandler)
			}
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				close(listener.closed)
			}
		},
		DisableGeneralOptionsHandler: true,
		MaxHeaderBytes:               int(limits.RequestHeadBytes),
		IdleTimeout:                  limits.Silence,
		HTTP2:                        &http.HTTP2Config{WriteByteTimeout: limits.Silence},
		ErrorLog:                     log.New(io.Discard, "", 0), // it would quote what clients send
	}
	c.reader.Return()
	c.reader = nil
	defer context.AfterFunc(c.server.draining, func() { _ = server.Shutdown(context.Background()) })()
	if _ = server.Serve(listener); listener.conn == nil {
		<-listener.closed
	}
}

// oneConn is a listener that yields a single connection.
type oneConn struct {
	conn   net.Conn
	closed chan struct{}
}

func (l *oneConn) Accept() (conn net.Conn, err error) {
	if conn, l.conn = l.conn, nil; conn == nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return &net.TCPAddr{} }

// An http2Reply answers one HTTP/2 stream.
type http2Reply struct {
	w       http.ResponseWriter
	control *http.ResponseController
	req     *http.Request
	aborted bool
}

// bodyAtHand takes a short body of known length to be on its way.
func (r *http2Reply) bodyAtHand() bool {
	return r.req.ContentLength > 0 && r.req.ContentLength <= wire.BufferSize && r.req.Trailer == nil
}

func (r *http2Reply) inform(status int, header http.Header) {
	if status == http.StatusContinue {
		return // net/http sends its own when the body is first read
	}
	fields := r.w.Header()
	for name, values := range header {
		fields[name] = values
	}
	r.w.WriteHeader(status)
	clear(fields)
}

func (r *http2Reply) begin(resp *http.Response) {
	fields := r.w.Header()
	// A key with no values stops net/http from adding that field itself.
	fields["Date"], fields["Content-Type"], fields["Content-Length"] = nil, nil, nil
	for name, values := range resp.Header {
		fields[name] = values
	}
	if r.req.Method != http.MethodHead && bodyAllowed(resp.StatusCode) {
		if fields["Content-Length"] = nil; resp.ContentLength > 0 || resp.ContentLength == 0 && resp.Header["Content-Length"] != nil {
			fields.Set("Content-Length", strconv.FormatInt(resp.ContentLength, 10))
		}
	}
	for name := range resp.Trailer {
		fields.Add("Trailer", name)
	}
	r.w.WriteHeader(resp.StatusCode)
}

func (r *http2Reply) write(p []byte) error {
	if err := r.end(p, nil); err != nil {
		return err
	}
	return r.control.Flush()
}

func (r *http2Reply) end(p []byte, trailer http.Header) (err error) {
	if len(p) > 0 {
		_, err = r.w.Write(p)
	}
	for name, values := range trailer {
		r.w.Header()[http.TrailerPrefix+name] = values
	}
	return err
}

func (r *http2Reply) abort()                   { r.aborted = true }
func (r *http2Reply) readDeadline(t time.Time) { _ = r.control.SetReadDeadline(t) }

func (r *http2Reply) interrupt(writesToo bool) {
	r.readDeadline(longAgo)
	if writesToo {
		_ = r.control.SetWriteDeadline(longAgo)
	}
}

func (r *http2Reply) hungUp() bool { return r.req.Context().Err() != nil }
