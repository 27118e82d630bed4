// Package chain is the interface between the proxy and its plugins.
//
// A plugin sees every HTTP request that has matched a binding, before any name
// is resolved. It prepares (parses, rewrites, waits), asks for the later checks
// that it needs, and calls next. Past the last plugin the proxy goes on:
//
//	resolve → connect, verify peer → record intent, Observe → Confirm → Recheck → send → Sent
//
// A plugin's error or panic denies the request. A *denial.Error tells the
// caller why; any other error is logged and shown as internal_error.
package chain

import (
	"context"
	"net/http"
	"net/netip"
	"time"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/receipts"
)

// A Plugin is one check in the chain. It is called concurrently.
type Plugin interface {
	// Handle returns next's response, another one, or an error. It calls next
	// at most once for each Exchange, and closes any response that it does not
	// return. ctx ends when the client leaves or the request loses its right.
	Handle(ctx context.Context, x *Exchange, next Next) (*http.Response, error)
}

// A Governor is a Plugin that is shown only the requests of bindings with an mcp key.
type Governor interface{ GovernsMCP() }

// An Explainer is a Plugin that also sees a request which has matched a binding
// and is denied before the chain, such as under a halt. It may set Answer.
type Explainer interface {
	Explain(ctx context.Context, x *Exchange)
}

// Next is the rest of the chain, and then the network. It may be given x, or
// a Fork of x.
type Next func(ctx context.Context, x *Exchange) (*http.Response, error)

// An Exchange is one request and its one receipt.
type Exchange struct {
	// Request has no hop-by-hop headers. Plugins may change its headers, and
	// reach its body only through ReadBody and SetBody. RequestURI is the
	// origin-form target that is sent.
	Request *http.Request
	Origin  policy.Origin
	Caller  *policy.Caller
	Policy  *policy.Policy
	Binding *policy.Binding
	// Record becomes the intent and then the receipt. Its ID is set from the
	// start. Plugins add evidence by replacing a field, never by changing what
	// one points to, which an intent may share.
	Record *receipts.Record
	// RPC is set by the MCP gate on a request to a governed endpoint, and Call
	// too if it is a tools/call. Both are nil in a plain Fork.
	RPC  *RPC
	Call *Call

	// OpenEnded says that the client may leave the response when it likes, and
	// that the exchange has then completed.
	OpenEnded bool

	// Departed is when the request last set out for the network, by the
	// monotonic clock: what leaves later is no older than its own waiting.
	Departed time.Time

	// Observe runs in order once the peer is verified, while the intent is being
	// written, and Confirm once that is durable. Both run again if an unused
	// connection has to be replaced.
	Observe, Confirm []LiveCheck
	// Recheck runs in order after Confirm, just before the first byte, with the
	// caller and the policy as they are now. It must not wait for long.
	Recheck []LastCheck
	// Sent runs once the first write has returned, whether or not it worked.
	Sent []func()
	// Done runs when the exchange has ended, for whatever reason, with Record's
	// result filled in and not yet written. err is nil if it completed.
	Done []func(err *denial.Error)
	// Answer, if set, words a denial or failure for the client in place of the
	// usual JSON answer. It runs after Done.
	Answer func(err *denial.Error) *http.Response

	Gate
}

// The checks that a plugin can ask for. An error denies the request.
type (
	LiveCheck = func(ctx context.Context, peer Peer) error
	LastCheck = func(ctx context.Context, caller *policy.Caller, current *policy.Policy) error
)

// Gate is what the proxy does for a plugin during one Exchange.
type Gate interface {
	// ReadBody returns the whole request body, within the inspection limits.
	// The same bytes are sent, so the caller must not change them.
	ReadBody(ctx context.Context) ([]byte, error)
	// SetBody replaces the body that is hashed and sent.
	SetBody(body []byte)
	// Reserve counts n more bytes against the memory for inspected messages,
	// until release is called or the exchange ends.
	Reserve(n int64) (release func(), err error)
	// Stop ends the exchange and its parts from any goroutine, for this reason.
	Stop(why *denial.Error)
	// Written reports whether any byte of the request may have left.
	Written() bool
	// Fork returns an Exchange for one part of this one, such as a chunk: the
	// same request, no hooks, and a receipt of its own. Give it to next. Its
	// receipt is written when next fails or the response's body is closed.
	Fork(purpose receipts.Purpose) *Exchange
	// Fetch sends a request of Waybill's own for this caller, through the whole
	// transport gate but no plugin. It gets a receipt, as a Fork does.
	Fetch(ctx context.Context, purpose receipts.Purpose, req *http.Request) (*http.Response, error)
}

// A Peer is the verified far end of the connection that will carry a request.
type Peer interface {
	// Facts are what was observed of it.
	Facts() PeerFacts
	// Ask sends a request of Waybill's own to this very peer, with the
	// binding's credential, and records it. Only req's method, headers and
	// body are used, with the exchange's target, and rechecks are its Recheck
	// hooks. Close the response's body before asking again or returning.
	Ask(ctx context.Context, purpose receipts.Purpose, req *http.Request, rechecks ...LastCheck) (*http.Response, error)
}

// PeerFacts describe a connection. What was not observed is zero.
type PeerFacts struct {
	Address netip.Addr
	// Key is the pin of the server's own certificate, as sha256/BASE64.
	Key string
	// Identity is the certificate's SPIFFE id, or else the verified name.
	Identity string
	Route    string
}
