package proxy

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/upstream"
	"github.com/waybill-proxy/waybill/proxy/wire"
)

// maxAttempts bounds how often a request starts again at resolve. It does so
// only while no byte of it has been written.
const maxAttempts = 4

var (
	errSentTwice = errors.New("a plugin tried to send one exchange twice")
	// errRebound reports that a reload gave the request another binding.
	errRebound = errors.New("the binding changed")
)

// send takes a prepared request through the rest of the gate, and returns the
// response once that has passed too.
func (x *exchange) send() (*http.Response, error) {
	if x.recorded {
		return nil, errSentTwice
	}
	if err := x.body.prepare(); err != nil {
		return nil, err
	}
	for attempt := range maxAttempts {
		x.retrying = attempt > 0
		resp, err := x.attempt()
		if !errors.Is(err, upstream.ErrNotSent) && !errors.Is(err, errRebound) {
			return resp, err
		}
		x.releaseConn()
	}
	return nil, denial.ConnectFailed.Hintf("%s closed %d connections in a row before the request could be written", x.Origin, maxAttempts)
}

func (x *exchange) attempt() (*http.Response, error) {
	if len(x.Observe)+len(x.Confirm) > 0 {
		x.Departed = time.Now()
	}
	if x.conn == nil {
		want := x.want()
		want.Fresh = x.retrying
		if err := x.connect(want); err != nil {
			return nil, err
		}
	}
	if err := x.recordIntent(); err != nil {
		return nil, err
	}
	if err := x.consult(x.Confirm); err != nil {
		return nil, err
	}
	if !x.conn.Alive() {
		x.conn.Close()
		return nil, upstream.ErrNotSent
	}
	if err := x.recheck(); err != nil {
		return nil, err
	}
	resp, err := x.transmit()
	if err != nil {
		return nil, err
	}
	x.answered, x.response = true, resp.Body
	x.stirred.Store(true)
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return resp, x.checkSwitch(resp)
	}
	wire.StripHopByHop(resp.Header)
	if !bodyAllowed(resp.StatusCode) || x.Request.Method == http.MethodHead {
		resp.Body = http.NoBody // over HTTP/2, its Content-Length would be taken for a body to come
	} else if resp.Body != http.NoBody {
		resp.Body = &download{x, resp.Body}
	}
	if x.mask != "" {
		maskResponse(resp, x.mask)
	}
	return resp, x.gateRedirect(resp)
}

// consult runs the plugins' live checks. If a connection had to be replaced
// meanwhile and another peer answered, what they saw is void and all starts again.
func (x *exchange) consult(checks []chain.LiveCheck) (err error) {
	if len(checks) == 0 {
		return nil
	}
	checked := peer{x}.Facts()
	for _, check := range checks {
		if err = check(x.ctx, peer{x}); err != nil {
			break
		}
	}
	if err == nil {
		err = x.reconnect()
	}
	if (peer{x}).Facts() != checked && x.ctx.Err() == nil {
		return upstream.ErrNotSent
	}
	return err
}

func (x *exchange) want() upstream.Want {
	return upstream.Want{
		Destination: x.destination(), Caller: x.Caller, Now: x.server.config.Now(),
		PreferHTTP2: x.Request.ProtoMajor == 2, OnlyHTTP1: x.upgrade != nil,
	}
}

func (x *exchange) connect(want upstream.Want) (err error) {
	x.facts = upstream.Facts{}
	x.conn, err = x.server.pool.Get(x.ctx, x.regime.network, want, &x.facts)
	return err
}

// reconnect replaces a connection that a plugin's question used up, with one
// to the same address and key.
func (x *exchange) reconnect() error {
	if x.conn != nil {
		return nil
	}
	want := x.want()
	want.Same, want.Fresh = new(x.facts), true
	return x.connect(want)
}

