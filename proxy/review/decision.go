package review

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/receipts"
)

// Terms are what a reviewer may add to an approval. All but Lifetime concern manifests.
type Terms struct {
	// Lifetime, if zero, is the default for the kind of review.
	Lifetime time.Duration
	// ThisRun issues the manifest for the review's run and task alone.
	ThisRun bool
	// Class, if set, replaces the proposed effect class.
	Class EffectClass
	// Allowed and Forbidden narrow the arguments.
	Allowed   map[string]jsontext.Value
	Forbidden []string
}

// self is the reviewer of the decisions that Waybill makes itself.
const self = "waybill"

// answer takes a pending review out of the queue. fn sets its new status.
func (t *tx) answer(id string, by Act, fn func(*Review) (receipts.Verdict, error)) (Review, error) {
	r, err := t.find(id)
	if err != nil {
		return Review{}, err
	}
	if r.Status != Pending {
		return Review{}, fmt.Errorf("review %s is %s, and only a pending review can be answered", id, r.Status)
	}
	r.Decision = by.at(t)
	verdict, err := fn(r)
	if err != nil {
		return Review{}, err
	}
	t.save(r)
	t.record(r.record(receipts.KindReviewDecision, verdict, by))
	return *r, nil
}

// Approve grants what the reviews ask: all of them, or none. It returns once
// the grants hold on every node.
func (s *Service) Approve(ctx context.Context, by Act, terms Terms, ids ...string) (approved []Review, err error) {
	if terms.Lifetime < 0 {
		return nil, errors.New("an approval's lifetime must be positive")
	}
	if terms.Class != "" && !slices.Contains(EffectClasses, terms.Class) {
		return nil, fmt.Errorf("%q is not an effect class; choose from %v", terms.Class, EffectClasses)
	}
	err = s.decide(ctx, nil, func(t *tx) error {
		approved = nil
		for _, id := range ids {
			r, err := t.answer(id, by, func(r *Review) (receipts.Verdict, error) {
				r.Status = Approved
				switch r.Kind {
				case KindCall:
					return receipts.VerdictApproved, approveCall(t, r, terms)
				case KindBinding:
					return "", fmt.Errorf("review %s asks for an edit of the policy: `waybill allow %s` makes it, and the review closes once a reload covers it", id, r.Binding.ReceiptID)
				}
				return receipts.VerdictApproved, approveContract(t, r, terms)
			})
			if err != nil {
				return err
			}
			approved = append(approved, r)
		}
		return nil
	})
	return approved, err
}

func approveCall(t *tx, r *Review, terms Terms) error {
	if terms.Class != "" || len(terms.Allowed)+len(terms.Forbidden) > 0 {
		return fmt.Errorf("review %s is of one call, which is approved as it stands; an effect class and argument rules belong to a manifest", r.ID)
	}
	r.ValidUntil = t.now.Add(cmp.Or(terms.Lifetime, DefaultApprovalLifetime))
	r.Call.Effect.ValidUntil = r.ValidUntil
	t.grant(r.ID, &grant{Until: r.ValidUntil})
	t.schedule(grants.key(r.ID), r.ValidUntil)
	return nil
}

func approveContract(t *tx, r *Review, terms Terms) error {
	proposed := &r.Contract.Proposed
	proposed.Effects.Class = cmp.Or(terms.Class, proposed.Effects.Class)
	for field, value := range terms.Allowed {
		if proposed.Arguments.Allowed == nil {
			proposed.Arguments.Allowed = map[string]jsontext.Value{}
		}
		proposed.Arguments.Allowed[field] = value
	}
	proposed.Arguments.Forbidden = append(proposed.Arguments.Forbidden, terms.Forbidden...)

	m := *proposed
	m.ID, m.ReviewID, m.ExpiresAt = "", r.ID, t.now.Add(cmp.Or(terms.Lifetime, DefaultManifestLifetime))
	if !terms.ThisRun {
		m.IssuedFor.RunID, m.IssuedFor.TaskID = "", ""
	} else if m.IssuedFor.RunID == "" {
		return fmt.Errorf("review %s did not come from a run, so its manifest can only be standing", r.ID)
	}
	if err := issue(t, &m, *r.Decision); err != nil {
		return err
	}
	r.ManifestID, r.ValidUntil = m.ID, m.ExpiresAt
	// A manifest for one run leaves the old one to the callers that it does not cover.
	if old := manifests.get(t, r.Contract.OldManifestID); old != nil && m.IssuedFor.covers(old.IssuedFor) {
		g := grants.get(t, old.ID)
		g.Replaced = m.ID
		t.grant(old.ID, g)
	}
	return nil
}

