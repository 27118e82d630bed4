package chain

import (
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/receipts"
)

// An RPC is a request to a governed MCP endpoint, as the MCP gate read it.
type RPC struct {
	// Message is what the client sent. It is nil for a GET or a DELETE.
	Message  *mcp.Message
	Revision mcp.Revision
	// Session is the Mcp-Session-Id, which the gate has found to be the caller's.
	Session string

	// OnResult runs with the response to Message, JSON or SSE, before the client
	// can see it and before Done. It does not run if no response comes. If it
	// fails, the client gets that error instead.
	OnResult []func(mcp.Result) error
	// OnLateResult, if set, runs when the reply's stream ended with no response
	// and the client later collects one by resuming it through this node.
	OnLateResult func(mcp.Result)
	// Rewrite runs on every message of the reply, and returns its replacement,
	// or nil to leave it as it is.
	Rewrite []func(*mcp.Message) ([]byte, error)
	// Notices, if set on a request that Listens, are added to its event stream.
	Notices <-chan []byte
}

// Listens reports whether req, which carries r, asks for the server's notifications.
func (r *RPC) Listens(req *http.Request) bool {
	return req.Method == http.MethodGet || r.Message != nil && r.Message.Method == mcp.SubscriptionsListen
}

// A Call is a governed tools/call. Change it through the Exchange's methods.
type Call struct {
	// ID is the JSON-RPC id that is sent.
	ID   jsontext.Value
	Name string
	// Arguments is the object that is sent; {} if the client gave none.
	Arguments jsontext.Value
	Meta      mcp.Object
	// RequestState and InputResponses are nil unless the call goes on from an
	// input_required result.
	RequestState, InputResponses jsontext.Value

	// Tool is the definition as it was reviewed, and Grant what its manifest
	// allows. The manifest plugin sets both before it calls next.
	Tool  *mcp.Tool
	Grant *Grant
	// Canonical is set by the arguments plugin before it calls next.
	Canonical *Canonical

	guards []func(*Exchange)
}

// A Grant is what later plugins need of the manifest that covers a call.
type Grant struct {
	ManifestID  string
	EffectClass string
	ReadOnly    bool
	// Allowed fixes the values of some arguments, and Forbidden names those that
	// may not be given. The arguments plugin enforces both.
	Allowed   map[string]jsontext.Value
	Forbidden []string
	// MayTrigger lists the effects that the manifest allows.
	MayTrigger []string
	// ImplementationDigest is empty for an unattested server.
	ImplementationDigest string
	ExpiresAt            time.Time
}

// NewCall reads a tools/call that mcp.ParseClient has accepted.
func NewCall(m *mcp.Message) *Call {
	c := &Call{
		ID: m.ID, Name: m.Subject(), Arguments: m.Params.Get("arguments"), Meta: m.Meta,
		RequestState: m.Params.Get("requestState"), InputResponses: m.Params.Get("inputResponses"),
	}
	if c.Arguments.Kind() != '{' {
		c.Arguments = jsontext.Value("{}")
	}
	return c
}

// Continues reports whether the call claims to continue an earlier one.
func (c *Call) Continues() bool { return c.RequestState != nil || c.InputResponses != nil }

// SetArguments makes the call carry exactly these bytes as its arguments, and
// rebuilds the Mcp-Param headers that mirror them.
func (x *Exchange) SetArguments(arguments jsontext.Value) {
	x.Call.Arguments = arguments
	if x.Call.Tool != nil {
		x.Call.Tool.SetParamHeaders(x.Request.Header, x.RPC.Revision, arguments)
	}
	x.writeCall()
}

// SetMeta sets one member of the call's _meta, or removes it if value is nil.
func (x *Exchange) SetMeta(name string, value jsontext.Value) {
	x.Call.Meta = x.Call.Meta.With(name, value)
	x.writeCall()
}

func (x *Exchange) writeCall() {
	var meta jsontext.Value
	if len(x.Call.Meta) > 0 {
		meta = x.Call.Meta.JSON()
	}
	params := append(make(mcp.Object, 0, 8), x.RPC.Message.Params...).Set("arguments", x.Call.Arguments).Set("_meta", meta)
	x.SetBody(mcp.Request(x.Call.ID, mcp.ToolsCall, params))
}

// Guard runs add, which adds hooks, on x now and on every later ForkCall of x.
// A check that must hold for each chunk of a call is installed this way.
func (x *Exchange) Guard(add func(*Exchange)) {
	x.Call.guards = append(x.Call.guards, add)
	add(x)
}

// ForkCall is Fork for one chunk or attempt of a call. The fork has a Call of
// its own with a new ID, and the hooks that Guard added, such as the live
// contract check. Read its response with ReadResult.
func (x *Exchange) ForkCall(purpose receipts.Purpose) *Exchange {
	fork, call := x.Fork(purpose), *x.Call
	call.ID, call.guards = mcp.NewID(), slices.Clip(call.guards)
	fork.RPC = &RPC{Message: x.RPC.Message, Revision: x.RPC.Revision, Session: x.RPC.Session}
	fork.Call, fork.Record.Tool = &call, call.Name
	fork.writeCall()
	for _, add := range call.guards {
		add(fork)
	}
	return fork
}

// ReplyLimits are the policy's bounds on a message from the server.
func (x *Exchange) ReplyLimits() mcp.Limits {
	return mcp.Limits{MessageBytes: x.Policy.Limits.MessageBytes, Reserve: x.Reserve, Hurry: x.hurry}
}

// hurry ends the exchange unless the message that holds its memory arrives in time.
func (x *Exchange) hurry() (arrived func() bool) {
	limit := x.Policy.Limits.Message
	return time.AfterFunc(limit, func() {
		x.Stop(denial.UpstreamTimeout.Hintf("a message from the server took over %s to arrive, which is limits.message_seconds", limit))
	}).Stop
}

// TurnedAway reports whether resp shows that the call took no effect, so that
// the client may see it as it is and try again.
func (x *Exchange) TurnedAway(resp *http.Response) bool {
	return resp.StatusCode == http.StatusTooManyRequests && x.Call.Grant.ReadOnly || mcp.TurnedAway(x.Request.Header, resp)
}

// ReadResult takes the call's result from resp, and closes it. It is for a
// response that the plugin does not hand back; otherwise use RPC.OnResult.
func (x *Exchange) ReadResult(resp *http.Response) (mcp.Result, error) {
	return mcp.ReadResult(resp, x.Call.ID, x.ReplyLimits())
}

// Reply answers the client's request with a final result, such as a stored one
// or an mcp.TextResult, marked as the client's revision requires.
func (x *Exchange) Reply(result jsontext.Value) *http.Response {
	if members, err := mcp.ParseObject(result); err == nil {
		result = mcp.Complete(x.RPC.Revision, members).JSON()
	}
	return mcp.JSONResponse(http.StatusOK, mcp.Response(x.RPC.Message.ID, result))
}
