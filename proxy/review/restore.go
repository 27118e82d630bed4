package review

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/waybill-proxy/waybill/receipts"
)

// reasonRestored ends an attempt that a backup cannot vouch for.
const reasonRestored receipts.Reason = "restored_from_backup"

// A Sequel is what records tell of the time after a backup. The zero Sequel tells nothing.
type Sequel struct {
	attempts map[receipts.ID]laterAttempt
	// withdrawn holds the manifests that were revoked or renewed.
	withdrawn map[string]bool
}

type laterAttempt struct {
	Operation
	chunk bool
}

// Add takes note of a record. Records may repeat, and come in any order.
func (q *Sequel) Add(r *receipts.Record) {
	if q.attempts == nil {
		q.attempts, q.withdrawn = map[receipts.ID]laterAttempt{}, map[string]bool{}
	}
	switch identity := r.OperationIdentity; {
	case r.Kind == receipts.KindReviewDecision && r.Review != nil && Kind(r.Review.Kind) != KindCall:
		switch r.Review.Verdict {
		case receipts.VerdictRevoked:
			q.withdrawn[r.Review.ManifestID] = true
		case receipts.VerdictApproved:
			q.withdrawn[r.Review.OldManifestID] = true
		}
	case identity == nil || identity.OperationID == "":
	case r.Kind == receipts.KindReceipt:
		q.attempts[r.ID] = attemptIn(r, r.ID)
	case r.Kind == receipts.KindIntent && q.attempts[r.ReceiptID].ID == "":
		q.attempts[r.ReceiptID] = attemptIn(r, r.ReceiptID)
	}
}

func attemptIn(r *receipts.Record, receipt receipts.ID) laterAttempt {
	identity, check := r.OperationIdentity, cmp.Or(r.ExecutionAuthority, new(receipts.ExecutionAuthority))
	a := laterAttempt{chunk: identity.ParentOperationID != "", Operation: Operation{
		ID: cmp.Or(identity.ParentOperationID, identity.OperationID), Scope: Scope{r.Tenant, r.Principal, r.Server},
		Tool: r.Tool, State: Unknown, EffectHash: identity.IntendedEffectHash,
	}}
	a.Anonymous = a.ID == "op-"+check.ApprovalID || a.ID == "op-"+string(receipt)
	a.Caller.RunID, a.Caller.TaskID = r.RunID, r.TaskID
	switch committed := check.EffectCommitted; {
	case r.Kind == receipts.KindIntent:
	case r.Outcome == receipts.Completed && committed != nil && *committed && !a.chunk:
		a.State = Completed
	case check.Batch != nil && check.Batch.Committed+check.Batch.Unknown > 0:
	case r.Outcome == receipts.Blocked && (r.BodySent == nil || !*r.BodySent), committed != nil && !*committed:
		a.State = NotSent
	}
	a.Attempts = []Attempt{{Receipt: receipt, Time: r.Time, ApprovalID: check.ApprovalID, State: a.State, Reason: reasonRestored}}
	return a
}

// sent returns, for each operation that may have run, the attempt that says most of it.
func (q *Sequel) sent() []laterAttempt {
	best := map[string]laterAttempt{}
	for _, a := range q.attempts {
		name := a.operationName(a.ID)
		if old, seen := best[name]; a.State != NotSent && (!seen || old.chunk || a.State == Completed) {
			best[name] = a
		}
	}
	return slices.Collect(maps.Values(best))
}

// Recovery counts what Recover changed.
type Recovery struct {
	// Approvals and Manifests were revoked.
	Approvals, Manifests int
	// Completed and Unknown count the operations that were given that state.
	Completed, Unknown int
}

