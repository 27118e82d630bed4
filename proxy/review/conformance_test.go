package review

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/review/store"
	"github.com/waybill-proxy/waybill/receipts"
)

type suite map[string]func(*testing.T, *rig)

// TestConformance runs every rule on both stores.
func TestConformance(t *testing.T) {
	run := func(t *testing.T, url func(testing.TB) string) {
		for _, cases := range []suite{switchCases, reviewCases, ledgerCases} {
			for _, name := range slices.Sorted(maps.Keys(cases)) {
				t.Run(name, func(t *testing.T) { cases[name](t, newRig(t, url(t))) })
			}
		}
	}
	t.Run("embedded", func(t *testing.T) { run(t, func(testing.TB) string { return "" }) })
	t.Run("postgres", func(t *testing.T) {
		url := testkit.StartPostgres(t, "fsync=off").Database(t)
		run(t, func(t testing.TB) string {
			testkit.Exec(t, url, "DROP TABLE IF EXISTS waybill_entries, waybill_migrations")
			return url
		})
	})
}

var switchCases = suite{
	"a token outlives a restart, is stored only as a hash, and ends with its run": func(t *testing.T, r *rig) {
		token, _, err := r.OpenRun(r.ctx, agent, 0)
		r.ok(err)
		r.restart()
		testkit.Equal(t, "task", testkit.Must(r.Run(r.ctx, token))(t).TaskID, "task-1")
		r.denied(errOf(r.Run(r.ctx, token+"x")), denial.CredentialsRequired)
		testkit.Equal(t, "the token is stored", r.stores(token), false)

		var cut atomic.Bool
		r.OnChange(func() { cut.Store(errOf(r.Run(r.ctx, token)) != nil) })
		r.ok(r.EndRun(r.ctx, token))
		testkit.Equal(t, "a listener saw the end before EndRun returned", cut.Load(), true)
		r.ok(r.EndRun(r.ctx, token))
		testkit.Equal(t, "starts", len(r.log.of(receipts.KindRunStart)), 1)
		testkit.Equal(t, "ends", len(r.log.of(receipts.KindRunEnd)), 1)
	},
	"a token expires, and its end is recorded": func(t *testing.T, r *rig) {
		token, _, err := r.OpenRun(r.ctx, agent, time.Hour)
		r.ok(err)
		r.advance(time.Hour + time.Second)
		r.denied(errOf(r.Run(r.ctx, token)), denial.CredentialsRequired)
		r.ok(r.Sweep(r.ctx))
		testkit.Eventually(t, "the run's end", func() bool { return len(r.log.of(receipts.KindRunEnd)) == 1 })
	},
	"a kept run ends after its keeper falls silent, and never later than it would have": func(t *testing.T, r *rig) {
		kept, _, err := r.OpenRun(r.ctx, agent, time.Hour)
		r.ok(err)
		dropped, _, err := r.OpenRun(r.ctx, agent, time.Hour)
		r.ok(err)
		r.ok(r.KeepRun(r.ctx, dropped, "secret", 25*time.Minute))
		r.denied(r.KeepRun(r.ctx, dropped, "a guess", time.Hour), denial.CredentialsRequired)
		for range 3 {
			r.ok(r.KeepRun(r.ctx, kept, "secret", 25*time.Minute))
			r.advance(19 * time.Minute)
			r.ok(r.Sweep(r.ctx))
		}
		r.ok(errOf(r.Run(r.ctx, kept)))
		r.denied(r.KeepRun(r.ctx, dropped, "secret", time.Hour), denial.CredentialsRequired)
		r.advance(4 * time.Minute)
		r.denied(errOf(r.Run(r.ctx, kept)), denial.CredentialsRequired)
		r.ok(r.Sweep(r.ctx))
		testkit.Eventually(t, "both ends", func() bool { return len(r.log.of(receipts.KindRunEnd)) == 2 })
	},
	"a halt outlives a crash, and stops claims and leases": func(t *testing.T, r *rig) {
		r.ok(r.Halt(r.ctx, alice))
		r.crash()
		r.denied(r.Halted(), denial.Halted)
		r.denied(r.try("op", "e", ""), denial.Halted)
		r.denied(errOf(r.Lease(r.ctx, Authority{})), denial.Halted)
		r.ok(r.Resume(r.ctx, alice))
		r.ok(r.Halted())
		r.ok(r.try("op", "e", ""))
		testkit.Equal(t, "who halted", r.log.of(receipts.KindHalt)[0].Reviewer, "alice")
	},
	"halt and revoke wait out an open lease": func(t *testing.T, r *rig) {
		a := Authority{ManifestID: r.manifest("release")}
		lease := hold(t, r.Service, a)
		revoked := blocks(t, func() error { return r.Revoke(r.ctx, alice, a.ManifestID) }, func() bool { return len(r.Manifests(&agent, "deploy", "")) == 0 })
		r.denied(errOf(r.Lease(r.ctx, a)), denial.ApprovalRevoked)
		halted := blocks(t, func() error { return r.Halt(r.ctx, alice) }, func() bool { return r.Halted() != nil })
		lease.Release()
		revoked()
		halted()
	},
	"a decision made while the log is full is recorded once, even after a crash": func(t *testing.T, r *rig) {
		r.log.full.Store(true)
		r.ok(r.Halt(r.ctx, alice))
		r.denied(r.Halted(), denial.Halted)
		r.crash()
		r.log.full.Store(false)
		r.ok(r.Sweep(r.ctx))
		r.crash()
		testkit.Equal(t, "halt records", len(r.log.of(receipts.KindHalt)), 1)
	},
	"hops are a multiset that forgets after 30 seconds": func(t *testing.T, r *rig) {
		take := func(key byte) int {
			h, _, err := r.TakeHop(r.ctx, [32]byte{key})
			r.ok(err)
			return h.Count
		}
		for count := 1; count <= 3; count++ {
			r.ok(r.PutHop(r.ctx, [32]byte{1}, Hop{Count: count, Credentials: [][32]byte{{7}}}))
			r.advance(time.Second)
		}
		testkit.Equal(t, "another key", take(2), 0)
		testkit.Equal(t, "first", take(1), 1)
		testkit.Equal(t, "second", take(1), 2)
		r.advance(hopLifetime)
		testkit.Equal(t, "expired", take(1), 0)
	},
	"a mark only rises, and a secret never changes": func(t *testing.T, r *rig) {
		at := time.Date(2030, 1, 2, 3, 4, 5, 6, time.UTC)
		testkit.Must(r.Advance(r.ctx, "deploy", at))(t)
		secret := testkit.Must(r.Secret(r.ctx, "k"))(t)
		r.restart()
		testkit.Equal(t, "mark", testkit.Must(r.Advance(r.ctx, "deploy", at.Add(-1)))(t).Equal(at), true)
		testkit.Equal(t, "raised mark", testkit.Must(r.Advance(r.ctx, "deploy", at.Add(1)))(t).Equal(at.Add(1)), true)
		testkit.Equal(t, "secret", string(testkit.Must(r.Secret(r.ctx, "k"))(t)), string(secret))
	},
	"a clock set back revives nothing, and time still passes": func(t *testing.T, r *rig) {
		old := r.approval("old")
		r.advance(time.Hour)
		r.ok(r.Sweep(r.ctx))
		r.advance(-2 * time.Hour)
		for range 2 {
			r.denied(r.try("op", "old", old), denial.ApprovalExpired)
			r.denied(errOf(r.Lease(r.ctx, Authority{ApprovalID: old})), denial.ApprovalExpired)
			testkit.Equal(t, "status", r.status(old), Expired)
			r.crash()
		}
		fresh := r.approval("fresh")
		testkit.Must(r.Lease(r.ctx, Authority{ApprovalID: fresh}))(t).Release()
		r.advance(DefaultApprovalLifetime)
		r.denied(r.try("op2", "fresh", fresh), denial.ApprovalExpired)
	},
	"what ordinary traffic asks needs no store": func(t *testing.T, r *rig) {
		token, _, err := r.OpenRun(r.ctx, agent, 0)
		r.ok(err)
		r.manifest("release")
		r.disk.fault.Store(int32(lost))
		r.denied(r.try("op", "e", ""), denial.StoreUnavailable)
		r.ok(r.Halted())
		testkit.Equal(t, "manifests", len(r.Manifests(testkit.Must(r.Run(r.ctx, token))(t), "deploy", "release")), 1)
		r.mend()
	},
}

