package review

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/review/store"
	"github.com/waybill-proxy/waybill/receipts"
)

const (
	// DefaultApprovalLifetime is how long a call approval lasts unless its reviewer says otherwise.
	DefaultApprovalLifetime = 10 * time.Minute
	// callLifetime is how long a call's review waits, and its arguments are kept.
	callLifetime = 24 * time.Hour
	// similarKept is how many finished reviews of one request CallReviews finds.
	similarKept = 8
)

// A Scope is the space within which operation ids are unique.
type Scope struct {
	Tenant    string `json:"tenant,omitzero"`
	Principal string `json:"principal"`
	Server    string `json:"server"`
}

func (s Scope) name(part string) string { return digest(s.Tenant, s.Principal, s.Server, part) }

// operationName keeps the id as it is, so that ids made in order share the store's pages.
func (s Scope) operationName(id string) string { return s.name("") + id }

// A Call asks for one tool call to be approved.
type Call struct {
	Scope  `json:",embed"`
	Tool   string `json:"tool"`
	RunID  string `json:"run_id,omitzero"`
	TaskID string `json:"task_id,omitzero"`
	// Key is a digest of all that the approval binds.
	Key             string `json:"key"`
	InputDigest     string `json:"input_digest"`
	CanonicalDigest string `json:"canonical_digest"`
	// Canonical and Transformations hold the arguments in full. Only
	// Service.Review returns them, and they expire.
	Canonical       jsontext.Value            `json:"canonical_request,omitzero"`
	Transformations []receipts.Transformation `json:"transformations,omitempty"`
	Boundary        map[string]jsontext.Value `json:"boundary,omitempty"`

	Effect         receipts.ApprovedEffect `json:"approved_effect"`
	EffectHash     string                  `json:"effect_hash"`
	BindingVersion int                     `json:"binding_version,omitzero"`
	ManifestID     string                  `json:"manifest_id,omitzero"`
	SchemaDigest   string                  `json:"schema_digest,omitzero"`
	AdapterVersion string                  `json:"adapter_version,omitzero"`

	// OperationID is empty if the caller named none.
	OperationID       string `json:"operation_id,omitzero"`
	PreviousOperation string `json:"previous_operation,omitzero"`
	// Committed of Records are done already, if this is the rest of a batch.
	Committed int `json:"records_committed,omitzero"`
	Records   int `json:"records,omitzero"`
	// Why is the reason of the denial that opened the review.
	Why      receipts.Reason `json:"why,omitzero"`
	Earlier  []string        `json:"earlier_reviews,omitempty"`
	Attempts []Attempt       `json:"attempts,omitempty"`
}

type detail struct {
	Canonical       jsontext.Value            `json:"canonical_request,omitzero"`
	Transformations []receipts.Transformation `json:"transformations,omitempty"`
}

var (
	details = define[detail]("details")
	// similar lists, oldest first, the call reviews that share a digest.
	similar = define[[]string]("similar")
)

func (r *Review) detailsUntil() time.Time {
	if r.ValidUntil.After(r.AnswerBy) {
		return r.ValidUntil
	}
	return r.AnswerBy
}

func similarNames(scope Scope, tool string, digests ...string) []string {
	var names []string
	for _, d := range slices.Compact(digests) {
		names = append(names, scope.name(digest(tool, d)))
	}
	return names
}

func (c *Call) similarNames() []string {
	return similarNames(c.Scope, c.Tool, c.InputDigest, c.CanonicalDigest)
}

// OpenCall opens a review of c, or joins the pending one with the same Key.
func (s *Service) OpenCall(ctx context.Context, c Call) (review Review, err error) {
	full := encode(&detail{c.Canonical, c.Transformations})
	c.Canonical, c.Transformations = nil, nil
	r := Review{
		Kind: KindCall, Server: c.Server, Tool: c.Tool, Call: &c, Subject: c.name(digest(string(KindCall), c.Key)),
		Principal: c.Principal, Tenant: c.Tenant, RunID: c.RunID, TaskID: c.TaskID,
	}
	err = s.update(ctx, []store.Key{subjects.key(r.Subject), backlog.key(r.owner())}, func(t *tx) error {
		kept, opened, err := s.open(t, r, callLifetime, len(full))
		if err != nil {
			return err
		}
		if review = *kept; !opened {
			return nil
		}
		t.writes = append(t.writes, store.Entry{Key: details.key(kept.ID), Value: full})
		for _, name := range c.similarNames() {
			relist(t, name, kept.ID)
		}
		return nil
	})
	return review, err
}

// relist adds to a list of similar reviews, and drops the oldest of those that are over.
func relist(t *tx, name string, add ...string) {
	listed := reviews.all(t, *cmp.Or(similar.get(t, name), new([]string)))
	var ids []string
	for i, r := range listed {
		if status := r.age(t.now).Status; status == Pending || status == Approved || len(listed)-i <= similarKept {
			ids = append(ids, r.ID)
		}
	}
	if ids = append(ids, add...); len(ids) == 0 {
		similar.delete(t, name)
	} else {
		similar.put(t, name, &ids)
	}
}

// CallReviews returns the reviews of calls with either digest, newest first:
// all that are pending or approved, and the last few that are over.
func (s *Service) CallReviews(ctx context.Context, scope Scope, tool, inputDigest, canonicalDigest string) (found []Review, err error) {
	names := similarNames(scope, tool, inputDigest, canonicalDigest)
	var want []store.Key
	for _, name := range names {
		want = append(want, similar.key(name))
	}
	err = s.view(ctx, want, func(t *tx) error {
		var ids []string
		for _, list := range similar.all(t, names) {
			for _, id := range slices.Backward(*list) {
				if !slices.Contains(ids, id) {
					ids = append(ids, id)
				}
			}
		}
		for _, r := range reviews.all(t, ids) {
			found = append(found, *r.age(t.now))
		}
		return nil
	})
	slices.SortStableFunc(found, func(a, b Review) int { return b.OpenedAt.Compare(a.OpenedAt) })
	return found, err
}
