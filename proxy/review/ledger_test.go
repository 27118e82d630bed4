package review

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/review/store"
	"github.com/waybill-proxy/waybill/receipts"
)

// winners makes n claims at once, and counts those that succeed.
func winners(n int, claim func(i int) error) int {
	var won atomic.Int64
	var racing sync.WaitGroup
	for i := range n {
		racing.Go(func() {
			if claim(i) == nil {
				won.Add(1)
			}
		})
	}
	racing.Wait()
	return int(won.Load())
}

var ledgerCases = suite{
	"of many claims on one id, one wins, and the rest learn its outcome": func(t *testing.T, r *rig) {
		testkit.Equal(t, "winners", winners(50, func(int) error { return r.try("op", "e", "") }), 1)
		r.denied(r.try("op", "e", ""), denial.OperationInFlight)
		r.ok(r.end("op", Settlement{State: Completed, Result: []byte(`{"id":9007199254740993}`)}))
		r.crash()
		first, err := r.Claim(r.ctx, claimOf("op", "e", ""))
		r.denied(err, denial.OperationDuplicate)
		testkit.Equal(t, "first outcome", string(first.Result), `{"id":9007199254740993}`)
		r.denied(r.try("op", "changed", ""), denial.OperationEffectChanged)

		elsewhere := claimOf("op", "e", "")
		elsewhere.Operation.Tenant = "red"
		testkit.Must(r.Claim(r.ctx, elsewhere))(t)
	},
	"an id is found in each scope that has it": func(t *testing.T, r *rig) {
		for i := range 40 {
			for _, id := range []string{fmt.Sprint("op-", i%4), "\U0010FFFF"} {
				claim := claimOf(id, id, "")
				claim.Operation.Tenant = fmt.Sprint("tenant-", i)
				testkit.Must(r.Claim(r.ctx, claim))(t)
			}
		}
		for id, want := range map[string]int{"op-1": 10, "\U0010FFFF": 40, "op": 0, "": 0} {
			testkit.Equal(t, "operations with the id "+id, len(testkit.Must(r.OperationsWithID(r.ctx, id))(t)), want)
		}
	},
	"claims that wait together share a commit": func(t *testing.T, r *rig) {
		entered, release := make(chan struct{}), make(chan struct{})
		go r.update(r.ctx, nil, func(*tx) error { close(entered); <-release; return nil }) //nolint:errcheck // it only holds the writer
		<-entered
		before := r.disk.commits.Load()
		go func() {
			for len(r.jobs) < 100 {
				time.Sleep(time.Millisecond)
			}
			close(release)
		}()
		testkit.Equal(t, "winners", winners(100, func(i int) error { return r.try(fmt.Sprint(i), "e", "") }), 100)
		if commits := r.disk.commits.Load() - before; commits > 50 {
			t.Errorf("100 claims took %d commits", commits)
		}
	},
	"an approval is spent by one operation, on its own effect": func(t *testing.T, r *rig) {
		approval := r.approval("e")
		r.denied(r.try("other", "another effect", approval), denial.ApprovalRequired)
		testkit.Equal(t, "winners", winners(20, func(i int) error { return r.try(fmt.Sprint(i), "e", approval) }), 1)
		r.denied(r.try("late", "e", approval), denial.ApprovalSpent)
		testkit.Equal(t, "status", r.status(approval), Spent)
	},
	"an approval comes back only if nothing was sent under it": func(t *testing.T, r *rig) {
		approval := r.approval("e")
		r.ok(r.try("a", "e", approval))
		r.ok(r.end("a", Settlement{State: NotSent}))
		r.ok(r.try("b", "e", approval))
		r.ok(r.end("b", Settlement{State: Open}))
		r.ok(r.try("b", "e", approval))
		r.ok(r.end("b", Settlement{State: NotSent}))
		r.denied(r.try("a", "e", approval), denial.ApprovalSpent)
	},
	"a claim reads authority from the store, not from memory": func(t *testing.T, r *rig) {
		approval := r.approval("e")
		r.ok(r.update(r.ctx, nil, func(t *tx) error {
			grants.put(t, approval, &grant{Until: t.now.Add(time.Hour), Revoked: &alice})
			return nil
		}))
		testkit.Must(r.Lease(r.ctx, Authority{ApprovalID: approval}))(t).Release()
		r.denied(r.try("op", "e", approval), denial.ApprovalRevoked)
		testkit.Equal(t, "attempt", r.op("op").Attempts[0].Reason, denial.ApprovalRevoked.Reason)
	},
	"a voided approval is over": func(t *testing.T, r *rig) {
		approval := r.approval("e")
		r.ok(r.Void(r.ctx, approval, denial.DigestDiffers.Reason))
		r.denied(r.try("op", "e", approval), denial.ApprovalRevoked)
	},
	"a write with no id waits for the same effect": func(t *testing.T, r *rig) {
		try := func(id string) error {
			c := claimOf(id, "e", "")
			c.Exclusive = true
			return errOf(r.Claim(r.ctx, c))
		}
		r.ok(try("a"))
		r.denied(try("b"), denial.OperationInFlight)
		r.ok(r.end("a", Settlement{State: Unknown}))
		r.denied(try("b"), denial.OperationUnknown)
		testkit.Must(r.Resolve(r.ctx, alice, scope, "a", true))(t)
		r.ok(try("b"))
	},
	"a crash leaves unknown, until a person says that it did not run": func(t *testing.T, r *rig) {
		r.ok(r.try("op", "e", ""))
		r.refused(errOf(r.Resolve(r.ctx, alice, scope, "op", false)), "resolving a call in flight")
		r.crash()
		r.denied(r.try("op", "e", ""), denial.OperationUnknown)
		testkit.Equal(t, "reason", r.op("op").Attempts[0].Reason, reasonNodeDied)
		testkit.Must(r.Resolve(r.ctx, alice, scope, "op", false))(t)
		r.ok(r.try("op", "e", ""))
		records := r.log.of(receipts.KindOperationDecision)
		testkit.Equal(t, "records", fmt.Sprint(records[0].Review.Verdict, " ", records[1].Review.Verdict, " ", records[1].Reviewer), "unknown not_executed alice")
	},
	"only the request that holds a claim can settle it": func(t *testing.T, r *rig) {
		r.ok(r.try("op", "e", ""))
		r.refused(r.Settle(r.ctx, scope, "op", Settlement{State: NotSent, Receipt: "another"}), "another request's settlement")
		r.ok(r.end("op", Settlement{State: Unknown}))
		r.refused(r.end("op", Settlement{State: NotSent}), "unknown becoming not_sent")
		r.ok(r.end("op", Settlement{State: Completed}))
		r.refused(r.end("op", Settlement{State: NotSent}), "completed becoming not_sent")
	},
	"a claim whose commit is in doubt is taken back": func(t *testing.T, r *rig) {
		approval := r.approval("e")
		r.disk.fault.Store(int32(appliedButFailed))
		r.denied(r.try("op", "e", approval), denial.StoreUnavailable)
		r.mend()
		r.ok(r.try("op", "e", approval))
	},
	"an outcome that the store missed is recorded when it is back, and only once": func(t *testing.T, r *rig) {
		for id, f := range map[string]fault{"lost": lost, "applied": appliedButFailed} {
			r.ok(r.try(id, "e", ""))
			r.disk.fault.Store(int32(f))
			r.denied(r.end(id, Settlement{State: NotSent}), denial.StoreUnavailable)
			r.mend()
			r.ok(r.try(id, "e", ""))
			r.denied(r.try(id, "e", ""), denial.OperationInFlight)
		}
	},
	"a batch goes on exactly where it stood": func(t *testing.T, r *rig) {
		chunk := func(from int, approval string) error {
			c := claimOf("op", "e", approval)
			c.Operation.Committed, c.Operation.InFlight, c.Operation.Records = from, 20, 80
			return errOf(r.Claim(r.ctx, c))
		}
		first := r.approval("e")
		r.ok(chunk(0, first))
		r.ok(r.end("op", Settlement{State: Open, Committed: 20}))
		r.denied(chunk(0, first), denial.OperationInFlight)
		r.ok(chunk(20, first))
		r.crash()
		op := testkit.Must(r.Resolve(r.ctx, alice, scope, "op", true))(t)
		testkit.Equal(t, "after the chunk in doubt", fmt.Sprint(op.State, op.Committed), "stopped40")
		r.advance(DefaultApprovalLifetime)
		r.denied(chunk(40, first), denial.ApprovalExpired)
		r.advance(operationKept)
		r.ok(r.Sweep(r.ctx))
		fresh := r.approval("e")
		r.denied(chunk(0, fresh), denial.OperationInFlight)
		r.ok(chunk(40, fresh))
	},
	"a handle finds its operation": func(t *testing.T, r *rig) {
		r.ok(r.try("op", "e", ""))
		r.ok(r.end("op", Settlement{State: Task, TaskID: "h"}))
		r.denied(r.try("op", "e", ""), denial.OperationInFlight)
		op, _, err := r.OperationByTask(r.ctx, scope, "h")
		r.ok(err)
		testkit.Equal(t, "id", op.ID, "op")
		_, found, _ := r.OperationByTask(r.ctx, Scope{Principal: "other", Server: "deploy"}, "h")
		testkit.Equal(t, "found by another principal", found, false)
	},
	"one worker gets the lease, and revoke waits for it": func(t *testing.T, r *rig) {
		a, part := Authority{ApprovalID: r.approval("e")}, Part{scope, "op", 0}
		grant := func(int) error { return errOf(r.GrantExecution(r.ctx, part, a, time.Hour)) }
		r.denied(grant(0), denial.InvalidReference)
		r.ok(r.try("op", "e", a.ApprovalID))
		r.ok(r.end("op", Settlement{State: Unknown}))
		testkit.Equal(t, "winners", winners(10, grant), 1)
		r.ok(r.ReportExecution(r.ctx, part, false))
		testkit.Equal(t, "the lease ends with the approval", testkit.Must(r.GrantExecution(r.ctx, part, a, time.Hour))(t).Equal(testkit.Must(r.Review(r.ctx, a.ApprovalID))(t).ValidUntil), true)
		revoked := blocks(t, func() error { return r.Revoke(r.ctx, alice, a.ApprovalID) }, func() bool { return r.status(a.ApprovalID) == Revoked })
		r.ok(r.ReportExecution(r.ctx, part, true))
		revoked()
		testkit.Equal(t, "state", r.op("op").State, Completed)
		r.ok(r.ReportExecution(r.ctx, part, false))
		r.denied(grant(0), denial.OperationDuplicate)
		part.Index++
		r.denied(grant(0), denial.ApprovalRevoked)
	},
	"a full ledger retires finished operations early, and keeps the rest": func(t *testing.T, r *rig) {
		anonymous := claimOf("anonymous", "e", "")
		anonymous.Operation.Anonymous = true
		testkit.Must(r.Claim(r.ctx, anonymous))(t)
		r.ok(r.end("anonymous", Settlement{State: Completed}))
		for id, state := range map[string]State{"done": Completed, "open": Open} {
			r.ok(r.try(id, id, ""))
			r.ok(r.end(id, Settlement{State: state, Result: []byte(`"MARKER-` + id + `"`)}))
		}
		r.ok(r.update(r.ctx, nil, func(t *tx) error { t.Settled, t.dirty = t.Settled+ledgerBytes+1, true; return nil }))
		r.ok(r.Sweep(r.ctx))
		testkit.Equal(t, "result kept", r.stores("MARKER-done"), false)
		testkit.Equal(t, "remnants", r.rows()["retired"], 1)
		r.denied(r.try("done", "done", ""), denial.OperationDuplicate)
		r.ok(r.try("open", "open", ""))
	},
}

func TestAnEmptyEntryIsDamagedAndNotAbsent(t *testing.T) {
	x := tx{writes: []store.Entry{{Key: operations.key("name"), Value: []byte{}}}}
	if refusal, _ := x.run(func(t *tx) error { t.entry("name"); return nil }); refusal == nil {
		t.Error("an empty value was read as an operation that the ledger never held")
	}
}
