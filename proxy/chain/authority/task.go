package authority

import (
	"context"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

const reasonTaskCancelled receipts.Reason = "task_cancelled"

func taskHandle(id string) string { return "task:" + receipts.Digest([]byte(id)) }

// followTask learns an operation's outcome from its caller's polling, and lets
// input reach a running task only while the operation's authority holds.
func (p *Plugin) followTask(ctx context.Context, x *chain.Exchange) error {
	method := x.RPC.Message.Method
	if method != mcp.TasksGet && method != mcp.TasksResult && method != mcp.TasksUpdate {
		return nil
	}
	handle := taskHandle(x.RPC.Message.Subject())
	op, found, err := p.review.OperationByTask(ctx, scopeOf(x), handle)
	if err != nil || !found {
		return err
	}
	x.Record.Tool = op.Tool
	x.Record.OperationIdentity = &receipts.OperationIdentity{OperationID: op.ID, IntendedEffectHash: op.EffectHash, DuplicateStatus: receipts.Continuation}

	if method == mcp.TasksUpdate {
		var lease *review.Lease
		x.Recheck = append(x.Recheck, func(ctx context.Context, _ *policy.Caller, current *policy.Policy) (err error) {
			if lease.Release(); current.Version != op.PolicyVersion {
				return denial.PolicyChanged.Hintf("the policy version has changed since this task began, so it gets no more input")
			}
			lease, err = p.review.Lease(ctx, review.Authority{ManifestID: op.ManifestID, ApprovalID: op.ApprovalID})
			return err
		})
		x.Sent = append(x.Sent, func() { lease.Release() })
		x.Done = append(x.Done, func(*denial.Error) { lease.Release() })
		return nil
	}
	x.RPC.OnResult = append(x.RPC.OnResult, func(result mcp.Result) error {
		switch status := result.Members.Text("status"); {
		case result.Kind == mcp.RPCError || op.State == review.Completed:
		case method == mcp.TasksResult && result.Kind == mcp.Final, status == "completed", status == "failed":
			p.learn(op.Scope, op.ID, review.Settlement{State: review.Completed, TaskID: handle, Result: result.Value})
		case status == "cancelled": // which does not say how far the work had got
			p.learn(op.Scope, op.ID, review.Settlement{State: review.Unknown, TaskID: handle, Reason: reasonTaskCancelled})
		}
		return nil
	})
	return nil
}
