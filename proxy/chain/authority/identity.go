package authority

import (
	"context"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

// The two ways in which a caller names an operation.
const (
	metaOperationID = "waybill/operation_id"
	idempotencyKey  = "Idempotency-Key"
)

const maxOperationID = 256

// What an open operation waits for, as its Resume. A batch has its progress instead.
const (
	awaitsInput    = "input"
	awaitsRedirect = "redirect"
)

// callersID returns the id that the caller gave its operation, or "".
func callersID(x *chain.Exchange) (string, error) {
	var ids []string
	for _, key := range x.Request.Header[idempotencyKey] {
		// The header's specification quotes the key, and most clients do not.
		if unquoted, ok := mcp.Text(jsontext.Value(key)); ok && jsontext.Value(key).IsValid() {
			key = unquoted
		}
		ids = append(ids, key)
	}
	if value := x.Call.Meta.Get(metaOperationID); value != nil {
		id, _ := mcp.Text(value)
		ids = append(ids, id)
	}
	switch ids = slices.Compact(ids); {
	case len(ids) == 0:
		return "", nil
	case len(ids) > 1:
		return "", denial.InvalidOperationID.Hintf("the call names more than one operation; _meta[%q] and %s must agree", metaOperationID, idempotencyKey)
	case ids[0] == "" || len(ids[0]) > maxOperationID || strings.ContainsFunc(ids[0], unprintable):
		return "", denial.InvalidOperationID.Hintf("an operation id is a string of printable characters, of 1 to %d bytes", maxOperationID)
	}
	return ids[0], nil
}

func unprintable(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }

// identify finds the operation that the call starts or continues, and refuses a duplicate.
func (c *call) identify(ctx context.Context) error {
	if err := c.measure(); err != nil {
		return err
	}
	id, err := callersID(c.x)
	if err != nil {
		return err
	}
	c.named, c.status = id != "", receipts.FirstExecution
	c.op = review.Operation{Scope: c.scope, ID: id, Anonymous: !c.named}
	if !c.named && !c.needsApproval() && c.x.Call.Grant.ReadOnly && !c.chunked() {
		return nil
	}

	prior, found, err := c.find(ctx)
	switch {
	case err != nil:
		return err
	case found && (prior.EffectHash != c.effectHash || !c.mayResume(&prior)):
		return c.duplicate(ctx, prior)
	case found && prior.Resume == awaitsInput && !c.answers(&prior):
		if c.named {
			c.op, c.status, c.committed = prior, receipts.DuplicateInFlight, nil
			return denial.InvalidContinuation.Hintf("operation %q waits for the input that the server asked for; continue it with the server's requestState, or start another under a new id", id)
		}
	case found && prior.Committed > 0 && (c.rules.Batch == nil || prior.Records != c.count):
		c.op, c.status = prior, receipts.Continuation
		return denial.PolicyChanged.Hintf("operation %q has committed part of its records, and the policy no longer splits this tool in that way; restore its batch rule, or send the other records in a new call", prior.ID)
	case found:
		if c.op = prior; prior.State != review.NotSent {
			c.status = receipts.Continuation
		}
	}
	// A reviewer sees neither a requestState nor the answers, so they cannot start an operation.
	if c.x.Call.Continues() && c.op.Resume != awaitsInput && (c.needsApproval() || c.chunked()) {
		return denial.InvalidContinuation.Hintf("no operation waits for this requestState; make the call again without it")
	}
	if c.op.ID == "" && !c.needsApproval() {
		c.op.ID = ownID(string(c.x.Record.ID))
	}
	return nil
}

// ownID names an operation after the approval or the request that identifies it.
func ownID(source string) string { return "op-" + source }

func (c *call) find(ctx context.Context) (review.Operation, bool, error) {
	if c.named {
		return c.review.Operation(ctx, c.scope, c.op.ID)
	}
	if c.x.Call.Continues() {
		if op, found, err := c.review.OperationByTask(ctx, c.scope, c.inputHandle(c.x.Call.RequestState)); found || err != nil {
			return op, found, err
		}
	}
	return c.review.Unfinished(ctx, c.scope, c.effectHash)
}

// inputHandle finds an operation again when the client comes back with answers.
func (c *call) inputHandle(requestState jsontext.Value) string {
	state, _ := mcp.Text(requestState)
	return "input:" + receipts.Digest([]byte(c.effectHash+state))
}

func (c *call) answers(op *review.Operation) bool {
	return c.x.Call.Continues() && op.TaskID == c.inputHandle(c.x.Call.RequestState)
}

func (c *call) mayResume(op *review.Operation) bool {
	_, taken := c.batches.Load(operationKey{op.Scope, op.ID})
	return !taken && (op.State == review.NotSent || op.State == review.Open || op.State == review.Stopped)
}

// firstOutcome is what a later caller learns of an operation.
type firstOutcome struct {
	OperationID string         `json:"operation_id"`
	State       review.State   `json:"state"`
	ReceiptID   receipts.ID    `json:"receipt_id,omitzero"`
	Result      jsontext.Value `json:"result,omitzero"`
	// WorkerRefusal says that the effect was stopped after the server had answered.
	WorkerRefusal receipts.Reason `json:"worker_refusal,omitzero"`
}

func withOutcome(refusal *denial.Error, op *review.Operation) *denial.Error {
	first := firstOutcome{OperationID: op.ID, State: op.State, Result: op.Result, WorkerRefusal: op.WorkerRefusal}
	if len(op.Attempts) > 0 {
		first.ReceiptID = op.Attempts[len(op.Attempts)-1].Receipt
	}
	return denial.With(refusal, struct {
		First firstOutcome `json:"first_outcome"`
	}{first})
}

// duplicate refuses a call that op stands in the way of, and tells what became of op.
func (c *call) duplicate(ctx context.Context, op review.Operation) error {
	if op.EffectHash != c.effectHash {
		return c.effectChanged(ctx, &op)
	}
	if c.named || c.needsApproval() {
		op = c.awaitOutcome(ctx, op)
	}
	c.op, c.status, c.committed = op, receipts.DuplicateInFlight, nil
	refusal := denial.OperationInFlight.Hintf("another request has taken up this operation, so this one was not sent; ask again later")
	switch {
	case op.State == review.Completed && op.WorkerRefusal != "":
		c.status = receipts.DuplicateCompleted
		refusal = denial.OperationDuplicate.Hintf("the server accepted this operation, but its worker was then told not to commit; the operation is over, and another try needs a new id")
	case op.State == review.Completed || op.Retired:
		c.status = receipts.DuplicateCompleted
		refusal = denial.OperationDuplicate.Hintf("this operation has already run, and was not sent again; first_outcome tells what came of it")
	case op.State == review.Unknown:
		c.status = receipts.DuplicateUnknown
		refusal = denial.OperationUnknown.Hintf("this operation's outcome is unknown: the call may have run, so it was not sent again. A person must find out, and record it with `waybill operations resolve`")
	}
	return withOutcome(refusal, &op)
}

// awaitOutcome follows a running operation for as long as a call may be held.
func (c *call) awaitOutcome(ctx context.Context, op review.Operation) review.Operation {
	ctx, cancel := context.WithTimeout(ctx, c.x.Policy.Review.Hold)
	defer cancel()
	for pause := 5 * time.Millisecond; op.State != review.Completed; pause = min(2*pause, 250*time.Millisecond) {
		// This is asked first, since a batch lets go only once the ledger has its outcome.
		_, here := c.batches.Load(operationKey{op.Scope, op.ID})
		now, found, err := c.review.Operation(ctx, op.Scope, op.ID)
		if found && err == nil {
			op = now
		}
		betweenChunks := now.State == review.Open && now.Resume == ""
		if err == nil && !here && !betweenChunks && now.State != review.Sending {
			break
		}
		select {
		case <-ctx.Done():
			return op
		case <-time.After(pause):
		}
	}
	return op
}

// effectChanged refuses an id that stands for another effect. The new effect
// gets a review of its own, which a call under another id can take up.
func (c *call) effectChanged(ctx context.Context, old *review.Operation) error {
	c.status = receipts.EffectChanged
	c.op = review.Operation{Scope: c.scope, ID: old.ID}
	refusal := denial.OperationEffectChanged.Hintf("this operation id stands for another effect, so the call was not sent; a changed call needs a new id")
	earlier, err := c.reviews(ctx)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(earlier, c.takesUp); i >= 0 {
		refusal.ReviewID = earlier[i].ID
		return refusal
	}
	question := c.question(refusal, earlier)
	question.OperationID, question.PreviousOperation, question.Attempts = "", old.ID, old.Attempts
	if old.ApprovalID != "" {
		question.Earlier = append(question.Earlier, old.ApprovalID)
	}
	return c.open(ctx, refusal, question)
}