// stores reports whether text is anywhere in the store.
func (r *rig) stores(text string) (found bool) {
	r.ok(r.view(r.ctx, nil, func(t *tx) error {
		for _, name := range tables {
			for _, e := range testkit.Must(t.reader.Scan(name, "", store.End, 1<<30))(r.t) {
				found = found || strings.Contains(e.Name+string(e.Value), text)
			}
		}
		return nil
	}))
	return found
}

var reviewCases = suite{
	"the same contract joins one review, from any run, with no write": func(t *testing.T, r *rig) {
		first := testkit.Must(r.OpenContract(r.ctx, contract("release", "v1")))(t)
		again := contract("release", "v1")
		again.Proposed.IssuedFor.RunID, again.Proposed.Server.Version = "run-2", "9.9"
		testkit.Equal(t, "id", testkit.Must(r.OpenContract(r.ctx, again))(t).ID, first.ID)
		r.disk.fault.Store(int32(lost))
		testkit.Equal(t, "id from memory", testkit.Must(r.OpenContract(r.ctx, again))(t).ID, first.ID)
		r.mend()
		changed := contract("release", "v2")
		testkit.Must(r.OpenContract(r.ctx, changed))(t)
		testkit.Equal(t, "the first, once the tool has changed", testkit.Must(r.Review(r.ctx, first.ID))(t).Status, Closed)
		changed = contract("release", "v3")
		changed.Audience = 1
		testkit.Must(r.OpenContract(r.ctx, changed))(t)
		testkit.Equal(t, "pending", len(testkit.Must(r.Reviews(r.ctx, Filter{}))(t)), 2)
	},
	"an approval issues a standing manifest for 30 days, to that principal alone": func(t *testing.T, r *rig) {
		id := r.manifest("release")
		r.restart()
		other := agent
		other.RunID = "run-2"
		m := r.Manifests(&other, "deploy", "release")[0]
		testkit.Equal(t, "class", m.Effects.Class, Write)
		testkit.Equal(t, "lifetime", m.ExpiresAt.Sub(m.Issued.At), DefaultManifestLifetime)
		testkit.Equal(t, "definition", string(m.Method.Definition), `{"name":"\u0000 x"}`)
		for _, other.Tenant = range []string{"red", ""} {
			testkit.Equal(t, "another tenant's manifests", len(r.Manifests(&other, "deploy", "release")), 0)
		}
		record := r.log.of(receipts.KindReviewDecision)[0]
		testkit.Equal(t, "record", fmt.Sprint(record.Reviewer, record.ReviewReason, record.Review.Verdict, record.Review.ManifestID), "alicebecauseapproved"+id)
		r.advance(DefaultManifestLifetime)
		r.denied(errOf(r.Lease(r.ctx, Authority{ManifestID: id})), denial.ApprovalExpired)
	},
	"a renewal replaces the old manifest, unless it is for one run": func(t *testing.T, r *rig) {
		old := r.manifest("release")
		renew := func(schema string, terms Terms) string {
			c := contract("release", schema)
			c.OldManifestID = old
			opened := testkit.Must(r.OpenContract(r.ctx, c))(t)
			testkit.Equal(t, "kind", opened.Kind, KindRenewal)
			return r.approve(opened.ID, terms).ManifestID
		}
		other := agent
		other.RunID = "run-2"
		narrow := renew("v2", Terms{ThisRun: true, Class: ReadOnly})
		testkit.Equal(t, "this run's", r.Manifests(&agent, "deploy", "release")[0].ID, narrow)
		testkit.Equal(t, "another run's", r.Manifests(&other, "deploy", "release")[0].ID, old)
		renew("v3", Terms{})
		testkit.Equal(t, "another run's count", len(r.Manifests(&other, "deploy", "release")), 1)
		r.denied(errOf(r.Lease(r.ctx, Authority{ManifestID: old})), denial.ApprovalRevoked)
	},
	"a rejected contract stays so until the rejection is revoked": func(t *testing.T, r *rig) {
		id := testkit.Must(r.OpenContract(r.ctx, contract("release", "v1")))(t).ID
		testkit.Must(r.Reject(r.ctx, alice, id, "draft"))(t)
		testkit.Equal(t, "safer tool", testkit.Must(r.OpenContract(r.ctx, contract("release", "v1")))(t).Alternative, "draft")
		r.refused(errOf(r.Approve(r.ctx, alice, Terms{}, id)), "approving a rejected review")
		r.ok(r.Revoke(r.ctx, alice, id))
		testkit.Equal(t, "status", testkit.Must(r.OpenContract(r.ctx, contract("release", "v1")))(t).Status, Pending)
	},
	"several reviews are approved together or not at all": func(t *testing.T, r *rig) {
		id := testkit.Must(r.OpenContract(r.ctx, contract("release", "v1")))(t).ID
		if _, err := r.Approve(r.ctx, alice, Terms{}, id, "rev-none"); !errors.Is(err, ErrNotFound) {
			t.Fatalf("got %v", err)
		}
		testkit.Equal(t, "status", r.status(id), Pending)
		testkit.Equal(t, "manifests", len(r.AllManifests()), 0)
		testkit.Equal(t, "records", len(r.log.of(receipts.KindReviewDecision)), 0)
		r.refused(r.Revoke(r.ctx, alice, id), "revoking a pending review")
	},
	"a manifest is revoked by either id, and its id is never issued again": func(t *testing.T, r *rig) {
		state, _ := r.Manifest(r.manifest("release"))
		written := contract("inspect", "v1").Proposed
		written.ID = "cap-mine"
		testkit.Must(r.Import(r.ctx, alice, written))(t)
		for _, id := range []string{state.ReviewID, "cap-mine", state.ID, "cap-mine"} {
			r.ok(r.Revoke(r.ctx, alice, id))
		}
		testkit.Equal(t, "manifests", len(r.Manifests(&agent, "deploy", "")), 0)
		testkit.Equal(t, "revocations", len(r.log.find(func(r *receipts.Record) bool { return r.Review.Verdict == receipts.VerdictRevoked })), 2)
		r.refused(errOf(r.Import(r.ctx, alice, written)), "a second manifest with one id")
	},
	"pending reviews are bounded by principal, and a large one counts for more": func(t *testing.T, r *rig) {
		r.SetPendingLimit(2)
		first := testkit.Must(r.OpenCall(r.ctx, call("a")))(t)
		large := call("large")
		large.Canonical = []byte(`"` + strings.Repeat("x", pendingUnit) + `"`)
		r.denied(errOf(r.OpenCall(r.ctx, large)), denial.TooManyReviews)
		testkit.Must(r.OpenCall(r.ctx, call("b")))(t)
		r.denied(errOf(r.OpenCall(r.ctx, call("c"))), denial.TooManyReviews)
		testkit.Equal(t, "joined", testkit.Must(r.OpenCall(r.ctx, call("a")))(t).ID, first.ID)
		large.Principal = "other"
		testkit.Must(r.OpenCall(r.ctx, large))(t)
		testkit.Must(r.Reject(r.ctx, alice, first.ID, ""))(t)
		testkit.Must(r.OpenCall(r.ctx, call("c")))(t)
	},
	"a waiter learns the decision, and can use it at once": func(t *testing.T, r *rig) {
		id := testkit.Must(r.OpenCall(r.ctx, call("e")))(t).ID
		done := blocks(t, func() error {
			_, err := r.Wait(r.ctx, id)
			lease, leaseErr := r.Lease(r.ctx, Authority{ApprovalID: id})
			lease.Release()
			return errors.Join(err, leaseErr)
		}, func() bool { return true })
		r.approve(id, Terms{})
		done()
	},
	"a live approval is found among many later reviews of its input": func(t *testing.T, r *rig) {
		live := r.approval("e")
		for i := range 2 * similarKept {
			c := call("e")
			c.Key = fmt.Sprint(i)
			testkit.Must(r.Reject(r.ctx, alice, testkit.Must(r.OpenCall(r.ctx, c))(t).ID, ""))(t)
		}
		found := testkit.Must(r.CallReviews(r.ctx, scope, "release", "in-e", "another"))(t)
		testkit.Equal(t, "found", len(found), similarKept+2)
		testkit.Equal(t, "oldest", found[len(found)-1].ID, live)
	},
	"arguments are for the reviewer alone, and expire": func(t *testing.T, r *rig) {
		id := r.approval("e")
		testkit.Equal(t, "arguments", string(testkit.Must(r.Review(r.ctx, id))(t).Call.Canonical), string(call("e").Canonical))
		testkit.Equal(t, "in the log", len(r.log.find(func(r *receipts.Record) bool { return strings.Contains(string(encode(r)), "MARKER") })), 0)
		r.advance(callLifetime + time.Second)
		testkit.Equal(t, "shown", len(testkit.Must(r.Review(r.ctx, id))(t).Call.Canonical), 0)
		r.ok(r.Sweep(r.ctx))
		testkit.Equal(t, "stored", r.stores("MARKER"), false)
	},
	"in time only unknown operations and the ids that ran are left": func(t *testing.T, r *rig) {
		_, _, err := r.OpenRun(r.ctx, agent, 0)
		r.ok(err)
		r.ok(r.Revoke(r.ctx, alice, r.manifest("release")))
		testkit.Must(r.OpenCall(r.ctx, call("unanswered")))(t)
		r.ok(r.PutHop(r.ctx, [32]byte{}, Hop{}))
		r.ok(r.Share(r.ctx, []Copy{{ID: "copy", RunID: "run-1", Time: r.Now()}}))
		for id, state := range map[string]State{"done": Completed, "lost": Unknown, "unsent": NotSent, "task": Task} {
			r.ok(r.try(id, id, r.approval(id)))
			testkit.Must(r.GrantExecution(r.ctx, Part{scope, id, 0}, Authority{}, time.Millisecond))(t)
			r.ok(r.end(id, Settlement{State: state, TaskID: map[State]string{Task: "handle"}[state]}))
		}
		r.advance(DefaultManifestLifetime + decisionKept + time.Hour)
		r.ok(errors.Join(r.Sweep(r.ctx), r.dropOldCopies(r.ctx), r.Sweep(r.ctx)))
		left := r.rows()
		maps.DeleteFunc(left, func(name store.Table, _ int) bool {
			return slices.Contains([]store.Table{"head", "changes", "members", "outbox"}, name)
		})
		testkit.Equal(t, "rows", fmt.Sprint(left), "map[effects:1 operations:1 retired:2]")
		r.denied(r.try("done", "done", ""), denial.OperationDuplicate)
		r.denied(r.try("done", "other", ""), denial.OperationEffectChanged)
		r.denied(r.try("task", "task", ""), denial.OperationDuplicate)
		r.denied(r.try("lost", "lost", ""), denial.OperationUnknown)
		r.ok(r.try("unsent", "unsent", ""))
	},
}
