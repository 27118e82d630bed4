package review

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review/store"
	"github.com/waybill-proxy/waybill/receipts"
)

var (
	alice = Act{Reviewer: "alice", Reason: "because"}
	agent = policy.Caller{Principal: "agent", Tenant: "blue", RunID: "run-1", TaskID: "task-1"}
	scope = Scope{Tenant: "blue", Principal: "agent", Server: "deploy"}

	errInjected = errors.New("injected failure")
)

// memoryLog keeps records, unless it is full.
type memoryLog struct {
	mu      sync.Mutex
	records []receipts.Record
	full    atomic.Bool
}

func (l *memoryLog) Append(r *receipts.Record) error {
	if l.full.Load() {
		return errInjected
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records = append(l.records, *r)
	return nil
}

func (l *memoryLog) Get(_ context.Context, id receipts.ID) (receipts.Entry, error) {
	if len(l.find(func(r *receipts.Record) bool { return r.ID == id })) == 0 {
		return receipts.Entry{}, receipts.ErrNotFound
	}
	return receipts.Entry{}, nil
}

func (l *memoryLog) WithReserve(write func() error) error { return write() }

func (l *memoryLog) find(keep func(*receipts.Record) bool) (found []receipts.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.records {
		if keep(&r) {
			found = append(found, r)
		}
	}
	return found
}

func (l *memoryLog) of(kind receipts.Kind) []receipts.Record {
	return l.find(func(r *receipts.Record) bool { return r.Kind == kind })
}

// A fault says what becomes of each commit.
type fault int32

const (
	healthy fault = iota
	lost
	appliedButFailed
)

// rigged is a real store with a wall clock that the test moves, and commits that it can fail.
type rigged struct {
	store.Store
	rig     *rig
	fault   atomic.Int32
	commits atomic.Int64
	// unasked holds the tables of the keys that commits read without having wanted them.
	unasked sync.Map
}

type watched struct {
	store.Writer
	want    []store.Key
	unasked *sync.Map
}

func (w watched) Get(k store.Key) ([]byte, error) {
	if !slices.Contains(w.want, k) {
		w.unasked.Store(k.Table, true)
	}
	return w.Writer.Get(k)
}

type shifted struct {
	store.Writer
	by time.Duration
}

func (s shifted) Now() time.Time { return s.Writer.Now().Add(s.by) }

func (r *rigged) View(ctx context.Context, want []store.Key, fn func(store.Reader) error) error {
	return r.Store.View(ctx, want, func(reader store.Reader) error { return fn(shifted{reader.(store.Writer), r.rig.offset()}) })
}

func (r *rigged) Update(ctx context.Context, want []store.Key, fn func(store.Writer) error) error {
	r.commits.Add(1)
	f := fault(r.fault.Load())
	if f == lost {
		return errInjected
	}
	err := r.Store.Update(ctx, want, func(w store.Writer) error { return fn(shifted{watched{w, want, &r.unasked}, r.rig.offset()}) })
	if f == appliedButFailed {
		return errInjected
	}
	return err
}

// A rig is one store, and a service on it that can be restarted.
type rig struct {
	*Service
	t     *testing.T
	ctx   context.Context
	path  string
	url   string
	log   memoryLog
	disk  *rigged
	shift atomic.Int64
}

func newRig(t *testing.T, url string) *rig {
	r := &rig{t: t, ctx: t.Context(), path: filepath.Join(t.TempDir(), "review.db"), url: url}
	r.start()
	t.Cleanup(func() { r.ok(r.Close()) })
	return r
}

func (r *rig) offset() time.Duration   { return time.Duration(r.shift.Load()) }
func (r *rig) advance(d time.Duration) { r.shift.Add(int64(d)) }

func (r *rig) start() {
	var real store.Store
	if r.url == "" {
		real = testkit.Must(store.OpenBolt(r.path, time.Now))(r.t)
	} else {
		real = testkit.Must(store.OpenPostgres(r.ctx, r.url, nil))(r.t)
	}
	r.disk = &rigged{Store: real, rig: r}
	r.Service = testkit.Must(New(r.ctx, Config{
		Store: r.disk, Log: &r.log, Node: "n1", Serving: true, Outage: time.Hour,
		Now: func() time.Time { return time.Now().Add(r.offset()) },
	}))(r.t)
}

func (r *rig) restart() {
	r.ok(r.Close())
	r.start()
}

// crash ends the service with no last word, and starts another once it counts as dead.
func (r *rig) crash() {
	r.ok(r.shut())
	r.advance(deadAfter)
	r.start()
	r.ok(r.Sweep(r.ctx))
}

// mend ends a fault, and waits until the service has noticed.
func (r *rig) mend() {
	r.disk.fault.Store(int32(healthy))
	testkit.Eventually(r.t, "the store to be back", func() bool { return r.Err() == nil })
}

func (r *rig) ok(err error) {
	r.t.Helper()
	testkit.Check(r.t, err)
}

func errOf[T any](_ T, err error) error { return err }

func (r *rig) denied(err error, want denial.Cause) {
	r.t.Helper()
	if !want.In(err) {
		r.t.Fatalf("got %v, want %s", err, want.Reason)
	}
}

func (r *rig) refused(err error, what string) {
	r.t.Helper()
	if err == nil {
		r.t.Fatalf("%s was accepted", what)
	}
}

func contract(tool, schema string) Contract {
	return Contract{Proposed: Manifest{
		IssuedFor: IssuedFor{agent.Principal, agent.Tenant, agent.RunID, agent.TaskID},
		Server:    ManifestServer{Name: scope.Server, Identity: "deploy.test"},
		Method:    ManifestMethod{Name: tool, SchemaDigest: schema, Definition: jsontext.Value(`{"name":"\u0000 x"}`)},
	}}
}

func call(effect string) Call {
	return Call{Scope: scope, Tool: "release", Key: effect, InputDigest: "in-" + effect, CanonicalDigest: "out-" + effect, EffectHash: effect, Canonical: jsontext.Value(`{"n":9007199254740993,"s":"MARKER"}`)}
}

func (r *rig) approve(id string, terms Terms) Review {
	r.t.Helper()
	return testkit.Must(r.Approve(r.ctx, alice, terms, id))(r.t)[0]
}

func (r *rig) manifest(tool string) string {
	r.t.Helper()
	return r.approve(testkit.Must(r.OpenContract(r.ctx, contract(tool, "v1")))(r.t).ID, Terms{}).ManifestID
}

func (r *rig) approval(effect string) string {
	r.t.Helper()
	return r.approve(testkit.Must(r.OpenCall(r.ctx, call(effect)))(r.t).ID, Terms{}).ID
}

func (r *rig) status(id string) Status {
	r.t.Helper()
	return testkit.Must(r.Review(r.ctx, id))(r.t).Status
}

func claimOf(id, effect, approval string) Claim {
	return Claim{Operation: Operation{ID: id, Scope: scope, EffectHash: effect, ApprovalID: approval, Caller: agent}, Receipt: receipts.ID("r-" + id)}
}

func (r *rig) try(id, effect, approval string) error {
	return errOf(r.Claim(r.ctx, claimOf(id, effect, approval)))
}

func (r *rig) end(id string, with Settlement) error {
	with.Receipt = receipts.ID("r-" + id)
	return r.Settle(r.ctx, scope, id, with)
}

func (r *rig) op(id string) Operation {
	r.t.Helper()
	op, _, err := r.Operation(r.ctx, scope, id)
	r.ok(err)
	return op
}

// rows counts the rows of each table that has any.
func (r *rig) rows() map[store.Table]int {
	counts := map[store.Table]int{}
	r.ok(r.view(r.ctx, nil, func(t *tx) error {
		for _, name := range tables {
			if entries := testkit.Must(t.reader.Scan(name, "", store.End, 1<<30))(r.t); len(entries) > 0 {
				counts[name] = len(entries)
			}
		}
		return nil
	}))
	return counts
}

// blocks starts f, and returns a function that waits for it. The test fails if f
// has returned by the time that reached is true and a few more polls have passed.
func blocks(t *testing.T, f func() error, reached func() bool) (wait func()) {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- f() }()
	testkit.Eventually(t, "the decision to be stored", reached)
	select {
	case err := <-done:
		t.Fatalf("it returned (%v) while a lease was open", err)
	case <-time.After(60 * time.Millisecond):
	}
	return func() {
		t.Helper()
		testkit.Check(t, <-done)
	}
}

// hold takes a lease that cannot lapse however slowly the test runs.
func hold(t *testing.T, s *Service, a Authority) *Lease {
	l := testkit.Must(s.Lease(t.Context(), a))(t)
	s.leases.mu.Lock()
	defer s.leases.mu.Unlock()
	l.until = time.Now().Add(time.Hour)
	return l
}