// Reject refuses what a review asks. For a contract, alternative may name a
// safer tool, which callers are then told to use.
func (s *Service) Reject(ctx context.Context, by Act, id, alternative string) (rejected Review, err error) {
	err = s.decide(ctx, nil, func(t *tx) error {
		rejected, err = t.answer(id, by, func(r *Review) (receipts.Verdict, error) {
			r.Status, r.Alternative = Rejected, alternative
			switch {
			case alternative == "":
				return receipts.VerdictRejected, nil
			case r.Contract == nil || alternative == r.Tool:
				return "", fmt.Errorf("a safer alternative is another tool, in answer to a contract or renewal review; %s is a %s review of %q", id, r.Kind, r.Tool)
			}
			return receipts.VerdictAlternative, nil
		})
		return err
	})
	return rejected, err
}

// CloseReview ends a pending review that needs no answer any more.
func (s *Service) CloseReview(ctx context.Context, id, why string) error {
	return s.update(ctx, nil, func(t *tx) error {
		if r := t.review(id); r == nil || r.Status != Pending {
			return nil
		}
		return t.close(id, why)
	})
}

func (t *tx) close(id, why string) error {
	_, err := t.answer(id, Act{Reviewer: self, Reason: why}, func(r *Review) (receipts.Verdict, error) {
		r.Status = Closed
		return receipts.VerdictClosed, nil
	})
	return err
}

// Void ends a call approval that is still unspent, because what it bound has changed.
func (s *Service) Void(ctx context.Context, id string, reason receipts.Reason) error {
	return s.update(ctx, nil, func(t *tx) error {
		if r := t.review(id); r != nil && r.Kind == KindCall && r.Status == Approved {
			t.withdraw(r, Void, receipts.VerdictVoided, Act{Reviewer: self, Reason: string(reason)})
		}
		return nil
	})
}

func (t *tx) withdraw(r *Review, status Status, verdict receipts.Verdict, by Act) {
	r.Status, r.Revocation = status, by.at(t)
	t.save(r)
	t.revokeGrant(cmp.Or(r.ManifestID, r.ID), by)
	t.record(r.record(receipts.KindReviewDecision, verdict, by))
}

func (t *tx) revokeGrant(id string, by Act) {
	if g := grants.get(t, id); g != nil {
		g.Revoked = by.at(t)
		t.grant(id, g)
	}
}

// Revoke withdraws a manifest, by its id or its review's, a call approval, or
// a rejection. Once it returns nil, nothing more is sent or committed under
// what it revoked. To revoke again only waits for that.
func (s *Service) Revoke(ctx context.Context, by Act, id string) error {
	var granted string
	j := &job{urgent: true, rule: func(t *tx) error {
		r := t.review(id)
		if m := manifests.get(t, id); m != nil {
			if r = t.review(m.ReviewID); r == nil {
				if granted = id; grants.get(t, id).Revoked == nil {
					t.revokeGrant(id, by)
					t.record(m.record(by, receipts.VerdictRevoked))
				}
				return nil
			}
		}
		switch {
		case r == nil:
			return fmt.Errorf("review or manifest %q: %w", id, ErrNotFound)
		case r.Decision == nil || r.Status == Closed:
			return fmt.Errorf("review %s is %s, and has granted nothing; only a decision can be revoked", id, r.Status)
		case r.Revocation == nil:
			t.withdraw(r, Revoked, receipts.VerdictRevoked, by)
		}
		granted = cmp.Or(r.ManifestID, r.ID)
		return nil
	}}
	if err := s.submit(ctx, j); err != nil {
		return err
	}
	return s.settle(ctx, j.tx.Epoch, settlement{executions: func(e *execution) bool {
		return e.ApprovalID == granted || e.ManifestID == granted
	}})
}
