package review

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/review/store"
	"github.com/waybill-proxy/waybill/receipts"
)

const (
	// DefaultPendingLimit is how many reviews one principal may have waiting.
	DefaultPendingLimit = 1000
	// pendingUnit is the size past which a review counts as more than one.
	pendingUnit = 256 << 10
	// decisionKept is how long a review or a manifest is kept once it is over.
	decisionKept = 30 * 24 * time.Hour
	// questionLifetime is how long a review that is not of a call waits for an answer.
	questionLifetime = 7 * 24 * time.Hour

	reviewPrefix = "rev"
	maxIDLength  = 256
)

// ErrNotFound is wrapped by the error for an id that the store does not hold.
var ErrNotFound = errors.New("not found")

// Kind says what a review asks for.
type Kind string

// The kinds of review.
const (
	KindContract Kind = "contract"
	KindRenewal  Kind = "renewal"
	KindCall     Kind = "call"
	KindBinding  Kind = "binding"
)

// Kinds lists them.
var Kinds = []Kind{KindContract, KindRenewal, KindCall, KindBinding}

// Status says where a review or a manifest stands.
type Status string

// The statuses. Only Pending and Approved can become Approved or Spent.
const (
	Pending  Status = "pending"
	Approved Status = "approved"
	Rejected Status = "rejected"
	Revoked  Status = "revoked"
	Expired  Status = "expired"
	// Spent is a call approval that an operation has taken up.
	Spent Status = "spent"
	// Void is a call approval that Waybill ended, because what it bound changed,
	// or a manifest that the policy in force does not fit.
	Void Status = "void"
	// Closed is a review that needs no answer any more.
	Closed Status = "closed"
	// Replaced is a manifest that a renewal succeeded.
	Replaced Status = "replaced"
)

// A Review is one question to a person, and its answer.
type Review struct {
	ID        string    `json:"id"`
	Kind      Kind      `json:"kind"`
	Status    Status    `json:"status"`
	Server    string    `json:"server"`
	Tool      string    `json:"tool,omitzero"`
	Principal string    `json:"principal,omitzero"`
	Tenant    string    `json:"tenant,omitzero"`
	RunID     string    `json:"run_id,omitzero"`
	TaskID    string    `json:"task_id,omitzero"`
	OpenedAt  time.Time `json:"opened_at"`
	// AnswerBy is when the review expires if it is still pending.
	AnswerBy time.Time `json:"answer_by"`

	// One of these three is set, by Kind.
	Contract *Contract `json:"contract,omitzero"`
	Call     *Call     `json:"call,omitzero"`
	Binding  *Binding  `json:"binding,omitzero"`

	Decision *Act `json:"decision,omitzero"`
	// ValidUntil is when what was granted expires.
	ValidUntil time.Time `json:"valid_until,omitzero"`
	// ManifestID is the manifest that approving a contract issued.
	ManifestID string `json:"manifest_id,omitzero"`
	// Alternative is the safer tool that the reviewer chose in rejecting.
	Alternative string `json:"safer_alternative,omitzero"`
	// SpentBy is the operation that took up a call approval.
	SpentBy string `json:"spent_by,omitzero"`
	// Revocation says who revoked it, or why Waybill voided it.
	Revocation *Act `json:"revocation,omitzero"`

	// Subject is a digest of the question. The same question joins a pending review.
	Subject string `json:"subject"`
}

var (
	reviews = define[Review]("reviews")
	// subjects names the review that a question joins, and the newest on a topic.
	subjects = define[string]("subjects")
	// waiting holds the weight of each pending review, and backlog their sum by principal.
	waiting = define[int64]("waiting")
	backlog = define[int64]("backlog")
)

// SetPendingLimit sets how many reviews one principal may have waiting.
func (s *Service) SetPendingLimit(n int) { s.pendingLimit.Store(int64(n)) }

