package proxy

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/wire"
)

// dispatch serves one HTTP request, whichever way it came in.
func (c *client) dispatch(req *http.Request, r reply, who credentials) {
	x := c.begin(req.Method, r, who)
	x.Request = req
	x.body.init(x, req)
	if req.ProtoMajor == 2 {
		defer context.AfterFunc(req.Context(), x.clientLeft)()
	}
	defer func() {
		if c.server.survive(recover()) {
			r.abort()
			x.conclude(denial.From(nil))
			x.release()
		}
	}()
	resp, err := x.run()
	switch {
	case err != nil:
		x.refuse(err)
	case resp.StatusCode == http.StatusSwitchingProtocols:
		x.switchProtocols(resp)
	default:
		x.deliver(resp)
	}
}

func (x *exchange) run() (*http.Response, error) {
	addressErr := x.address()
	if x.Origin.Host == "" {
		return nil, addressErr
	}
	// A request that disagrees with its connection is still put on its caller's record.
	if refusal := x.admit(); addressErr != nil || refusal != nil {
		if addressErr == nil {
			x.explain()
		}
		return nil, cmp.Or(addressErr, refusal)
	}
	x.Record.Inspection = inspection(x.Origin.Scheme)
	x.tidyHeader()
	if err := x.resumeRedirect(); err != nil {
		return nil, err
	}
	if err := x.checkBody(); err != nil {
		return nil, err
	}
	if x.Binding.MCP != nil {
		return x.server.governed(x.ctx, &x.Exchange)
	}
	return x.server.plain(x.ctx, &x.Exchange)
}

// address settles where the request is going. The connection's destination, an
// absolute URL and the Host field must all agree. It leaves the origin-form
// target in RequestURI, byte for byte as it came.
func (x *exchange) address() *denial.Error {
	req, origin := x.Request, x.client.site
	x.head(origin)
	if req.Method == http.MethodConnect || req.URL.User != nil {
		return denial.MalformedRequest.Hintf("a request here cannot be a CONNECT, nor hold a user name in its URL")
	}
	// net/http checks neither in HTTP/2, and both may go into an HTTP/1.1 request line.
	if req.ProtoMajor == 2 && (!httpguts.ValidHeaderFieldName(req.Method) || strings.Contains(req.RequestURI, " ")) {
		x.Record.Method = ""
		return denial.MalformedRequest.Hintf("the method must be a token, and a space in the target must be written as %%20")
	}
	field := req.Host
	if sent := req.Header["Host"]; len(sent) > 0 {
		field = sent[0]
		delete(req.Header, "Host")
	}
	defaultPort := origin.Port
	if req.URL.IsAbs() {
		scheme := policy.Scheme(req.URL.Scheme)
		if defaultPort = scheme.DefaultPort(); defaultPort == 0 || req.URL.Opaque != "" || origin.Port != 0 && scheme != origin.Scheme {
			return denial.ProtocolNotAllowed.Hintf("the URL must be http or https, and the same as the connection that carries it")
		}
		origin.Scheme, req.RequestURI = scheme, originForm(req.RequestURI)
	}
	if origin.Host == "" {
		host, port, err := policy.ParseAuthority(req.Host, defaultPort)
		if err != nil {
			return denial.MalformedRequest.Hintf("the request names no valid host and port")
		}
		origin.Host, origin.Port = host, cmp.Or(origin.Port, port)
		x.head(origin)
	}
	for _, authority := range slices.Compact([]string{req.Host, field}) {
		if authority == "" && req.ProtoMinor == 0 && req.ProtoMajor == 1 {
			continue
		}
		if host, port, err := policy.ParseAuthority(authority, origin.Port); err != nil || host != origin.Host || port != origin.Port {
			return x.hostMismatch("Host", authority)
		}
	}
	req.Host = hostField(field, origin)
	return nil
}

// originForm cuts the scheme and the authority from an absolute URL.
func originForm(absolute string) string {
	_, rest, _ := strings.Cut(absolute, "://")
	switch start := strings.IndexAny(rest, "/?"); {
	case start < 0:
		return "/"
	case rest[start] == '?':
		return "/" + rest[start:]
	default:
		return rest[start:]
	}
}

