package mcpgate

import (
	"context"
	"crypto/sha256"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/bounded"
	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

// Owners remembers whose each session and task is.
type Owners interface {
	// Claim gives key to the caller's principal and tenant if nobody has it,
	// and reports whether it is theirs.
	Claim(ctx context.Context, key [sha256.Size]byte, caller *policy.Caller) (bool, error)
}

// A handle is a kind of name that a server gives out, and that is as good as a
// credential where the binding supplies one for every caller.
type handle struct {
	noun   string
	denial denial.Cause
}

var (
	session = handle{"session", denial.MCPSessionNotOwned}
	task    = handle{"task", denial.MCPTaskNotOwned}
)

func (e *exchange) claim(ctx context.Context, kind handle, id string) error {
	if id == "" {
		return nil
	}
	// A task's key leaves out the session, which the client chooses and the server may ignore.
	key := sha256.Sum256([]byte(kind.noun + "\n" + e.Origin.String() + "\n\n" + id))
	owned, err := e.gate.owners.Claim(ctx, key, e.Caller)
	if err == nil && !owned {
		return kind.denial.Hintf("this MCP %s belongs to another principal or tenant; start one of your own", kind.noun)
	}
	return err
}

// A requestKey names one JSON-RPC request among all that pass.
type requestKey struct {
	origin                              policy.Origin
	principal, tenant, run, session, id string
}

func (e *exchange) key(id jsontext.Value) requestKey {
	text, quoted := mcp.Text(id)
	if quoted {
		text = `"` + text
	} else {
		text = string(id)
	}
	return requestKey{e.Origin, e.Caller.Principal, e.Caller.Tenant, e.Caller.RunID, e.RPC.Session, text}
}

// unsentCalls lets notifications/cancelled stop a call that is still held. The
// server has not seen that call, so the notification alone would do nothing.
type unsentCalls struct {
	mu    sync.Mutex
	calls map[*exchange]struct{}
}

// An unsentCall is claimed by whichever comes first: the cancellation or the first byte.
type unsentCall struct{ claimed, cancelled atomic.Bool }

var errCancelled = denial.MCPCancelled.Hintf("the client cancelled this call before it was sent")

// track has e stopped if it is cancelled before it is sent. Once a part of it
// has been sent, a cancellation only stops further parts.
func (u *unsentCalls) track(e *exchange) {
	e.ownKey = e.key(e.message.ID)
	u.mu.Lock()
	u.calls[e] = struct{}{}
	u.mu.Unlock()

	recheck := func(context.Context, *policy.Caller, *policy.Policy) error {
		if e.unsent.claimed.Store(true); e.unsent.cancelled.Load() {
			return errCancelled
		}
		return nil
	}
	e.Guard(func(x *chain.Exchange) { x.Recheck = append(x.Recheck, recheck) })
	e.Done = append(e.Done, func(*denial.Error) {
		u.mu.Lock()
		defer u.mu.Unlock()
		delete(u.calls, e)
	})
}

// cancel stops every call that has key: clients with no session may share an id.
func (u *unsentCalls) cancel(key requestKey) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for e := range u.calls {
		if e.ownKey != key {
			continue
		}
		if e.unsent.cancelled.Store(true); !e.unsent.claimed.Swap(true) {
			e.Stop(errCancelled)
		}
	}
}

// maxLateResults bounds the observers that wait for a stream to be resumed.
const maxLateResults = 10_000

// lateResults are the observers of requests whose streams ended unanswered.
type lateResults = bounded.Map[requestKey, func(mcp.Result)]
