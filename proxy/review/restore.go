package review

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/waybill-proxy/waybill/receipts"
)

// reasonRestored ends an attempt that a backup cannot vouch for.
const reasonRestored receipts.Reason = "restored_from_backup"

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
			case call.Status == Pending:
				_ = t.close(id, by.Reason) // it fails only for a review that is not pending
			}
		}),
		// Any job may have had its lease since, so none of the references that workers hold stays good.
		rewrite(ctx, s, secrets, func(*[]byte) bool { return true }, secrets.delete),
		// An end would count only the receipts in the backup, and so prove the run complete.
		rewrite(ctx, s, runs, func(*Run) bool { return true }, func(t *tx, name string) { forget(t, runs.key(name)) }),
	)
}

func (s *Service) recoverLedger(ctx context.Context, later *Sequel, r *Recovery) error {
	// These come first, as they go on from the progress that the backup holds.
	for page := range slices.Chunk(later.histories(), sweepPage) {
		completed := 0
		if err := s.update(ctx, nil, func(t *tx) error {
			completed = 0
			for _, h := range page {
				if t.catchUpWith(h) {
					completed++
				}
			}
			return nil
		}); err != nil {
			return err
		}
		r.Completed += completed
	}
	// No caller can come back to an anonymous operation that was never sent. A
	// batch may have gone on past the chunk that the backup has in doubt.
	sendable := func(e *entry) bool {
		return e.State == Open || e.State == Stopped || e.State == NotSent && !e.Anonymous ||
			(e.State == Sending || e.State == Unknown) && e.Committed+e.InFlight < e.Records
	}
	return errors.Join(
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
}

// catchUpWith gives an operation its history since the backup, and reports whether that completed it.
// Otherwise it is unknown, even if a person found it not executed: the records may end before a retry.
func (t *tx) catchUpWith(h history) (completed bool) {
	e := t.operation(h[0].op.Scope, h[0].op.ID)
	if e == nil {
		i := slices.IndexFunc(h, func(s step) bool { return s.verdict != receipts.VerdictNotExecuted })
		if i < 0 {
			return false
		}
		e = &entry{Operation: h[i].op}
	} else if e.Retired || e.State == Completed {
		return false
	}
	for _, s := range h {
		e.Committed, e.Records, e.Resolution = max(e.Committed, s.op.Committed), cmp.Or(e.Records, s.op.Records), s.op.Resolution
		if s.verdict == "" {
			e.attempt(s.attempt)
			e.Anonymous = e.Anonymous || s.op.Anonymous
		}
		// Of a batch, a verdict settles one chunk.
		whole := e.Records+e.Committed == 0
		completed = completed || s.attempt.State == Completed || s.verdict == receipts.VerdictExecuted && whole
	}
	if completed = completed || e.Records > 0 && e.Committed >= e.Records; completed {
		t.overrule(e, Completed)
	} else {
		t.overrule(e, Unknown)
	}
	return completed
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