// hostField keeps the client's Host unless it spells the name in a way, such as
// with a final dot, that could select another site on the same server.
func hostField(sent string, origin policy.Origin) string {
	host := string(origin.Host)
	if rest, ok := strings.CutPrefix(strings.ToLower(sent), host); ok && (rest == "" || rest[0] == ':') {
		return sent
	}
	return strings.TrimSuffix(origin.Authority(), ":"+strconv.Itoa(int(origin.Scheme.DefaultPort())))
}

// admit finds out who is calling, and which binding lets them.
func (x *exchange) admit() (refusal *denial.Error) {
	if x.Caller, refusal = x.server.identify(x.ctx, x.Policy, x.credentials); refusal != nil {
		return refusal
	}
	x.noteCaller()
	refusal = x.bind()
	if err := x.server.config.Review.Halted(); err != nil {
		return denial.From(err)
	}
	if refusal == nil && (x.Request != nil || x.Binding.Tunnel()) {
		refusal = x.client.quota.request(&x.Policy.Limits)
	}
	return refusal
}

// bind asks the exchange's policy for its verdict.
func (x *exchange) bind() *denial.Error {
	g := &grant{query: policy.Query{Caller: x.Caller, Origin: x.Origin, Now: x.server.config.Now()}}
	if x.Request != nil {
		g.query.Method, g.query.Target = x.Request.Method, x.Request.RequestURI
	}
	match, refusal := g.ask(x.Policy)
	if x.Binding, g.binding = match.Binding, match.Binding; x.Binding != nil {
		if x.Request == nil && x.Binding.Scheme != "" {
			g.query.Origin.Scheme = x.Binding.Scheme
			x.head(g.query.Origin)
		}
		x.noteBinding(match)
	}
	if refusal == nil {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.grant = g
	}
	return refusal
}

// tidyHeader leaves only the end-to-end fields, and remembers an upgrade.
func (x *exchange) tidyHeader() {
	req := x.Request
	if req.ProtoMajor == 1 && httpguts.HeaderValuesContainsToken(req.Header["Connection"], "upgrade") {
		// A switch to another HTTP would hide later requests from the gate.
		// A server is free to ignore that offer, so clients do without it.
		if offer := req.Header["Upgrade"]; !slices.ContainsFunc(offer, offersHTTP) {
			x.upgrade = offer
		}
	}
	trailers := httpguts.HeaderValuesContainsToken(req.Header["Te"], "trailers")
	if wire.StripHopByHop(req.Header); trailers {
		req.Header["Te"] = []string{"trailers"} // gRPC servers insist on it
	}
}

func offersHTTP(upgrade string) bool {
	for protocol := range strings.SplitSeq(strings.ToLower(upgrade), ",") {
		switch name, _, _ := strings.Cut(strings.TrimSpace(protocol), "/"); name {
		case "h2c", "h2", "http", "tls":
			return true
		}
	}
	return false
}

// checkBody applies the binding's body classes. Those of an MCP binding speak
// of tool arguments, and are its plugin's to apply.
func (x *exchange) checkBody() error {
	b, header := x.Binding, x.Request.Header
	if x.upgrade != nil && (b.HasBodyRules() || b.MCP != nil) {
		return denial.UpgradeNotAllowed.Hintf("binding %s has rules for what is sent, and an upgrade would hide the traffic from them", b.Name())
	}
	if !b.HasBodyRules() || b.MCP != nil || x.body.length == 0 {
		return nil
	}
	if refusal := b.CheckBodyHeaders(header); refusal != nil {
		return refusal
	}
	var body []byte
	if contentType := header.Get("Content-Type"); b.BodyNeedsReading(contentType) {
		var err error
		if body, err = x.ReadBody(x.ctx); err != nil {
			return err
		}
	}
	if refusal := b.CheckBody(header.Get("Content-Type"), body); refusal != nil {
		return refusal
	}
	return nil
}
