package proxy

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/upstream"
	"github.com/waybill-proxy/waybill/receipts"
)

// link joins the plugins into one call that ends at the network. Unless governed,
// it leaves out those that act only on MCP.
func link(plugins []chain.Plugin, governed bool) chain.Next {
	next := guard(network{}, nil)
	for _, plugin := range slices.Backward(plugins) {
		if _, only := plugin.(chain.Governor); governed || !only {
			next = guard(plugin, next)
		}
	}
	return next
}

// explain lets the plugins word the denial of a request that has a binding,
// and is refused before they see it.
func (x *exchange) explain() {
	if x.Binding == nil || x.Caller == nil {
		return
	}
	// It is refused already, and the watcher would only cut the reading of its body.
	x.mu.Lock()
	x.grant = nil
	x.mu.Unlock()
	for _, plugin := range x.server.config.Plugins {
		if explainer, ok := plugin.(chain.Explainer); ok {
			explainer.Explain(x.ctx, &x.Exchange)
		}
	}
}

// network is the end of every chain.
type network struct{}

func (network) Handle(ctx context.Context, shared *chain.Exchange, _ chain.Next) (*http.Response, error) {
	x := shared.Gate.(*exchange)
	if ctx != x.ctx {
		x.follow(ctx)
	}
	return x.send()
}

var (
	errPanic      = errors.New("a plugin panicked")
	errNoResponse = errors.New("a plugin returned neither a response nor an error")
)

// guard makes a plugin's panic or empty result deny, and starts an exchange that
// a plugin has forked.
func guard(plugin chain.Plugin, rest chain.Next) chain.Next {
	var guarded chain.Next
	guarded = func(ctx context.Context, shared *chain.Exchange) (resp *http.Response, err error) {
		x := shared.Gate.(*exchange)
		if !x.begun {
			return x.runPart(ctx, guarded)
		}
		defer func() {
			if x.server.survive(recover()) {
				resp, err = nil, errPanic
			}
		}()
		if resp, err = plugin.Handle(ctx, shared, rest); err == nil && resp == nil {
			err = errNoResponse
		}
		return resp, err
	}
	return guarded
}

// follow cuts x if ctx ends first.
func (x *exchange) follow(ctx context.Context) {
	end := func() {
		refusal, ok := asDenial(context.Cause(ctx))
		if !ok {
			refusal = denial.UpstreamTimeout.Hintf("the request was given up: %v", ctx.Err())
		}
		x.cut(refusal)
	}
	if ctx.Err() != nil {
		end()
		return
	}
	stop := context.AfterFunc(ctx, end)
	x.cleanup = append(x.cleanup, func() { stop() })
}

// Stop implements chain.Gate.
func (x *exchange) Stop(why *denial.Error) { x.cut(why) }

// Written implements chain.Gate.
func (x *exchange) Written() bool { return x.written.Load() }

// part returns a request that Waybill makes for x, with a receipt of its own.
func (x *exchange) part(purpose receipts.Purpose, req *http.Request) *exchange {
	part := x.server.newExchange(x.client, x.credentials, x.regime)
	part.parent, part.Request, part.Caller = x, req, x.Caller
	part.body.init(part, req)
	part.head(x.Origin)
	part.noteCaller()
	r := part.Record
	r.ParentID, r.Purpose, r.Method, r.ClientAddress = x.id, purpose, req.Method, x.credentials.address
	return part
}

// sibling is a part that goes where x goes, under x's binding.
func (x *exchange) sibling(purpose receipts.Purpose, req *http.Request) *exchange {
	req.Host, req.RequestURI, req.ProtoMajor = x.Request.Host, x.Request.RequestURI, x.Request.ProtoMajor
	part := x.part(purpose, req)
	part.Binding, part.hop = x.Binding, x.hop
	part.grant = &grant{query: x.grant.query, binding: x.Binding}
	part.noteBinding(policy.Match{Binding: x.Binding, Path: x.path})
	return part
}

// Fork implements chain.Gate.
func (x *exchange) Fork(purpose receipts.Purpose) *chain.Exchange {
	req := x.Request.Clone(context.Background())
	part := x.sibling(purpose, req)
	part.SetBody(x.body.whole)
	part.Record.Tool = x.Record.Tool
	return &part.Exchange
}

