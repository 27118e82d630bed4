package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/advice"
	"github.com/waybill-proxy/waybill/proxy/chain/arguments"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/review"
)

// withReviews adapts the work of an endpoint that needs only the review store, and no manifest from memory.
func withReviews[Request, Result any](work func(context.Context, *review.Service, Request) (Result, error)) func(context.Context, *node.Node, Request) (Result, error) {
	return func(ctx context.Context, n *node.Node, req Request) (result Result, err error) {
		reviews, err := n.ReviewWithoutManifests(ctx)
		if err != nil {
			return result, err
		}
		return work(ctx, reviews, req)
	}
}

// listed adapts work that returns a whole list.
func listed[Request, Item any](work func(context.Context, *review.Service, Request) ([]Item, error)) func(context.Context, *node.Node, Request, func(Item) error) error {
	return func(ctx context.Context, n *node.Node, req Request, send func(Item) error) error {
		items, err := withReviews(work)(ctx, n, req)
		for i := 0; err == nil && i < len(items); i++ {
			err = send(items[i])
		}
		return err
	}
}

func act(ctx context.Context, reason string) review.Act {
	return review.Act{Reviewer: Actor(ctx), Reason: reason}
}

// ListReviews lists reviews, oldest first, without calls' arguments.
var ListReviews = DefineList("review/list", listed(func(ctx context.Context, s *review.Service, f review.Filter) ([]review.Review, error) {
	return s.Reviews(ctx, f)
}))

// A ReviewDetail is a review with all that its reviewer should see.
type ReviewDetail struct {
	review.Review `json:",embed"`
	// OldManifest is what a renewal would replace.
	OldManifest *review.ManifestState `json:"old_manifest,omitzero"`
	// Edit is the change of the policy in force that a binding review asks for.
	// If there is none, NoEdit says why.
	Edit   *advice.Edit `json:"policy_edit,omitzero"`
	NoEdit string       `json:"no_policy_edit,omitzero"`
}

// ShowReview takes a review's id.
var ShowReview = Define("review/show", func(ctx context.Context, n *node.Node, id string) (d ReviewDetail, err error) {
	reviews, err := n.ReviewWithoutManifests(ctx)
	if err != nil {
		return d, err
	}
	if d.Review, err = reviews.Review(ctx, id); err != nil {
		return d, hintList(err)
	}
	if d.Kind == review.KindRenewal {
		if old, ok, err := reviews.FindManifest(ctx, d.Contract.OldManifestID); err != nil {
			return d, err
		} else if ok {
			d.OldManifest = &old
		}
	}
	if d.Binding != nil && d.Status == review.Pending {
		p, err := n.Policy()
		if err == nil {
			d.Edit, err = advice.Propose(p, d.Binding.Denial(), advice.Choices{Now: n.Now()})
		}
		if err != nil {
			d.NoEdit = err.Error()
		}
	}
	return d, nil
})

func hintList(err error) error {
	if errors.Is(err, review.ErrNotFound) {
		return problem.Hint(err, "`waybill review list --all` shows the ids")
	}
	return err
}

// An Approval approves reviews by id, so that it covers only what was shown.
type Approval struct {
	IDs    []string `json:"ids"`
	Reason string   `json:"reason,omitzero"`
	// Seconds is how long it lasts. Zero is the default for each kind of review.
	Seconds     float64                   `json:"seconds,omitzero"`
	ThisRun     bool                      `json:"this_run,omitzero"`
	EffectClass review.EffectClass        `json:"effect_class,omitzero"`
	Allowed     map[string]jsontext.Value `json:"allowed,omitempty"`
	Forbidden   []string                  `json:"forbidden,omitempty"`
}

// ApproveReviews approves all of the reviews or none, and lists them as they now are.
var ApproveReviews = DefineList("review/approve", listed(func(ctx context.Context, s *review.Service, a Approval) ([]review.Review, error) {
	terms := review.Terms{
		Lifetime: time.Duration(a.Seconds * float64(time.Second)), ThisRun: a.ThisRun,
		Class: a.EffectClass, Allowed: a.Allowed, Forbidden: a.Forbidden,
	}
	if err := checkFields(ctx, s, a); err != nil {
		return nil, err
	}
	approved, err := s.Approve(ctx, act(ctx, a.Reason), terms, a.IDs...)
	return approved, hintList(err)
}))

