package authority

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/chain/arguments"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

// key digests all that an approval binds. One for the rest of a batch binds its progress too.
func (c *call) key(committed int) string {
	operation := ""
	if committed > 0 {
		operation = c.op.ID
	}
	return receipts.Digest(fmt.Appendf(nil, "%q %q %q %d %q %d",
		c.x.Call.Canonical.Digest, c.x.Call.Grant.ManifestID, c.x.Policy.Version, c.x.Binding.Version, operation, committed))
}

// reviews returns those of calls with this input or this canonical request, newest first.
func (c *call) reviews(ctx context.Context) ([]review.Review, error) {
	canonical := c.x.Call.Canonical
	return c.review.CallReviews(ctx, c.scope, c.x.Call.Name, canonical.InputDigest, canonical.Digest)
}

// takesUp reports whether the call may be sent under r: an unused approval of
// it, or the one under which its operation began.
func (c *call) takesUp(r review.Review) bool {
	if r.Status == review.Spent {
		return c.op.State != "" && c.status != receipts.EffectChanged && r.SpentBy == c.op.ID &&
			r.Call.Key == c.key(r.Call.Committed) && c.review.Now().Before(r.ValidUntil)
	}
	return r.Status == review.Approved && r.Call.Key == c.key(c.op.Committed)
}

func (c *call) joins(r review.Review) bool {
	return r.Status == review.Pending && r.Call.Key == c.key(c.op.Committed)
}

func (c *call) use(r review.Review) {
	if c.approval = approvalOf(&r); c.op.ID == "" {
		c.op.ID = ownID(r.ID)
	}
	arguments.RecordApproved(c.x.Record, r.Call.Boundary, true)
}

// authorize finds the call's approval, or asks for one and waits a while.
func (c *call) authorize(ctx context.Context) error {
	for hold := c.x.Policy.Review.Hold; ; hold = 0 {
		earlier, err := c.reviews(ctx)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(earlier, c.takesUp); i >= 0 {
			c.use(earlier[i])
			return nil
		}
		refusal, news, err := c.whyNot(ctx, earlier)
		if err != nil {
			return err
		}
		// That an approval is lost is said at once. The next try waits like any other.
		if err := c.ask(ctx, refusal, earlier); hold == 0 || refusal.ReviewID == "" || news && !slices.ContainsFunc(earlier, c.joins) {
			return err
		}

		held, cancel := context.WithTimeout(ctx, hold)
		decided, err := c.review.Wait(held, refusal.ReviewID)
		cancel()
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			return refusal
		case err != nil:
			return err
		case decided.Status == review.Rejected:
			rejected := denial.ApprovalRejected.Hintf("a reviewer rejected this call: %s", decided.Decision.Reason)
			rejected.ReviewID = decided.ID
			return rejected
		}
		approved := c.x.Call.Canonical
		if approved.Rebuild != nil {
			if err := approved.Rebuild(ctx); err != nil {
				return err
			}
		}
		// If a twin of this call has spent the approval, the claim finds that out.
		if c.x.Call.Canonical.Digest == approved.Digest && (decided.Status == review.Approved || decided.Status == review.Spent) {
			c.use(decided)
			return nil
		}
		if err := c.identify(ctx); err != nil {
			return err
		}
	}
}

// whyNot says why no approval covers the call, from the last one that concerned
// it. news is true if the caller had an approval and has lost it.
func (c *call) whyNot(ctx context.Context, earlier []review.Review) (refusal *denial.Error, news bool, err error) {
	canonical := c.x.Call.Canonical
	for _, last := range earlier {
		same := last.Call.Key == c.key(last.Call.Committed)
		if last.Decision == nil || !same && last.Call.InputDigest != canonical.InputDigest {
			continue
		}
		switch {
		case !same && last.Call.Committed != c.op.Committed && last.Status == review.Approved:
			continue // it is for the rest of another operation
		case !same && (last.Status == review.Approved || last.Status == review.Void):
			c.approval = approvalOf(&last)
			refusal = c.mismatch(&last)
			return refusal, true, c.review.Void(ctx, last.ID, refusal.Reason)
		case !same:
		case last.Status == review.Rejected:
			return denial.ApprovalRejected.Hintf("a reviewer rejected this call: %s", last.Decision.Reason), true, nil
		case last.Status == review.Revoked:
			c.approval = approvalOf(&last)
			return denial.ApprovalRevoked.Hintf("approval %s was revoked", last.ID), true, nil
		case last.Status == review.Expired, last.Status == review.Spent && last.SpentBy == c.op.ID && c.op.State != "":
			c.approval = approvalOf(&last)
			return denial.ApprovalExpired.Hintf("approval %s has expired", last.ID), true, nil
		case last.Status == review.Spent:
			refusal, err = c.spent(ctx, &last)
			return refusal, false, err
		}
		break
	}
	if len(canonical.Defaulted) > 0 {
		field := canonical.Defaulted[0]
		return c.withBoundary(denial.BoundaryDefaulted.Hintf("the call leaves the boundary argument %q to a default, so it needs an approval of its own unless it gives the value", field), field, nil), false, nil
	}
	return denial.ApprovalRequired.Hintf("each call of this tool needs an approval"), false, nil
}

