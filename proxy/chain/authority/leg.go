package authority

import (
	"context"
	"net/http"
	"slices"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/lease"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

// A leg is one request to the server on an operation's behalf: the whole call,
// one round of it, or one chunk.
type leg struct {
	*call
	exchange *chain.Exchange
	// chunk is a chunk's own operation id, and size how many records of a batch the leg carries.
	chunk string
	size  int
	// before is how the operation stood until the claim.
	before review.Settlement
	// claimed is true once the ledger has it as sending, and over once it is settled.
	claimed, over bool
	// effect says whether the server acted, and is nil if that is not known.
	effect *bool
	lease  *review.Lease
}

// send claims the operation once the peer is confirmed, and checks its authority
// last of all. If the response cannot hold a result, the leg is over on return.
func (l *leg) send(ctx context.Context, next chain.Next) (*http.Response, error) {
	x := l.exchange
	l.before = review.Settlement{State: l.op.State, Resume: l.op.Resume, TaskID: l.op.TaskID}
	if l.op.ID != "" {
		digest := x.Call.Canonical.ArgumentsDigest
		if l.chunk != "" {
			digest = receipts.Digest(x.Call.Arguments)
		}
		token, err := l.signer.sign(&reference{
			Scope: l.scope, Operation: l.op.ID, Authority: l.authority(), Chunk: l.chunk, Part: l.op.Committed,
			ArgumentsDigest: digest,
			PolicyVersion:   x.Policy.Version, BindingVersion: x.Binding.Version, Origin: x.Origin, Path: x.Request.URL.EscapedPath(),
		})
		if err != nil {
			return nil, err
		}
		x.Request.Header.Set(lease.Header, token)
		x.Confirm = append(x.Confirm, l.claim)
	}
	x.Recheck = append(x.Recheck, l.recheck)
	x.Sent = append(x.Sent, func() { l.lease.Release() })

	resp, err := next(ctx, x)
	answer := resp
	if err != nil {
		answer = &http.Response{StatusCode: x.Record.RedirectStatus}
	}
	turnedAway := x.TurnedAway(answer)
	switch l.sent = l.sent || x.Written(); {
	case !x.Written():
		l.lease.Release()
		l.takeBack(denial.From(err).Reason)
	case err == nil && x.Record.RedirectStatus != 0 && turnedAway && l.before.Resume == "":
		l.settle(review.Settlement{State: review.Open, Resume: awaitsRedirect}, new(false))
	case turnedAway:
		l.takeBack(reasonTurnedAway)
	case err != nil:
		l.giveUp(denial.From(err).Reason)
	case !mcp.Answered(resp):
		l.giveUp(reasonNoResult)
	}
	return resp, err
}

// What the ledger notes of an attempt that no denial describes.
const (
	reasonTurnedAway receipts.Reason = "turned_away"
	reasonNoResult   receipts.Reason = "no_result"
)

func (l *leg) claim(ctx context.Context, _ chain.Peer) error {
	if l.claimed {
		return nil // an unused connection was replaced
	}
	x, op := l.exchange, l.op
	op.Tool, op.EffectHash, op.Caller, op.PolicyVersion = x.Call.Name, l.effectHash, *x.Caller, x.Policy.Version
	op.ApprovalID, op.ManifestID, op.InFlight = l.approval.ID, x.Call.Grant.ManifestID, l.size
	if l.rules.Batch != nil {
		op.Records = l.count
	}
	// The claim is seen through even if the client leaves, so that it is never left unsettled.
	found, err := l.review.Claim(context.WithoutCancel(ctx), review.Claim{Operation: op, Receipt: x.Record.ID, Exclusive: !l.named && op.State == ""})
	if err == nil {
		l.op, l.claimed = found, true
		return nil
	}
	switch denial.From(err).Cause {
	case denial.OperationInFlight, denial.OperationDuplicate, denial.OperationUnknown, denial.OperationEffectChanged:
		l.blocker = new(found)
	default:
		l.op.Attempts = found.Attempts
	}
	return err
}

// recheck follows the proxy's own, which covers the principal, the tenant, the
// roles and the binding, and the manifest's, which covers the policy version.
func (l *leg) recheck(ctx context.Context, _ *policy.Caller, current *policy.Policy) (err error) {
	l.lease.Release()
	l.checked = check{l.review.Now(), current.Version}
	l.lease, err = l.review.Lease(ctx, l.authority())
	return err
}

// settle tells the ledger how the leg ended, the first time that it is called.
func (l *leg) settle(with review.Settlement, effect *bool) {
	if l.over {
		return
	}
	if l.chunk == "" {
		defer l.releaseEffect()
	}
	if l.over, l.effect, l.committed = true, effect, effect; !l.claimed {
		return
	}
	with.Receipt, with.Committed = l.exchange.Record.ID, max(with.Committed, l.op.Committed)
	l.learn(l.scope, l.op.ID, with)
	l.op.State, l.op.Committed, l.op.Resume, l.op.TaskID = with.State, with.Committed, with.Resume, with.TaskID
	attempt := &l.op.Attempts[len(l.op.Attempts)-1]
	attempt.State, attempt.Reason = with.State, with.Reason
}

// learn records an outcome. If the store fails it keeps the outcome for later,
// and the caller still gets the server's answer.
func (p *Plugin) learn(scope review.Scope, id string, with review.Settlement) {
	if err := p.review.Settle(context.Background(), scope, id, with); err != nil {
		p.logger.Warn().Err(err).Str("operation", id).Msg("an outcome is not in the ledger yet")
	}
}

// takeBack leaves the operation as it was, because the server did not act.
func (l *leg) takeBack(reason receipts.Reason) {
	back := review.Settlement{State: review.NotSent, Reason: reason}
	if l.before.State == review.Open && l.before.Resume != awaitsRedirect {
		back.State, back.Resume, back.TaskID = review.Open, l.before.Resume, l.before.TaskID
	}
	l.settle(back, new(false))
}

// giveUp records that the server may have acted.
func (l *leg) giveUp(reason receipts.Reason) {
	l.settle(review.Settlement{State: review.Unknown, Reason: reason}, nil)
}

// succeeded is true for a result that says the effect is done. An error may
// follow part of one, and a server with a worker has only queued it.
func (c *call) succeeded(result mcp.Result) *bool {
	if result.Kind != mcp.Final || result.IsError || c.x.Policy.Leases.Covers(c.scope.Server) {
		return nil
	}
	return new(true)
}

// sendWhole sends a call that is not split, and passes the server's reply on.
func (c *call) sendWhole(ctx context.Context, next chain.Next) (*http.Response, error) {
	x := c.x
	leave, err := c.queues.enter(ctx, x.Binding)
	if err != nil {
		return nil, err
	}
	l := &leg{call: c, exchange: x}
	if c.rules.Batch != nil {
		l.size = c.count
	}
	// This runs before close, which reads the outcome.
	x.Done = slices.Insert(x.Done, 0, func(*denial.Error) {
		leave()
		l.giveUp(reasonNoResult)
	})
	x.RPC.OnResult = append(x.RPC.OnResult, func(result mcp.Result) error {
		l.settle(l.outcome(result), c.succeeded(result))
		return nil
	})
	if p, scope, id, receipt := c.Plugin, c.scope, c.op.ID, x.Record.ID; id != "" {
		x.RPC.OnLateResult = func(result mcp.Result) {
			if result.Kind == mcp.Final || result.Kind == mcp.RPCError {
				p.learn(scope, id, review.Settlement{State: review.Completed, Result: result.Value, Receipt: receipt})
			}
		}
	}
	if c.op.ID != "" {
		c.describe(nil, nil) // after a crash, the intent names the operation that is in doubt
	}
	return l.send(ctx, next)
}

func (l *leg) outcome(result mcp.Result) review.Settlement {
	switch result.Kind {
	case mcp.InputRequired:
		return review.Settlement{State: review.Open, Resume: awaitsInput, TaskID: l.inputHandle(result.Members.Get("requestState"))}
	case mcp.TaskHandle:
		return review.Settlement{State: review.Task, TaskID: taskHandle(result.TaskID), Result: result.Value}
	}
	done := review.Settlement{State: review.Completed}
	if !result.IsError && result.Kind == mcp.Final {
		done.Committed = l.size
	}
	// With neither an id nor an approval, no later call can ask for the result.
	if l.named || l.approval.ID != "" {
		done.Result = result.Value
	}
	return done
}