// age works out expiry, which the clock alone decides.
func (r *Review) age(now time.Time) *Review {
	if r != nil && (r.Status == Pending && !now.Before(r.AnswerBy) || r.Status == Approved && !now.Before(r.ValidUntil)) {
		r.Status = Expired
	}
	return r
}

func (t *tx) review(id string) *Review { return reviews.get(t, id).age(t.now) }

func (r *Review) owner() string { return digest(r.Tenant, r.Principal) }

func (r *Review) record(kind receipts.Kind, verdict receipts.Verdict, by Act) *receipts.Record {
	record := &receipts.Record{
		Kind: kind, Reviewer: by.Reviewer, ReviewReason: by.Reason,
		Principal: r.Principal, Tenant: r.Tenant, RunID: r.RunID, TaskID: r.TaskID, Server: r.Server, Tool: r.Tool,
		Review: &receipts.ReviewEvidence{
			ID: r.ID, Kind: string(r.Kind), Verdict: verdict, ManifestID: r.ManifestID, ValidUntil: r.ValidUntil, Alternative: r.Alternative,
		},
	}
	switch {
	case r.Contract != nil:
		m := &r.Contract.Proposed
		record.Review.Capability, record.Review.OldManifestID = m.Capability(), r.Contract.OldManifestID
		record.Review.EffectClass, record.PolicyVersion = string(m.Effects.Class), m.Policy.Version
	case r.Call != nil:
		record.Review.CanonicalDigest, record.Review.Effect = r.Call.CanonicalDigest, new(r.Call.Effect)
		record.Review.ManifestID, record.Review.OperationID = r.Call.ManifestID, r.Call.OperationID
		record.BindingVersion, record.PolicyVersion = r.Call.BindingVersion, r.Call.Effect.PolicyVersion
	case r.Binding != nil:
		record.RequestedOrigin, record.Review.Cause = r.Binding.Origin, r.Binding.Reason
	}
	return record
}

// open returns the review that r joins, or else stores r and returns it.
// size is what r keeps beside itself.
func (s *Service) open(t *tx, r Review, lifetime time.Duration, size int) (_ *Review, opened bool, _ error) {
	if id := subjects.get(t, r.Subject); id != nil {
		switch old := t.review(*id); {
		case old == nil:
		case old.Status == Pending, old.Status == Rejected && old.Kind != KindCall:
			return old, false, nil
		default:
			t.save(old)
		}
	}
	r.ID, r.Status, r.OpenedAt, r.AnswerBy = newID(reviewPrefix), Pending, t.now, t.now.Add(lifetime)
	if r.Contract != nil {
		if err := t.supersede(&r); err != nil {
			return nil, false, err
		}
	}
	weight := int64(1 + (size+len(encode(&r)))/pendingUnit)
	sum := weight + *cmp.Or(backlog.get(t, r.owner()), new(int64))
	if limit := s.pendingLimit.Load(); sum > limit {
		return nil, false, denial.TooManyReviews.Hintf("this principal has reached its limit of %d pending reviews (limits.pending_reviews), so no other was opened; a reviewer must decide some first", limit)
	}
	backlog.put(t, r.owner(), &sum)
	waiting.put(t, r.ID, &weight)
	subjects.put(t, r.Subject, &r.ID)
	t.save(&r)
	t.schedule(reviews.key(r.ID), r.AnswerBy)
	t.record(r.record(receipts.KindReviewOpened, "", Act{}))
	return &r, true, nil
}

// save stores r, tells the nodes, and frees its place if it is no longer pending.
func (t *tx) save(r *Review) {
	reviews.put(t, r.ID, r)
	t.announce(reviews.key(r.ID))
	if weight := waiting.get(t, r.ID); weight != nil && r.Status != Pending {
		waiting.delete(t, r.ID)
		if sum := *backlog.get(t, r.owner()) - *weight; sum > 0 {
			backlog.put(t, r.owner(), &sum)
		} else {
			backlog.delete(t, r.owner())
		}
	}
}

