// Package mcpgate is the first plugin on a binding that has an mcp key. It
// reads each request once, refuses whatever could lead round the later checks,
// and reads each message of the reply before the client does.
package mcpgate

import (
	"context"
	"errors"
	"mime"
	"net/http"
	"slices"
	"strings"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/mcp"
)

// maxToolName bounds what a client can put in a record as a tool's name.
const maxToolName = 256

// Gate is the plugin. It sets Exchange.RPC and Exchange.Call.
type Gate struct {
	owners Owners
	unsent unsentCalls
	late   lateResults
}

// New returns a gate that keeps the ownership of sessions and tasks in owners.
func New(owners Owners) *Gate {
	return &Gate{owners: owners, unsent: unsentCalls{calls: map[*exchange]struct{}{}}, late: lateResults{Limit: maxLateResults}}
}

// Handle implements chain.Plugin.
func (g *Gate) Handle(ctx context.Context, x *chain.Exchange, next chain.Next) (*http.Response, error) {
	if x.Binding.MCP == nil {
		markUngoverned(x)
		return next(ctx, x)
	}
	if path := pathOf(x); path != x.Binding.MCP.Path && (isOAuth(x.Binding.MCP, path) || !x.Binding.AllowsRedirect(x.Origin, x.Origin, x.Request.RequestURI)) {
		if err := checkOAuth(ctx, x, path); err != nil {
			return nil, err
		}
		// A server that speaks MCP on every path would open the session's stream, whoever asks.
		x.Request.Header.Del(mcp.HeaderSession)
		return next(ctx, x)
	}
	e := &exchange{Exchange: x, gate: g}
	// Room for the hooks of the plugins that follow.
	x.Confirm, x.Recheck, x.Done = slices.Grow(x.Confirm, 4), slices.Grow(x.Recheck, 4), slices.Grow(x.Done, 8)
	resp, err := e.run(ctx, next)
	if err != nil && x.Request.Method == http.MethodPost {
		e.takeOverAnswer()
	}
	return resp, err
}

// Explain implements chain.Explainer, so that the model reads why a call to an
// expired binding, say, was denied.
func (g *Gate) Explain(ctx context.Context, x *chain.Exchange) {
	if x.Binding.MCP == nil || x.Request.Method != http.MethodPost || pathOf(x) != x.Binding.MCP.Path {
		return
	}
	if e := (&exchange{Exchange: x, gate: g}); e.readMessage(ctx) == nil {
		e.takeOverAnswer()
	}
}

// An exchange is one request to the MCP endpoint.
type exchange struct {
	*chain.Exchange
	gate *Gate
	// message is as much of the request as could be read, or nil.
	message  *mcp.Message
	revision mcp.Revision
	// answered is set once the response to message has passed.
	answered bool
	// hangUp ends a request that listens for the server's notifications.
	hangUp context.CancelCauseFunc
	// ownKey and unsent are set for a call.
	ownKey requestKey
	unsent unsentCall
}

func (e *exchange) run(ctx context.Context, next chain.Next) (*http.Response, error) {
	if err := e.read(ctx); err != nil {
		return nil, err
	}
	if err := e.claim(ctx, session, e.RPC.Session); err != nil {
		return nil, err
	}
	if e.message != nil {
		if err := e.checkMessage(ctx); err != nil {
			return nil, err
		}
	}
	sending := ctx
	if e.Call != nil {
		e.gate.unsent.track(e)
	} else if e.RPC.Listens(e.Request) {
		sending, e.hangUp = context.WithCancelCause(ctx)
		e.OpenEnded = true
	}
	e.Request.Header["Accept-Encoding"] = []string{"identity"}
	resp, err := next(sending, e.Exchange)
	if errors.Is(err, context.Canceled) {
		return nil, context.Cause(sending)
	} else if err != nil {
		return nil, err
	}
	return e.relay(ctx, resp)
}