// Recover makes a store that came from a backup safe to use. Whatever could have been
// used up since then is taken to have been, and what later tells is applied. Traffic is
// halted, because only a person can say that nothing else was missed.
func (s *Service) Recover(ctx context.Context, reviewer string, later *Sequel) (r Recovery, err error) {
	by := Act{Reviewer: reviewer, Reason: "restored from a backup"}
	if err := s.Halt(ctx, by); err != nil {
		return r, err
	}
	if err := s.recoverGrants(ctx, by, later, &r); err != nil {
		return r, err
	}
	if err := s.recoverLedger(ctx, later, &r); err != nil {
		return r, err
	}
	unknown, err := s.Operations(ctx, func(op *Operation) bool { return op.State == Unknown })
	r.Unknown = len(unknown)
	return r, err
}

func (s *Service) recoverGrants(ctx context.Context, by Act, later *Sequel, r *Recovery) error {
	for id := range later.withdrawn {
		if m, found := s.Manifest(id); found && m.Status == Approved {
			if err := s.Revoke(ctx, by, id); err != nil {
				return err
			}
			r.Manifests++
		}
	}
	return errors.Join(
		rewrite(ctx, s, reviews, func(r *Review) bool { return r.Kind == KindCall }, func(t *tx, id string) {
			switch call := t.review(id); {
			case call == nil:
			case call.Status == Approved:
				t.withdraw(call, Revoked, receipts.VerdictRevoked, by)
				r.Approvals++
			case call.Status == Spent:
				t.revokeGrant(id, by)
			}
		}),
		// An end would count only the receipts in the backup, and so prove the run complete.
		rewrite(ctx, s, runs, func(*Run) bool { return true }, func(t *tx, name string) { forget(t, runs.key(name)) }),
	)
}

func (s *Service) recoverLedger(ctx context.Context, later *Sequel, r *Recovery) error {
	// No caller can come back to an anonymous operation that was never sent.
	sendable := func(e *entry) bool {
		return e.State == Open || e.State == Stopped || e.State == NotSent && !e.Anonymous
	}
	err := errors.Join(
		rewrite(ctx, s, operations, sendable, func(t *tx, name string) {
			if e := t.entry(name); e != nil {
				e.attempt(Attempt{Time: t.now, State: Unknown, Reason: reasonRestored})
				t.overrule(e, Unknown)
			}
		}),
		rewrite(ctx, s, retired, func(r *remnant) bool { return r.State == Stopped }, func(t *tx, name string) {
			rest := retired.get(t, name)
			rest.State = Unknown
			retired.put(t, name, rest)
		}),
	)
	for page := range slices.Chunk(later.sent(), sweepPage) {
		if err != nil {
			break
		}
		err = s.update(ctx, nil, func(t *tx) error {
			for _, a := range page {
				e := t.operation(a.Scope, a.ID)
				if e == nil {
					e = &entry{Operation: a.Operation}
				} else if e.Retired || e.State == Completed {
					continue
				} else {
					e.attempt(a.Attempts[0])
				}
				if t.overrule(e, a.State); a.State == Completed {
					r.Completed++
				}
			}
			return nil
		})
	}
	return err
}

// overrule says that all the rest of e has run, or may have.
func (t *tx) overrule(e *entry, state State) {
	if state == Completed {
		e.Committed = max(e.Committed, e.Records)
	}
	e.State, e.InFlight, e.Resume, e.Lapsed = state, max(e.Records-e.Committed, 0), "", false
	t.write(e)
}

// rewrite calls change, a page to a transaction, with the name of each row that choose selects.
func rewrite[T any](ctx context.Context, s *Service, b table[T], choose func(*T) bool, change func(t *tx, name string)) error {
	var chosen []string
	err := each(ctx, s, b, "", func(name string, value *T) error {
		if choose(value) {
			chosen = append(chosen, name)
		}
		return nil
	})
	for page := range slices.Chunk(chosen, sweepPage) {
		if err != nil {
			break
		}
		err = s.update(ctx, nil, func(t *tx) error {
			for _, name := range page {
				change(t, name)
			}
			return nil
		})
	}
	return err
}
