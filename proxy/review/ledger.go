package review

import (
	"context"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/review/store"
	"github.com/waybill-proxy/waybill/receipts"
)

// reasonNodeDied ends an attempt whose node did not live to settle it.
const reasonNodeDied receipts.Reason = "node_died"

// A Claim asks for the sole right to send an operation, or its next part.
type Claim struct {
	// Operation is what to record. Its Committed and Resume must be as the ledger has them.
	Operation Operation
	// Receipt names this attempt. Settle must be given the same one.
	Receipt receipts.ID
	// Exclusive refuses the claim while another operation with this effect is underway.
	Exclusive bool
}

// Claim checks the ledger and the authority, spends the approval and marks the
// operation as sending, all in one durable transaction on the store's clock.
// With a refusal it returns the operation that is in the way, if one is.
func (s *Service) Claim(ctx context.Context, c Claim) (op Operation, err error) {
	if err := s.Err(); err != nil {
		return op, err
	}
	want := &c.Operation
	name, effect := want.operationName(want.ID), want.name(want.EffectHash)
	keys := append(make([]store.Key, 0, 4), operations.key(name), retired.key(name), effects.key(effect))
	if want.ManifestID != "" {
		keys = append(keys, grants.key(want.ManifestID))
	}
	if want.ApprovalID != "" {
		keys = append(keys, grants.key(want.ApprovalID), reviews.key(want.ApprovalID))
	}
	var refusal error
	if err := s.update(ctx, keys, func(t *tx) error {
		var e *entry
		if e, refusal = s.claim(t, &c, name, effect); e != nil {
			op = e.Operation
			op.Attempts = slices.Clone(op.Attempts)
		}
		return nil
	}); err != nil {
		return Operation{}, err
	}
	return op, refusal
}

func (s *Service) claim(t *tx, c *Claim, name, effect string) (*entry, error) {
	want := c.Operation
	e := t.operation(want.Scope, want.ID)
	if e == nil {
		e = &entry{Operation: Operation{State: NotSent, EffectHash: want.EffectHash}, key: name, effect: effect}
	}
	if err := e.admits(&want); err != nil {
		return e, err
	}
	if c.Exclusive {
		for _, other := range t.unfinished(effect) {
			if other.State.underway() {
				blocker := t.entry(other.Name)
				return blocker, blocker.conflict()
			}
		}
	}
	refusal := Authority{want.ManifestID, want.ApprovalID}.holds(t)
	if refusal == nil {
		refusal = spend(t, &want)
	}
	attempt := Attempt{Receipt: c.Receipt, Time: t.now, ApprovalID: want.ApprovalID, State: Sending}
	before := Settlement{State: e.State, Resume: e.Resume, TaskID: e.TaskID, Receipt: c.Receipt, Reason: denial.StoreUnavailable.Reason}
	if refusal == nil || e.ID == "" {
		want.State, want.Attempts, want.Result, want.Resolution, want.Retired = e.State, e.Attempts, nil, nil, false
		e.Operation = want
	}
	if refusal == nil {
		e.State, e.Session, e.Lapsed = Sending, s.session, false
		// If the commit is in doubt nothing is sent, so the claim is taken back.
		t.amends = amend(name, before)
	} else {
		attempt.State, attempt.Reason = NotSent, denial.From(refusal).Reason
	}
	e.attempt(attempt)
	if t.write(e); refusal == nil {
		t.claims[name] = storedEntry{e, t.raw(operations.key(name))}
	}
	return e, refusal
}

// admits says whether want may be the next attempt at e.
func (e *entry) admits(want *Operation) error {
	switch {
	case e.EffectHash != want.EffectHash:
		return denial.OperationEffectChanged.Hintf("operation %q stands for another effect; a changed call needs a new operation id", e.ID)
	case e.State.underway(), e.State == Completed, e.Retired && e.State != Stopped:
		return e.conflict()
	case e.Committed != want.Committed || e.Resume != want.Resume:
		return denial.OperationInFlight.Hintf("another request has taken operation %q further; ask again to learn where it stands", want.ID)
	}
	return nil
}