// read parses the request, and sets RPC and Call.
func (e *exchange) read(ctx context.Context) error {
	req := e.Request
	switch req.Method {
	case http.MethodPost:
		if err := e.readMessage(ctx); err != nil {
			return err
		}
	case http.MethodGet, http.MethodHead, http.MethodDelete, http.MethodOptions:
		if req.ContentLength != 0 {
			return denial.MCPTransport.Hintf("a %s to an MCP endpoint cannot have a body", req.Method)
		}
	default:
		return denial.MethodNotAllowed.Hintf("an MCP endpoint takes POST, GET and DELETE")
	}
	var err error
	switch e.revision, err = mcp.CheckHeaders(req.Header, e.message); {
	case errors.Is(err, mcp.ErrUnknownRevision):
		return denial.MCPRevision.Hintf("%v: Waybill can check only %s", err, mcp.Revisions)
	case err != nil:
		return denial.MCPHeaderMismatch.Hintf("%v", err)
	}
	e.RPC = &chain.RPC{Message: e.message, Revision: e.revision, Session: req.Header.Get(mcp.HeaderSession)}
	if e.isCall() {
		e.Call = chain.NewCall(e.message)
	}
	return nil
}

func (e *exchange) readMessage(ctx context.Context) error {
	if !plainJSON(e.Request.Header) {
		return denial.MCPTransport.Hintf("an MCP message needs one Content-Type, application/json in UTF-8, and no Content-Encoding")
	}
	body, err := e.ReadBody(ctx)
	if err != nil {
		return err
	}
	switch e.message, err = mcp.ParseClient(body, e.Policy.Limits.JSONDepth); {
	case errors.Is(err, mcp.ErrBatch):
		return denial.MCPBatch.Hintf("%v", err)
	case errors.Is(err, mcp.ErrTooDeep):
		return denial.MCPMalformed.Hintf("%v, which is limits.json_depth", err)
	case err != nil:
		return denial.MCPMalformed.Hintf("the server might read this message differently from Waybill: %v", err)
	}
	if e.message.Method.Known() {
		e.Record.MCPMethod = string(e.message.Method)
	}
	if e.isCall() {
		name := e.message.Subject()
		e.Record.Tool = strings.ToValidUTF8(name[:min(len(name), maxToolName)], "")
	}
	return nil
}

func (e *exchange) isCall() bool {
	return e.message != nil && e.message.Method == mcp.ToolsCall && e.message.ID != nil
}

// plainJSON reports whether the server will take the body for the UTF-8 JSON that we do.
func plainJSON(h http.Header) bool {
	types := h["Content-Type"]
	if len(types) != 1 || h["Content-Encoding"] != nil {
		return false
	}
	if types[0] == mcp.TypeJSON {
		return true
	}
	media, params, err := mime.ParseMediaType(types[0])
	return err == nil && media == mcp.TypeJSON && (params["charset"] == "" || strings.EqualFold(params["charset"], "utf-8"))
}

func pathOf(x *chain.Exchange) string {
	path, _, _ := strings.Cut(x.Request.RequestURI, "?")
	return path
}

// markUngoverned notes MCP traffic that no mcp key covers. Headers are enough
// to see it in every revision, so no body is read.
func markUngoverned(x *chain.Exchange) {
	h := x.Request.Header
	if h[mcp.HeaderRevision] == nil && h[mcp.HeaderSession] == nil && h[mcp.HeaderMethod] == nil {
		accept := strings.Join(h["Accept"], ",")
		if x.Request.Method != http.MethodPost || !strings.Contains(accept, mcp.TypeEvents) || !strings.Contains(accept, mcp.TypeJSON) {
			return
		}
	}
	// A learning caller has asked to be shown what to put in the policy.
	if x.Record.UngovernedMCP = pathOf(x); !x.Binding.Learned {
		x.Record.UngovernedMCP = "/" + strings.TrimPrefix(x.Record.Path, "/")
	}
}
