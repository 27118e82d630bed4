package review

import (
	"cmp"
	"maps"
	"slices"

	"github.com/waybill-proxy/waybill/receipts"
)

// A Sequel is what records tell of the time after a backup. The zero Sequel tells nothing.
type Sequel struct {
	// steps are under the id of their receipt or their decision.
	steps map[receipts.ID]step
	// withdrawn holds the manifests that were revoked or renewed.
	withdrawn map[string]bool
}

// A step is an attempt at an operation or, if it has a verdict, what a person found out about it.
type step struct {
	index int64
	// op is as much of the operation as the record shows.
	op      Operation
	attempt Attempt
	verdict receipts.Verdict
}

// A history is the steps of one operation, in the log's order.
type history []step

// Add takes note of a record. Records may repeat, and come in any order.
func (q *Sequel) Add(r *receipts.Record) {
	if q.steps == nil {
		q.steps, q.withdrawn = map[receipts.ID]step{}, map[string]bool{}
	}
	switch identity := r.OperationIdentity; {
	case r.Kind == receipts.KindReviewDecision && r.Review != nil && Kind(r.Review.Kind) != KindCall:
		switch r.Review.Verdict {
		case receipts.VerdictRevoked:
			q.withdrawn[r.Review.ManifestID] = true
		case receipts.VerdictApproved:
			q.withdrawn[r.Review.OldManifestID] = true
		}
	case r.Kind == receipts.KindOperationDecision && r.Review != nil:
		if verdict := r.Review.Verdict; verdict == receipts.VerdictExecuted || verdict == receipts.VerdictNotExecuted {
			s := stepIn(r, r.Review.OperationID)
			s.verdict, s.op.Resolution = verdict, &Act{Reviewer: r.Reviewer, Reason: r.ReviewReason, At: r.Time}
			s.progress(r.Review.Batch, false)
			q.steps[r.ID] = s
		}
	case identity == nil || identity.OperationID == "":
	case r.Kind == receipts.KindReceipt:
		q.steps[r.ID] = attemptIn(r, r.ID)
	case r.Kind == receipts.KindIntent && q.steps[r.ReceiptID].op.ID == "":
		q.steps[r.ReceiptID] = attemptIn(r, r.ReceiptID)
	}
}

func stepIn(r *receipts.Record, operation string) step {
	s := step{index: r.Index, op: Operation{ID: operation, Scope: Scope{r.Tenant, r.Principal, r.Server}, Tool: r.Tool}}
	s.op.Caller.RunID, s.op.Caller.TaskID = r.RunID, r.TaskID
	return s
}

// progress notes how far a batch had come, or one chunk of it. b may be nil.
func (s *step) progress(b *receipts.BatchProgress, chunk bool) {
	if b == nil {
		return
	}
	if s.op.Committed, s.op.InFlight, s.op.Records = b.Offset+b.Committed, b.Unknown, b.Total; !chunk {
		s.op.Records = b.Committed + b.Unknown + b.Remaining
	}
}

func attemptIn(r *receipts.Record, receipt receipts.ID) step {
	identity, check := r.OperationIdentity, cmp.Or(r.ExecutionAuthority, new(receipts.ExecutionAuthority))
	s, chunk := stepIn(r, cmp.Or(identity.ParentOperationID, identity.OperationID)), identity.ParentOperationID != ""
	s.op.EffectHash = identity.IntendedEffectHash
	s.op.Anonymous = s.op.ID == "op-"+check.ApprovalID || s.op.ID == "op-"+string(receipt)
	s.progress(check.Batch, chunk)
	s.attempt = Attempt{Receipt: receipt, Time: r.Time, ApprovalID: check.ApprovalID, State: Unknown, Reason: reasonRestored}
	switch committed := check.EffectCommitted; {
	case r.Kind == receipts.KindIntent:
	case identity.DuplicateStatus != receipts.FirstExecution && identity.DuplicateStatus != receipts.Continuation:
		s.attempt.State = NotSent
	case r.Outcome == receipts.Completed && committed != nil && *committed && !chunk && s.op.Committed == s.op.Records:
		s.attempt.State = Completed
	case s.op.Committed+s.op.InFlight > 0:
	case r.Outcome == receipts.Blocked && (r.BodySent == nil || !*r.BodySent), committed != nil && !*committed:
		s.attempt.State = NotSent
	}
	return s
}

// histories returns one for each operation, without the attempts that sent nothing.
func (q *Sequel) histories() []history {
	named := map[string]history{}
	for _, s := range slices.SortedFunc(maps.Values(q.steps), func(a, b step) int { return cmp.Compare(a.index, b.index) }) {
		if name := s.op.operationName(s.op.ID); s.attempt.State != NotSent {
			named[name] = append(named[name], s)
		}
	}
	return slices.Collect(maps.Values(named))
}