// recheck reads the caller, the halt switch and the policy again, after every
// wait and just before the first byte.
func (x *exchange) recheck() error {
	current := x.server.inForce.Load()
	caller, match, refusal := x.verdict(current.policy, x.grant)
	if refusal != nil {
		return refusal
	}
	governed := x.parent != nil || len(x.Observe)+len(x.Confirm)+len(x.Recheck) > 0 || x.Binding.MCP != nil || match.Binding.MCP != nil
	if governed && x.clientGone() {
		return denial.ClientLeft.Hintf("the client left before the call was sent")
	}
	for _, recheck := range x.Recheck {
		if err := recheck(x.ctx, caller, current.policy); err != nil {
			return err
		}
	}
	if match.Binding.Fingerprint != x.Binding.Fingerprint {
		if governed {
			return denial.BindingChanged.Hintf("a reload changed binding %s while this request waited; send it again", x.Binding.Name())
		}
		return x.rebind(current, caller)
	}
	x.Record.PolicyVersion, x.Record.PolicyDigest = current.policy.Version, current.policy.Digest
	if err := x.attach(x.conn); err != nil {
		return err
	}
	// A reload that came before attach judged the request without its peer.
	if x.server.inForce.Load() != current {
		x.detach()
		return x.recheck()
	}
	return nil
}

func (x *exchange) rebind(current *regime, caller *policy.Caller) error {
	x.regime, x.Policy, x.Caller = current, current.policy, caller
	if refusal := x.bind(); refusal != nil {
		return refusal
	}
	if err := x.checkBody(); err != nil {
		return err
	}
	x.Record.BodySHA256, x.body.hash = "", nil
	if err := x.body.prepare(); err != nil {
		return err
	}
	return errRebound
}

// transmit writes the request, once.
func (x *exchange) transmit() (*http.Response, error) {
	req, body := x.Request, &x.body
	out := &upstream.Request{
		Method: req.Method, Host: req.Host, Target: req.RequestURI, Header: x.withCredential(req.Header),
		Body: body.whole, Length: body.length, Events: events{x},
	}
	if body.source != nil {
		out.Stream = body
		if !x.Binding.HasBodyRules() {
			out.Trailer = req.Trailer
		}
	}
	if x.upgrade != nil {
		out.Header["Connection"], out.Header["Upgrade"] = []string{"Upgrade"}, x.upgrade
	}
	x.written.Store(true)
	resp, err := x.conn.Send(x.ctx, out)
	if errors.Is(err, upstream.ErrNotSent) {
		x.written.Store(false)
		return nil, err
	}
	// A body held whole is paid for afterwards, so that no wait follows the recheck.
	_ = x.carry(&x.sent, len(body.whole))
	if _, refused := asDenial(err); err != nil && !refused {
		x.stale = errors.Is(err, upstream.ErrStale) && body.length == 0 && (req.Method == http.MethodGet || req.Method == http.MethodHead)
		err = denial.ResponseIncomplete.Hintf("%s gave no usable answer, and may have acted on the request: %s", x.Origin, masked(err.Error(), x.mask))
	}
	return resp, err
}

type events struct{ x *exchange }

func (e events) Sent() {
	e.x.left.Store(true)
	for _, sent := range e.x.Sent {
		e.x.server.safely(sent)
	}
}

func (e events) Inform(status int, header http.Header) {
	x := e.x
	x.stirred.Store(true)
	// On HTTP/2 this is the connection's goroutine, which may outlive the reply.
	x.informing.Lock()
	defer x.informing.Unlock()
	if !x.informed && x.reply != nil {
		wire.StripHopByHop(header)
		maskHeader(header, x.mask)
		x.reply.inform(status, header)
	}
}

// checkSwitch accepts a 101 only for an upgrade that was offered.
func (x *exchange) checkSwitch(resp *http.Response) error {
	chosen := resp.Header["Upgrade"]
	if x.upgrade == nil || len(chosen) != 1 || offersHTTP(chosen[0]) || x.conn.Multiplexed() {
		return denial.ResponseIncomplete.Hintf("%s switched to a protocol that was not offered", x.Origin)
	}
	wire.StripHopByHop(resp.Header)
	resp.Header["Connection"], resp.Header["Upgrade"] = []string{"Upgrade"}, chosen
	maskHeader(resp.Header, x.mask)
	return nil
}

// A download is the upstream's response body, counted. Its exchange closes it.
type download struct {
	x      *exchange
	source io.Reader
}

func (d *download) Read(p []byte) (int, error) {
	n, err := d.source.Read(d.x.portionOf(p))
	if err := d.x.carry(&d.x.received, n); err != nil {
		return 0, err
	}
	if err != nil && !errors.Is(err, io.EOF) {
		if refusal, cut := asDenial(context.Cause(d.x.ctx)); cut {
			return n, refusal
		}
		return n, denial.ResponseIncomplete.Hintf("the response of %s broke off", d.x.Origin)
	}
	return n, err
}

func (d *download) Close() error { return nil }
