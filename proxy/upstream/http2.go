package upstream

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waybill-proxy/waybill/proxy/wire"
)

// speakHTTP2 starts HTTP/2 on a verified connection, with one stream reserved.
// An http.ClientConn belongs to no pool and never retries.
func (c *Conn) speakHTTP2(ctx context.Context, conn *tls.Conn, facts Facts) (err error) {
	transport := &http.Transport{
		DialTLSContext:         func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		Protocols:              new(http.Protocols),
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxResponseHead,
	}
	transport.Protocols.SetHTTP2(true)
	c.conn, c.facts = conn, facts
	if c.http2, err = transport.NewClientConn(ctx, "https", "verified.invalid:443"); err != nil {
		return err
	}
	return c.http2.Reserve()
}

// lease returns one request's share of an HTTP/2 connection on which a stream
// has been reserved. The pool's lock is held.
func (c *Conn) lease(now time.Time) *Conn {
	c.usedAt = now
	c.requests++
	return &Conn{conn: c.conn, facts: c.facts, http2: c.http2, reserved: true}
}

func (c *Conn) sendHTTP2(ctx context.Context, req *Request) (*http.Response, error) {
	var encoded atomic.Bool
	sent := sync.OnceFunc(req.Sent)
	out := &http.Request{
		Method: req.Method,
		// An opaque URL goes out as it is.
		URL:           &url.URL{Scheme: "https", Host: req.Host, Opaque: "//" + req.Host + req.Target},
		Host:          req.Host,
		Header:        req.Header.Clone(),
		Trailer:       req.Trailer,
		ContentLength: req.Length,
	}
	if req.Target == "*" {
		out.URL.Opaque = req.Target
	}
	if out.Header["User-Agent"] == nil {
		out.Header["User-Agent"] = nil // or net/http would add its own
	}
	if req.Stream != nil {
		out.Body = closable(req.Stream)
	} else if len(req.Body) > 0 {
		out.Body = io.NopCloser(bytes.NewReader(req.Body))
	}
	c.reserved = false
	resp, err := c.http2.RoundTrip(out.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteHeaderField: func(string, []string) { encoded.Store(true) },
		WroteHeaders:     sent,
		Got1xxResponse: func(status int, header textproto.MIMEHeader) error {
			req.Inform(status, http.Header(header))
			return nil
		},
	})))
	if err != nil && ctx.Err() == nil && !encoded.Load() {
		return nil, ErrNotSent
	}
	sent()
	return resp, err
}

// A closableBody ends a Read that is waiting when it is closed. Until that Read
// returns, net/http does not report a stream that the server has reset.
type closableBody struct {
	*io.PipeReader
	// start waits for the first Read, so that a request that was not sent keeps its body.
	start func()
}

func closable(source io.Reader) closableBody {
	r, w := io.Pipe()
	return closableBody{r, sync.OnceFunc(func() {
		go func() {
			buffer := wire.Borrow()
			defer buffer.Return()
			_, err := io.CopyBuffer(w, source, buffer.Bytes)
			w.CloseWithError(err)
		}()
	})}
}

func (b closableBody) Read(p []byte) (int, error) {
	b.start()
	return b.PipeReader.Read(p)
}