// Fetch implements chain.Gate.
func (x *exchange) Fetch(ctx context.Context, purpose receipts.Purpose, req *http.Request) (*http.Response, error) {
	scheme := policy.Scheme(req.URL.Scheme)
	host, port, err := policy.ParseAuthority(req.URL.Host, scheme.DefaultPort())
	if err != nil {
		return nil, err
	}
	req = req.Clone(ctx)
	part := x.part(purpose, req)
	part.head(policy.Origin{Scheme: scheme, Host: host, Port: port})
	req.Host, req.RequestURI = hostField("", part.Origin), req.URL.RequestURI()
	return part.runPart(ctx, func(context.Context, *chain.Exchange) (*http.Response, error) {
		if refusal := part.bind(); refusal != nil {
			return nil, refusal
		}
		if err := part.checkBody(); err != nil {
			return nil, err
		}
		return part.send()
	})
}

// runPart runs a part from its start, and sees that it gets its receipt.
func (x *exchange) runPart(ctx context.Context, run chain.Next) (*http.Response, error) {
	x.begun, x.Record.Inspection = true, inspection(x.Origin.Scheme)
	x.server.exchanges.add(x)
	x.follow(ctx)
	x.follow(x.parent.ctx)
	resp, err := run(x.ctx, &x.Exchange)
	if err != nil {
		refusal := x.cause(err)
		x.conclude(refusal)
		x.release()
		x.explainToParent()
		return nil, refusal
	}
	x.Record.Status = resp.StatusCode
	resp.Body = &partBody{ReadCloser: resp.Body, x: x}
	return resp, nil
}

// explainToParent gives a call what stopped its contract check, such as the key
// or the redirect that was met, since the call is stopped for the same reason.
func (x *exchange) explainToParent() {
	from, to := x.Record, x.parent.Record
	if from.Purpose != receipts.PurposeContractCheck {
		return
	}
	if x.parent.facts.Resolved == nil {
		x.parent.facts = x.facts
	}
	if from.RedirectStatus != 0 {
		to.RedirectsObserved, to.RedirectStatus = from.RedirectsObserved, from.RedirectStatus
		to.ProposedHost, to.ProposedOrigin, to.ProposedPath = from.ProposedHost, from.ProposedOrigin, from.ProposedPath
	}
}

// A partBody ends its exchange when it is closed.
type partBody struct {
	io.ReadCloser
	x      *exchange
	broken error
	// lender is the exchange whose connection this one borrowed.
	lender *exchange
}

func (b *partBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		b.broken = err
	}
	return n, err
}

func (b *partBody) Close() error {
	x := b.x
	if x.concluded {
		return nil
	}
	err := b.ReadCloser.Close()
	if rest, ok := x.response.(*upstream.Body); ok && b.broken == nil {
		rest.Skip()
	}
	if x.detach(); b.lender != nil && x.conn != nil {
		// A server that has closed under the lender may do so after every answer.
		if b.lender.retrying && !x.conn.Multiplexed() {
			x.conn.Close()
		} else if x.conn.Renew() {
			b.lender.conn = x.conn
		}
		x.conn = nil
	}
	var refusal *denial.Error
	if b.broken != nil {
		refusal = x.cause(b.broken)
	}
	x.conclude(refusal)
	x.release()
	return err
}

// A peer lets a plugin see and question the far end of x's connection.
type peer struct{ x *exchange }

func (p peer) Facts() chain.PeerFacts {
	f := &p.x.facts
	return chain.PeerFacts{Address: f.Address, Key: f.Key, Identity: f.Identity, Route: p.x.Binding.Route.Name}
}

func (p peer) Ask(ctx context.Context, purpose receipts.Purpose, req *http.Request, rechecks ...chain.LastCheck) (*http.Response, error) {
	x, asked := p.x, p.Facts()
	if err := x.reconnect(); err != nil {
		return nil, err
	}
	part := x.sibling(purpose, req.Clone(ctx))
	part.conn, part.facts, part.Recheck, x.conn = x.conn, x.facts, rechecks, nil
	resp, err := part.runPart(ctx, func(ctx context.Context, _ *chain.Exchange) (*http.Response, error) {
		if _, err := part.ReadBody(ctx); err != nil {
			return nil, err
		}
		return part.send()
	})
	if err != nil {
		return nil, err
	}
	resp.Body.(*partBody).lender = x
	if x.facts = part.facts; p.Facts() != asked {
		_ = resp.Body.Close()
		return nil, denial.ConnectFailed.Hintf("%s closed the connection, and another peer answered the next", x.Origin)
	}
	return resp, nil
}