// spent tells a retry of the operation that used an approval from a new call that needs another.
func (c *call) spent(ctx context.Context, used *review.Review) (*denial.Error, error) {
	op, found, err := c.review.Operation(ctx, c.scope, used.SpentBy)
	refusal := denial.ApprovalSpent.Hintf("approval %s was for one use, and this call has been made under it", used.ID)
	switch {
	case err != nil || !found:
		return refusal, err
	case c.named && op.ID == c.op.ID, !c.named && op.State != review.Completed && !c.mayResume(&op):
		return nil, c.duplicate(ctx, op)
	}
	return withOutcome(refusal, &op), nil
}

// mismatch words how an approved input now comes to another request.
func (c *call) mismatch(approved *review.Review) *denial.Error {
	was, is := approved.Call, c.x.Call.Canonical
	for _, field := range slices.Sorted(maps.Keys(was.Boundary)) {
		if now, still := is.Boundary[field]; still && !mcp.Equal(was.Boundary[field], now) {
			arguments.RecordApproved(c.x.Record, was.Boundary, false)
			refusal := denial.BoundaryValueDiffer.Hintf("this input was approved, but its boundary argument %q now comes to another value, so approval %s is void", field, approved.ID)
			return c.withBoundary(refusal, field, was.Boundary[field])
		}
	}
	arguments.RecordApproved(c.x.Record, was.Boundary, true)
	if was.CanonicalDigest == is.Digest {
		return denial.PolicyChanged.Hintf("the policy version, the binding version or the manifest has changed since this call was approved, so approval %s is void", approved.ID)
	}
	return denial.With(denial.DigestDiffers.Hintf("this input was approved, but the adapter, the contract or a resource has changed since, so approval %s is void", approved.ID),
		struct {
			Approved   string `json:"approved_digest"`
			Canonical  string `json:"canonical_digest"`
			Dispatched bool   `json:"dispatched"`
		}{Approved: was.CanonicalDigest, Canonical: is.Digest})
}

// withBoundary adds how a boundary field came by its value.
func (c *call) withBoundary(refusal *denial.Error, field string, approved jsontext.Value) *denial.Error {
	input, source := arguments.Origin(c.x.Call.Canonical, field)
	return denial.With(refusal, struct {
		Error      string         `json:"error"`
		Field      string         `json:"field"`
		Input      jsontext.Value `json:"input"`
		Normalized jsontext.Value `json:"normalized"`
		Approved   jsontext.Value `json:"approved,omitzero"`
		Source     string         `json:"source"`
		Dispatched bool           `json:"dispatched"`
	}{"argument_normalization_changed_boundary", field, input, c.x.Call.Canonical.Boundary[field], approved, source, false})
}

// ask opens or joins the review of this call, and returns refusal with its id.
func (c *call) ask(ctx context.Context, refusal *denial.Error, earlier []review.Review) error {
	refusal.Hint += ". Once a reviewer approves it, make the same call again"
	if i := slices.IndexFunc(earlier, c.joins); i >= 0 {
		return refer(refusal, earlier[i].ID)
	}
	return c.open(ctx, refusal, c.question(refusal, earlier))
}

func (p *Plugin) open(ctx context.Context, refusal *denial.Error, question review.Call) error {
	opened, err := p.review.OpenCall(ctx, question)
	if err != nil {
		return err
	}
	return refer(refusal, opened.ID)
}

func refer(refusal *denial.Error, id string) error {
	refusal.ReviewID = id
	refusal.Hint += fmt.Sprintf(". A person can start with `waybill review show %s`", id)
	return refusal
}

// question is what the reviewer is asked.
func (c *call) question(why *denial.Error, earlier []review.Review) review.Call {
	x, canonical := c.x, c.x.Call.Canonical
	resources, mutation := canonical.Resources, canonical.Arguments
	if batch := c.rules.Batch; batch != nil {
		members, _ := mcp.ParseObject(mutation) // measure has read it
		resources, mutation = resources.With(batch.Argument, members.Get(batch.Argument)), members.With(batch.Argument, nil).JSON()
	}
	q := review.Call{
		Scope: c.scope, Tool: x.Call.Name, RunID: x.Caller.RunID, TaskID: x.Caller.TaskID, Key: c.key(c.op.Committed),
		InputDigest: canonical.InputDigest, CanonicalDigest: canonical.Digest, Canonical: canonical.Request(),
		Transformations: canonical.Steps, Boundary: canonical.Boundary,
		Effect: receipts.ApprovedEffect{
			Tool: x.Call.Name, Tenant: c.scope.Tenant, ResourceSetHash: receipts.Digest(resources.JSON()), MutationHash: receipts.Digest(mutation),
			MaximumRecords: c.count - c.op.Committed, PolicyVersion: x.Policy.Version,
		},
		EffectHash: c.effectHash, BindingVersion: x.Binding.Version, ManifestID: x.Call.Grant.ManifestID,
		SchemaDigest: x.Call.Tool.SchemaDigest, AdapterVersion: c.rules.AdapterVersion,
		Committed: c.op.Committed, Why: why.Reason, Attempts: c.op.Attempts,
	}
	if c.named || c.op.Committed > 0 {
		q.OperationID = c.op.ID
	}
	if c.rules.Batch != nil {
		q.Records = c.count
	}
	for _, r := range earlier {
		if r.Status != review.Pending {
			q.Earlier = append(q.Earlier, r.ID)
		}
	}
	return q
}