// checkFields refuses a rule that would stop every call of one of the reviews' tools, or
// none of any. Whatever else is wrong with the reviews is for the approval to find.
func checkFields(ctx context.Context, s *review.Service, a Approval) error {
	const hint = "`waybill review show` prints the schema; join nested names with dots"
	fixed, idle := slices.Sorted(maps.Keys(a.Allowed)), a.Forbidden
	if i := slices.IndexFunc(fixed, func(field string) bool { return slices.Contains(a.Forbidden, field) }); i >= 0 {
		return problem.Usagef("the allowed argument %q cannot be forbidden too", fixed[i])
	}
	for i := 0; i < len(a.IDs) && len(fixed)+len(idle) > 0; i++ {
		r, err := s.Review(ctx, a.IDs[i])
		if err != nil || r.Contract == nil {
			return nil //nolint:nilerr // the approval meets it too
		}
		tool := r.Contract.Proposed.Method
		if absent := arguments.Absent(tool.Definition, fixed); len(absent) > 0 {
			return problem.Hint(problem.Usagef("the tool %q has no argument %q, so none of its calls could pass", tool.Name, absent[0]),
				hint+", and approve the tools that have it by their ids")
		}
		idle = arguments.Absent(tool.Definition, idle)
	}
	if len(a.IDs) > 0 && len(idle) > 0 {
		return problem.Hint(problem.Usagef("the reviewed schema has no argument %q, so a rule for it would do nothing", idle[0]), hint)
	}
	return nil
}

// A Rejection refuses a review. Alternative may name a safer tool.
type Rejection struct {
	ID          string `json:"id"`
	Reason      string `json:"reason,omitzero"`
	Alternative string `json:"alternative,omitzero"`
}

// RejectReview returns the review as it now is.
var RejectReview = Define("review/reject", withReviews(func(ctx context.Context, s *review.Service, r Rejection) (review.Review, error) {
	rejected, err := s.Reject(ctx, act(ctx, r.Reason), r.ID, r.Alternative)
	return rejected, hintList(err)
}))

// A Revocation names a manifest, or a review that was decided.
type Revocation struct {
	ID     string `json:"id"`
	Reason string `json:"reason,omitzero"`
}

// Revoke returns once nothing more can be sent under what it revoked.
var Revoke = Define("review/revoke", withReviews(func(ctx context.Context, s *review.Service, r Revocation) (None, error) {
	return None{}, hintList(s.Revoke(ctx, act(ctx, r.Reason), r.ID))
}))

// An OperationFilter selects operations. An empty field selects any.
type OperationFilter struct {
	ID           string `json:"id,omitzero"`
	review.Scope `json:",embed"`
	RunID        string       `json:"run_id,omitzero"`
	State        review.State `json:"state,omitzero"`
}

func (f OperationFilter) selects(op *review.Operation) bool {
	is := func(wanted, actual string) bool { return wanted == "" || wanted == actual }
	return is(f.ID, op.ID) && is(f.Server, op.Server) && is(f.Principal, op.Principal) && is(f.Tenant, op.Tenant) &&
		is(f.RunID, op.Caller.RunID) && is(string(f.State), string(op.State))
}

// ListOperations lists the ledger in the order of last change, without results.
var ListOperations = DefineList("operations/list", listed(func(ctx context.Context, s *review.Service, f OperationFilter) ([]review.Operation, error) {
	return s.Operations(ctx, f.selects)
}))

// oneOperation finds an operation by its id and as much of its scope as was given.
func oneOperation(ctx context.Context, s *review.Service, f OperationFilter) (review.Operation, error) {
	if op, ok, err := s.Operation(ctx, f.Scope, f.ID); err != nil || ok {
		return op, err
	}
	found, err := s.OperationsWithID(ctx, f.ID)
	found = slices.DeleteFunc(found, func(op review.Operation) bool { return !f.selects(&op) })
	switch {
	case err != nil:
		return review.Operation{}, err
	case len(found) == 0 || f.ID == "":
		return review.Operation{}, problem.Hint(fmt.Errorf("operation %q: %w", f.ID, review.ErrNotFound),
			"`waybill operations list` shows the ids; a retired operation needs --server, --principal and any --tenant")
	case len(found) > 1:
		return review.Operation{}, problem.Hint(fmt.Errorf("%d operations have the id %q", len(found), f.ID),
			"choose one with --server, --principal or --tenant")
	}
	op, _, err := s.Operation(ctx, found[0].Scope, f.ID)
	return op, err
}

// ShowOperation returns one operation, with its first outcome.
var ShowOperation = Define("operations/show", withReviews(oneOperation))

// A Resolution is what a person found out about an operation.
type Resolution struct {
	Operation OperationFilter `json:"operation"`
	Executed  bool            `json:"executed"`
	Reason    string          `json:"reason,omitzero"`
}

// ResolveOperation returns the operation as it now is.
var ResolveOperation = Define("operations/resolve", withReviews(func(ctx context.Context, s *review.Service, r Resolution) (review.Operation, error) {
	op, err := oneOperation(ctx, s, r.Operation)
	if err != nil {
		return op, err
	}
	return s.Resolve(ctx, act(ctx, r.Reason), op.Scope, op.ID, r.Executed)
}))
