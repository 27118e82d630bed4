package review

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/review/store"
)

// join adds a node on the real clock.
func join(t *testing.T, url, name string) *rig {
	r := &rig{t: t, ctx: t.Context()}
	r.Service = testkit.Must(New(r.ctx, Config{URL: url, Log: &r.log, Node: name, Serving: true, Outage: leaseLifetime + time.Second}))(t)
	t.Cleanup(func() { r.ok(r.Close()) })
	return r
}

func TestFleet(t *testing.T) {
	postgres := testkit.StartPostgres(t, "fsync=off")
	test := func(name string, f func(t *testing.T, url string)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f(t, postgres.Database(t))
		})
	}

	test("a node that is cut off stops, is waited out, and recovers", func(t *testing.T, url string) {
		link := testkit.NewLink(t, postgres.Addr)
		a, b := join(t, url, "a"), join(t, strings.Replace(url, postgres.Addr, link.Addr, 1), "b")
		manifest := Authority{ManifestID: a.manifest("release")}
		b.ok(b.try("op", "e", ""))
		var cut atomic.Bool
		b.OnChange(func() { cut.Store(b.Halted() != nil) })

		link.Cut()
		halted := make(chan error)
		go func() { halted <- a.Halt(a.ctx, alice) }()
		a.ok(a.Revoke(a.ctx, alice, manifest.ManifestID))
		b.denied(errOf(b.Lease(b.ctx, manifest)), denial.StoreUnavailable)
		a.ok(<-halted)
		b.denied(b.Halted(), denial.HaltUnconfirmed)
		testkit.Eventually(t, "b to cut its streams", cut.Load)
		a.ok(a.Resume(a.ctx, alice))
		testkit.Eventually(t, "b's call to become unknown", func() bool { return a.op("op").State == Unknown })
		a.denied(a.try("op", "e", ""), denial.OperationUnknown)
		testkit.Equal(t, "presence", testkit.Must(a.Nodes(a.ctx))(t)[1].Presence, Silent)

		b.denied(b.end("op", Settlement{State: Completed}), denial.StoreUnavailable)
		link.Mend()
		testkit.Eventually(t, "b to recover", func() bool { return b.Err() == nil && b.Halted() == nil })
		b.denied(errOf(b.Lease(b.ctx, manifest)), denial.ApprovalRevoked)
		testkit.Equal(t, "the outcome that b kept", a.op("op").State, Completed)
	})

	test("a write's commits fetch all that they read in one round trip", func(t *testing.T, url string) {
		r := newRig(t, url)
		approval := r.approval("e")
		r.disk.unasked.Clear()
		r.ok(r.try("op", "e", approval))
		r.ok(r.end("op", Settlement{State: Completed}))
		for _, k := range []store.Key{operations.key(""), retired.key(""), effects.key(""), grants.key(""), reviews.key("")} {
			if _, read := r.disk.unasked.Load(k.Table); read {
				t.Errorf("a row of %s took a round trip of its own", k.Table)
			}
		}
	})

	test("a settlement keeps what another node added since the claim", func(t *testing.T, url string) {
		a, b := join(t, url, "a"), join(t, url, "b")
		lease := func() error {
			return errOf(b.GrantExecution(b.ctx, Part{scope, "op", 0}, Authority{}, time.Millisecond))
		}
		a.ok(a.try("op", "e", ""))
		b.ok(lease())
		a.ok(a.end("op", Settlement{State: Completed}))
		b.denied(lease(), denial.OperationDuplicate)
	})

	test("what one node decides holds on the other when the call returns", func(t *testing.T, url string) {
		a, b := join(t, url, "a"), join(t, url, "b")
		token, _, err := a.OpenRun(a.ctx, agent, 0)
		a.ok(err)
		testkit.Must(b.Run(b.ctx, token))(t)
		manifest := Authority{ManifestID: a.manifest("release")}
		testkit.Equal(t, "b's manifests", len(b.Manifests(&agent, "deploy", "release")), 1)

		approval := a.approval("e")
		testkit.Equal(t, "winners", winners(20, func(i int) error { return []*rig{a, b}[i%2].try(fmt.Sprint(i), "e", approval) }), 1)

		lease := hold(t, b.Service, manifest)
		revoked := blocks(t, func() error { return a.Revoke(a.ctx, alice, manifest.ManifestID) }, func() bool { return len(b.Manifests(&agent, "deploy", "")) == 0 })
		lease.Release()
		revoked()
		b.denied(errOf(b.Lease(b.ctx, manifest)), denial.ApprovalRevoked)

		a.ok(a.PutHop(a.ctx, [32]byte{}, Hop{Count: 1}))
		testkit.Equal(t, "takers of one hop", winners(10, func(i int) error {
			if _, found, _ := []*rig{a, b}[i%2].TakeHop(a.ctx, [32]byte{}); found {
				return nil
			}
			return errInjected
		}), 1)

		a.ok(a.EndRun(a.ctx, token))
		b.denied(errOf(b.Run(b.ctx, token)), denial.CredentialsRequired)
		a.ok(a.Halt(a.ctx, alice))
		b.denied(b.Halted(), denial.Halted)
	})

	test("a node that missed more changes than are kept reads everything again", func(t *testing.T, url string) {
		a := join(t, url, "a")
		idle := testkit.Must(New(a.ctx, Config{URL: url, Log: &memoryLog{}}))(t)
		defer idle.Close()
		idle.stop()
		idle.chores.Wait()
		a.manifest("release")
		a.ok(a.update(a.ctx, nil, func(t *tx) error {
			for range changesKept {
				t.announce(reviews.key("none"))
			}
			return nil
		}))
		a.ok(idle.refresh(a.ctx))
		testkit.Equal(t, "manifests", len(idle.AllManifests()), 1)
	})

	test("a node forgets what a database that went back in time has lost", func(t *testing.T, url string) {
		a := join(t, url, "a")
		testkit.Exec(t, url, "CREATE TABLE backup AS TABLE waybill_entries")
		a.manifest("release")
		testkit.Exec(t, url, `SELECT pg_advisory_xact_lock(x'57617962696c6c'::bigint); DELETE FROM waybill_entries; INSERT INTO waybill_entries TABLE backup`)
		testkit.Eventually(t, "the manifest to go", func() bool { return len(a.AllManifests()) == 0 })
		a.ok(join(t, url, "b").Halt(a.ctx, alice))
		a.denied(a.Halted(), denial.Halted)
	})

	test("the list shows an odd policy and a cloned state folder", func(t *testing.T, url string) {
		nodes := []*rig{join(t, url, "a"), join(t, url, "b"), join(t, url, "c"), join(t, url, "c")}
		for i, digest := range []string{"odd", "usual", "usual", "usual"} {
			nodes[i].Publish(Profile{RulesDigest: digest})
		}
		testkit.Eventually(t, "the list", func() bool {
			list := ""
			for _, n := range testkit.Must(nodes[0].Nodes(t.Context()))(t) {
				list += fmt.Sprintln(n.Name, n.PolicyDiffers, n.Cloned)
			}
			return list == "a true false\nb false false\nc false true\n"
		})
	})

	test("a move loses nothing, and leaves nothing usable behind", func(t *testing.T, url string) {
		config := Config{Path: filepath.Join(t.TempDir(), "review.db"), Log: &memoryLog{}, Node: "a"}
		r := &rig{t: t, ctx: t.Context(), Service: testkit.Must(New(t.Context(), config))(t)}
		token, _, err := r.OpenRun(r.ctx, agent, 0)
		r.ok(err)
		r.manifest("release")
		approval, pending := r.approval("e"), testkit.Must(r.OpenCall(r.ctx, call("pending")))(t).ID
		testkit.Equal(t, "claims", winners(2*sweepPage+1, func(i int) error {
			if err := r.try(fmt.Sprint(i), "bulk", ""); err != nil {
				return err
			}
			return r.end(fmt.Sprint(i), Settlement{State: Completed})
		}), 2*sweepPage+1)
		r.ok(r.try("in flight", "other", ""))
		r.ok(r.Halt(r.ctx, alice))
		r.ok(r.shut())
		r.Service = testkit.Must(New(r.ctx, config))(t)
		r.ok(r.update(r.ctx, nil, func(*tx) error { return nil }))
		before := r.rows()
		r.ok(r.Close())

		shared := config
		shared.URL = url
		r.refused(errOf(New(r.ctx, shared)), "a shared store in place of an embedded one that was not moved")
		shared.URL = postgres.Database(t)
		join(t, shared.URL, "busy")
		r.refused(errOf(Move(r.ctx, shared)), "a move under a running node")
		r.ok(testkit.Must(New(r.ctx, config))(t).Close())

		shared.URL = url
		moved := testkit.Must(Move(r.ctx, shared))(t)
		delete(before, store.Table(heads))
		delete(before, store.Table(changes))
		testkit.Equal(t, "rows", fmt.Sprint(moved), fmt.Sprint(before))
		testkit.Equal(t, "a second move", len(testkit.Must(Move(r.ctx, shared))(t)), 0)
		r.refused(errOf(New(r.ctx, config)), "the embedded store after its move")

		r.Service = testkit.Must(New(r.ctx, shared))(t)
		defer r.Close()
		r.denied(r.Halted(), denial.Halted)
		r.ok(r.Resume(r.ctx, alice))
		testkit.Equal(t, "manifests", len(r.Manifests(testkit.Must(r.Run(r.ctx, token))(t), "deploy", "release")), 1)
		testkit.Equal(t, "pending arguments", string(testkit.Must(r.Review(r.ctx, pending))(t).Call.Canonical), string(call("").Canonical))
		r.denied(r.try("200", "bulk", ""), denial.OperationDuplicate)
		r.denied(r.try("in flight", "other", ""), denial.OperationUnknown)
		r.ok(r.try("op", "e", approval))
		shared.URL = postgres.Database(t)
		r.refused(errOf(Move(r.ctx, shared)), "a move of the stale copy into another database")
	})
}