// find returns the review with this id, or an error that says there is none.
func (t *tx) find(id string) (*Review, error) {
	if r := t.review(id); r != nil {
		return r, nil
	}
	return nil, fmt.Errorf("review %q: %w", id, ErrNotFound)
}

// Review returns one review, with a call's arguments if they are still kept.
func (s *Service) Review(ctx context.Context, id string) (review Review, err error) {
	err = s.view(ctx, []store.Key{reviews.key(id), details.key(id)}, func(t *tx) error {
		r, err := t.find(id)
		if err != nil {
			return err
		}
		if d := details.get(t, id); d != nil && t.now.Before(r.detailsUntil()) {
			r.Call.Canonical, r.Call.Transformations = d.Canonical, d.Transformations
		}
		review = *r
		return nil
	})
	return review, err
}

// Wait returns the review, without a call's arguments, once it is not pending.
func (s *Service) Wait(ctx context.Context, id string) (Review, error) {
	for {
		s.mu.Lock()
		if s.awaited[id] == nil {
			s.awaited[id] = make(chan struct{})
		}
		changed := s.awaited[id]
		s.mu.Unlock()
		var r *Review
		var epoch int64
		err := s.view(ctx, []store.Key{reviews.key(id)}, func(t *tx) (err error) {
			r, err = t.find(id)
			epoch = t.Epoch
			return err
		})
		if err != nil {
			return Review{}, err
		}
		if r.Status != Pending {
			s.mu.Lock()
			s.release(id)
			s.mu.Unlock()
			return *r, s.catchUp(ctx, epoch)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return *r, ctx.Err()
		}
	}
}

// A Filter selects reviews. The zero Filter selects those that are pending.
type Filter struct {
	All    bool   `json:"all,omitzero"`
	Kind   Kind   `json:"kind,omitzero"`
	Server string `json:"server,omitzero"`
	RunID  string `json:"run_id,omitzero"`
	// Brief leaves out what each review asks for, which is most of it.
	Brief bool `json:"brief,omitzero"`
}

// A briefReview is read without the cost of decoding its contract.
type briefReview struct {
	Review   `json:",embed"`
	Contract unread `json:"contract"`
}

type unread struct{}

func (*unread) UnmarshalJSONFrom(d *jsontext.Decoder) error { return d.SkipValue() }

// Reviews returns the reviews that f selects, oldest first, without calls' arguments.
func (s *Service) Reviews(ctx context.Context, f Filter) ([]Review, error) {
	var found []Review
	now := s.Now()
	collect := func(_ string, r *Review) error {
		if (r.age(now).Status == Pending || f.All) && cmp.Or(f.Kind, r.Kind) == r.Kind &&
			cmp.Or(f.Server, r.Server) == r.Server && cmp.Or(f.RunID, r.RunID) == r.RunID {
			if f.Brief {
				r.Contract, r.Call, r.Binding = nil, nil, nil
			}
			found = append(found, *r)
		}
		return nil
	}
	var err error
	if f.All && f.Brief {
		err = each(ctx, s, table[briefReview](reviews), "", func(id string, r *briefReview) error { return collect(id, &r.Review) })
	} else if f.All {
		err = each(ctx, s, reviews, "", collect)
	} else {
		err = s.view(ctx, nil, func(t *tx) (err error) {
			var ids []string
			for _, w := range waiting.under(t, "") {
				ids = append(ids, w.name)
			}
			for _, r := range reviews.all(t, ids) {
				err = errors.Join(err, collect(r.ID, r))
			}
			return err
		})
	}
	slices.SortFunc(found, func(a, b Review) int {
		return cmp.Or(a.OpenedAt.Compare(b.OpenedAt), strings.Compare(a.Tool, b.Tool), strings.Compare(a.ID, b.ID))
	})
	return found, err
}
