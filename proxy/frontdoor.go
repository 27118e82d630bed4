package proxy

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"

	"github.com/elazarl/goproxy"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

// newFrontDoor returns the goproxy server that takes each request on the proxy
// port and hands it over. It is given no transport and no dialer, and every
// request is claimed, so it can neither tunnel nor intercept by itself.
func newFrontDoor() *goproxy.ProxyHttpServer {
	door := &goproxy.ProxyHttpServer{}
	handOver := &goproxy.ConnectAction{Action: goproxy.ConnectHijack, Hijack: func(req *http.Request, _ net.Conn, _ *goproxy.ProxyCtx) {
		visitOf(req).connect(req)
	}}
	door.OnRequest().HandleConnectFunc(func(host string, _ *goproxy.ProxyCtx) (*goproxy.ConnectAction, string) {
		return handOver, host
	})
	answered := &http.Response{Body: http.NoBody}
	door.OnRequest().DoFunc(func(req *http.Request, _ *goproxy.ProxyCtx) (*http.Request, *http.Response) {
		v := visitOf(req)
		v.client.dispatch(req, v.reply, v.credentials(req))
		return req, answered
	})
	door.NonproxyHandler = http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { visitOf(req).direct(req) })
	return door
}

// A visit is one request at the front door. As goproxy's ResponseWriter it
// drops what it is given, since the answer goes through reply.
type visit struct {
	context.Context
	client *client
	reply  *http1Reply
}

func (c *client) knock(req *http.Request, reply *http1Reply) {
	v := &visit{context.Background(), c, reply}
	c.server.frontDoor.ServeHTTP(v, req.WithContext(v))
}

func visitOf(req *http.Request) *visit { return req.Context().(*visit) }

func (v *visit) Header() http.Header         { return nil }
func (v *visit) WriteHeader(int)             {}
func (v *visit) Write(p []byte) (int, error) { return len(p), nil }

func (v *visit) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return v.client.conn, &bufio.ReadWriter{Reader: v.client.reader.Reader}, nil
}

// credentials adds the token that the request carries to the connection's own.
func (v *visit) credentials(req *http.Request) credentials {
	c := v.client.credentials
	if offered := req.Header["Proxy-Authorization"]; offered != nil && c.token == "" {
		user, password, _ := (&http.Request{Header: http.Header{"Authorization": offered}}).BasicAuth()
		// What cannot be read still counts as a token, and so is refused.
		c.token = cmp.Or(password, user, offered[0])
	}
	return c
}

const connectAccepted = "HTTP/1.1 200 Connection established\r\n\r\n"

func (v *visit) connect(req *http.Request) {
	c := v.client
	x := c.begin(req.Method, v.reply, v.credentials(req))
	host, port, err := policy.ParseAuthority(req.RequestURI, 0)
	if err != nil || port == 0 || req.ContentLength != 0 {
		x.refuse(denial.MalformedRequest.Hintf("CONNECT takes a host name or address, a port, and no body"))
		return
	}
	x.stream(presumedOrigin(host, port, policy.HTTPS), func() error {
		v.reply.keepAlive = false
		_, err := io.WriteString(c.conn, connectAccepted)
		return err
	})
}

// maxDirectBody bounds a request that is addressed to the proxy port itself.
const maxDirectBody = 1 << 20

func (v *visit) direct(req *http.Request) {
	c := v.client
	if c.server.config.Direct == nil {
		c.begin(req.Method, v.reply, c.credentials).refuse(denial.MalformedRequest.Hintf("this is a proxy port: set HTTPS_PROXY to it"))
		return
	}
	req.RemoteAddr = c.socket.RemoteAddr().String()
	if conn, ok := c.conn.(*tls.Conn); ok {
		req.TLS = new(conn.ConnectionState())
	}
	req.Body = http.MaxBytesReader(nil, req.Body, maxDirectBody)
	c.allow(c.limits().RequestHead)
	page := &page{header: http.Header{}}
	c.server.config.Direct.ServeHTTP(page, req)
	_ = c.conn.SetWriteDeadline(deadline(c.limits().RequestHead))
	v.reply.keepAlive = false
	v.reply.begin(newResponse(cmp.Or(page.status, http.StatusOK), page.header, page.Bytes()))
	_ = v.reply.end(page.Bytes(), nil)
}

// A page collects a handler's answer.
type page struct {
	bytes.Buffer
	header http.Header
	status int
}

func (p *page) Header() http.Header    { return p.header }
func (p *page) WriteHeader(status int) { p.status = status }