func (e *entry) conflict() error {
	switch {
	case e.State == Completed || e.Retired:
		return denial.OperationDuplicate.Hintf("operation %q has already run, and was not sent again", e.ID)
	case e.State == Unknown:
		return denial.OperationUnknown.Hintf("operation %q may have run; a person must find out and record it with `waybill operations resolve`", e.ID)
	}
	return denial.OperationInFlight.Hintf("operation %q is still running, and was not sent again", e.ID)
}

// spend gives op's approval, which is known to be live, to op alone.
func spend(t *tx, op *Operation) error {
	if op.ApprovalID == "" {
		return nil
	}
	switch r := t.review(op.ApprovalID); {
	case r == nil || r.Call == nil || r.Call.Scope != op.Scope || r.Call.EffectHash != op.EffectHash:
		return denial.ApprovalRequired.Hintf("approval %s is for another effect; this call needs its own review", op.ApprovalID)
	case r.Status == Approved:
		r.Status, r.SpentBy = Spent, op.ID
		reviews.put(t, r.ID, r)
	case r.Status != Spent || r.SpentBy != op.ID:
		return denial.ApprovalSpent.Hintf("approval %s was for one use, and has been used; this call needs its own review", r.ID)
	}
	return nil
}

// A Settlement says how an attempt ended, or what was learnt of it later.
type Settlement struct {
	State State
	// Committed is the total so far. It never falls.
	Committed      int
	Resume, TaskID string
	Result         jsontext.Value
	Reason         receipts.Reason
	// Receipt must be the claim's while the operation is sending.
	Receipt receipts.ID
}

// Settle records an outcome durably. If the store fails, the outcome of a
// claim is kept in memory and recorded before any later transaction of this node.
func (s *Service) Settle(ctx context.Context, scope Scope, id string, with Settlement) error {
	if len(with.Result) > MaxResult || !with.Result.IsValid(jsontext.AllowInvalidUTF8(true)) {
		with.Result = nil
	}
	name := scope.operationName(id)
	return s.submit(ctx, &job{
		want:   []store.Key{operations.key(name)},
		amends: amend(name, with),
		rule: func(t *tx) error {
			e := t.entry(name)
			if e == nil {
				return fmt.Errorf("operation %q: %w", id, ErrNotFound)
			}
			if !e.awaits(with) && !e.mayLearn(with.State) {
				return fmt.Errorf("operation %q is %s, and this request cannot make it %s", id, e.State, with.State)
			}
			t.conclude(e, with)
			return nil
		},
	})
}

// amend settles an attempt only if it still waits for that, so it is safe to repeat.
func amend(name string, with Settlement) rule {
	return func(t *tx) error {
		if e := t.entry(name); e != nil && e.awaits(with) {
			t.conclude(e, with)
		}
		return nil
	}
}

// awaits reports whether with is the word that e's last claim still owes.
func (e *entry) awaits(with Settlement) bool {
	owed := e.State == Sending || e.Lapsed && (e.State == Unknown || with.State == Completed)
	return owed && with.State != Sending && e.Attempts[len(e.Attempts)-1].Receipt == with.Receipt
}

// mayLearn reports whether a request that holds no claim can move e to next.
func (e *entry) mayLearn(next State) bool {
	switch e.State {
	case Unknown:
		return next == Completed || next == Unknown
	case Task:
		return next == Completed || next == Unknown || next == Task
	case Open:
		return next != Sending && next != NotSent
	case Stopped, NotSent:
		return next == e.State
	}
	return false
}

