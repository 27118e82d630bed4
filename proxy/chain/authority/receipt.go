package authority

import (
	"maps"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/chain/arguments"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

// maxListedRecords is the most bytes of committed records that a denial lists.
const maxListedRecords = 64 << 10

// judge completes e for a check that ended with refusal, which is nil if it
// passed. left says that the request was past the check when it was stopped.
func judge(e *receipts.ExecutionAuthority, refusal *denial.Error, left bool) *receipts.ExecutionAuthority {
	if e.Outcome = receipts.AuthorityAllowed; refusal == nil {
		return e
	}
	failed := refusal.Decision == receipts.DispatchAllowed
	if e.Reason = refusal.Reason; !left && !failed {
		e.Outcome = receipts.AuthorityBlocked
	}
	e.RetryAllowed = !left && (failed || refusal.Cause == denial.QueueTimeout || refusal.Cause == denial.ClientLeft)
	switch refusal.Decision {
	case denial.FreshApprovalRequired, denial.NewApprovalRequired, denial.BoundaryMismatch, denial.DigestMismatch, denial.DenyContractDrift:
		e.ReapprovalRequired = true
	default:
		e.ReapprovalRequired = refusal.Cause == denial.BindingChanged && e.ApprovalID != ""
	}
	return e
}

func (c *call) verdict(operationID string, committed *bool) *receipts.ExecutionAuthority {
	checked := c.checked
	if checked.at.IsZero() {
		checked = check{c.review.Now(), c.inForce().Version}
	}
	return &receipts.ExecutionAuthority{
		OperationID: operationID, EffectHash: c.effectHash, Principal: c.scope.Principal, Tenant: c.scope.Tenant,
		ApprovalID: c.approval.ID, ValidUntil: c.approval.ValidUntil, PolicyVersionChecked: checked.policyVersion,
		CheckedAt: checked.at, EffectCommitted: committed,
	}
}

// describe puts the operation and its authority in the call's record.
func (c *call) describe(refusal *denial.Error, committed *bool) {
	r := c.x.Record
	if c.op.ID != "" {
		r.OperationIdentity = &receipts.OperationIdentity{OperationID: c.op.ID, IntendedEffectHash: c.effectHash, DuplicateStatus: c.status}
	}
	r.ExecutionAuthority = judge(c.verdict(c.op.ID, committed), refusal, c.x.Written() || c.op.State == review.Unknown && c.sent)
}

// describeChunk does the same for a chunk, which is an operation in its own right to the server.
func (l *leg) describeChunk(offset int, refusal *denial.Error) {
	r, written := l.exchange.Record, l.exchange.Written()
	r.OperationIdentity = &receipts.OperationIdentity{
		OperationID: l.chunk, IntendedEffectHash: l.effectHash, DuplicateStatus: receipts.FirstExecution, ParentOperationID: l.op.ID,
	}
	effect, progress := l.effect, &receipts.BatchProgress{Offset: offset, Total: l.count}
	if refusal != nil && !written {
		effect = new(false)
	}
	switch {
	case l.op.Committed > offset:
		progress.Committed = l.size
	case effect == nil:
		progress.Unknown = l.size
	default:
		progress.Remaining = l.size
	}
	r.ExecutionAuthority = judge(l.verdict(l.chunk, effect), refusal, written)
	r.ExecutionAuthority.Batch = progress
}

// close writes the call's verdict in its receipt, and in the denial if there is one.
func (c *call) close(refusal *denial.Error) {
	if c.releaseEffect(); c.effectHash == "" {
		return
	}
	r, committed := c.x.Record, c.committed
	arguments.RecordDispatch(r, c.sent)
	if c.op.Committed > 0 && committed != nil {
		committed = new(true)
	}
	c.describe(refusal, committed)
	if c.chunked() {
		progress := &receipts.BatchProgress{Committed: c.op.Committed}
		if c.op.State == review.Unknown || c.op.State == review.Sending {
			progress.Unknown = c.op.InFlight
		}
		progress.Remaining = c.count - progress.Committed - progress.Unknown
		if r.ExecutionAuthority.Batch = progress; c.sent && c.op.State == review.Unknown {
			r.Outcome = receipts.Unknown
		}
	}
	if refusal == nil || c.op.ID == "" && c.approval.ID == "" {
		return
	}
	refusal.Fields = maps.Clone(refusal.Fields)
	tell(refusal, *r.ExecutionAuthority)
	if c.chunked() && c.op.Committed > 0 {
		if listed := mcp.Array(c.records[:min(c.op.Committed, c.count)]); len(listed) <= maxListedRecords {
			_ = denial.With(refusal, struct {
				Committed jsontext.Value `json:"committed"`
			}{listed})
		}
	}
}

// tell adds a verdict's fields to a denial, which has its own reason. That a
// failed call had been allowed would only mislead its reader.
func tell(refusal *denial.Error, verdict receipts.ExecutionAuthority) {
	verdict.Reason = ""
	if _ = denial.With(refusal, verdict); verdict.Outcome != receipts.AuthorityBlocked {
		delete(refusal.Fields, "outcome")
	}
}