func (t *tx) conclude(e *entry, with Settlement) {
	e.Committed = max(e.Committed, with.Committed)
	if with.State == NotSent && e.Committed > 0 {
		with.State = Stopped
	}
	e.State, e.Resume, e.TaskID, e.Lapsed = with.State, with.Resume, with.TaskID, false
	if with.Result != nil {
		e.Result = with.Result
	}
	if e.State != Unknown {
		e.InFlight = 0
	}
	last := &e.Attempts[len(e.Attempts)-1]
	last.State, last.Reason = with.State, with.Reason
	if e.State != NotSent {
		e.RanUnder = e.ApprovalID
	} else if e.RanUnder != e.ApprovalID {
		if r := reviews.get(t, e.ApprovalID); r != nil && r.Status == Spent && r.SpentBy == e.ID {
			r.Status, r.SpentBy = Approved, ""
			reviews.put(t, r.ID, r)
		}
	}
	t.write(e)
}

// abandon marks as unknown every operation that a dead session was sending.
func (s *Service) abandon(ctx context.Context, dead func(session string) bool) error {
	var sending []string
	if err := each(ctx, s, effects, "", func(_ string, list *[]unfinished) error {
		for _, u := range *list {
			if u.State == Sending {
				sending = append(sending, u.Name)
			}
		}
		return nil
	}); err != nil {
		return err
	}
	for names := range slices.Chunk(sending, sweepPage) {
		if err := s.update(ctx, nil, func(t *tx) error {
			for _, e := range operations.all(t, names) {
				if e.State == Sending && dead(e.Session) {
					last := &e.Attempts[len(e.Attempts)-1]
					e.State, e.Lapsed, e.handle, last.State, last.Reason = Unknown, true, e.TaskID, Unknown, reasonNodeDied
					t.write(e)
					t.record(e.record(receipts.VerdictUnknown, Act{Reviewer: self, Reason: string(reasonNodeDied)}))
				}
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

func (e *entry) record(verdict receipts.Verdict, by Act) *receipts.Record {
	var batch *receipts.BatchProgress
	if e.Records > 0 {
		batch = &receipts.BatchProgress{Committed: e.Committed, Unknown: e.InFlight, Remaining: e.Records - e.Committed - e.InFlight}
	}
	return &receipts.Record{
		Kind: receipts.KindOperationDecision, Reviewer: by.Reviewer, ReviewReason: by.Reason,
		Principal: e.Principal, Tenant: e.Tenant, RunID: e.Caller.RunID, TaskID: e.Caller.TaskID, Server: e.Server, Tool: e.Tool,
		Review: &receipts.ReviewEvidence{ID: e.ApprovalID, Verdict: verdict, OperationID: e.ID, ManifestID: e.ManifestID, Batch: batch},
	}
}

// Resolve records what a person found out about an operation that is unknown,
// or was left open or running as a task. Of a batch it settles the last chunk.
// One that was not executed may be sent again, under authority that holds then.
func (s *Service) Resolve(ctx context.Context, by Act, scope Scope, id string, executed bool) (op Operation, err error) {
	err = s.update(ctx, nil, func(t *tx) error {
		e := t.entry(scope.operationName(id))
		if e == nil {
			return fmt.Errorf("operation %q: %w", id, ErrNotFound)
		}
		if e.State != Unknown && e.State != Open && e.State != Task {
			return fmt.Errorf("operation %q is %s, so there is nothing to resolve", id, e.State)
		}
		verdict, state := receipts.VerdictNotExecuted, NotSent
		if executed {
			verdict, state = receipts.VerdictExecuted, Completed
			e.Committed += e.InFlight
		} else {
			e.Leased, e.Refused, e.WorkerRefusal = slices.Clone(e.Executed), nil, ""
		}
		if e.Committed > 0 && (!executed || e.Committed < e.Records) {
			state = Stopped
		}
		e.State, e.InFlight, e.Resume, e.TaskID, e.Resolution = state, 0, "", "", by.at(t)
		t.write(e)
		t.record(e.record(verdict, by))
		op = e.Operation
		return nil
	})
	return op, err
}
