package receipts

import (
	"errors"
	"iter"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/waybill-proxy/waybill/receipts/durable"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLog(t testing.TB, o Options) *Log {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "log")
	check(t, Create(dir, Options{Node: "node-1", KeyFile: o.KeyFile}))
	return openLog(t, dir, o)
}

func openLog(t testing.TB, dir string, o Options) *Log {
	t.Helper()
	l, err := Open(dir, o)
	check(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func reopen(t testing.TB, l *Log) *Log {
	t.Helper()
	check(t, l.Close())
	return openLog(t, l.folder.Dir, l.options)
}

func collect[T any](t testing.TB, all iter.Seq2[T, error]) (values []T) {
	t.Helper()
	for value, err := range all {
		check(t, err)
		values = append(values, value)
	}
	return values
}

// exchange returns the two records of an ordinary intercepted request.
func exchange(run string) (intent, receipt *Record) {
	addr := netip.AddrFrom4([4]byte{203, 0, 113, 7})
	intent = &Record{
		Kind: KindIntent, ReceiptID: NewID(), RunID: run, Principal: "ci-agents", Tenant: "tenant-blue",
		ClientAddress: netip.AddrFrom4([4]byte{198, 51, 100, 9}), Server: "api", BindingVersion: 7, PolicyVersion: "policy-41",
		PolicyDigest:    "sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
		RequestedOrigin: "https://api.example:443", ResolvedAddresses: []netip.Addr{addr}, ConnectedAddress: addr,
		TLSSPKISHA256: "sha256/n4bQgYhMfWWaL+qgxVrQFaO/TxsrC4Is0V1sFbDwCgg=", ProxyRoute: "direct",
		Inspection: Intercepted, Method: "POST", Path: "/v2/", Decision: DispatchAllowed,
	}
	r := *intent
	r.Kind, r.ID, r.ReceiptID, r.Status, r.Outcome, r.BoundaryResult = KindReceipt, intent.ReceiptID, "", 200, Completed, BoundaryPass
	r.BodySent, r.BytesSent, r.BytesReceived, r.RedirectsObserved = new(true), new(int64(400)), new(int64(400)), new(0)
	r.BodySHA256 = "sha256:" + string(NewID()+NewID())
	return intent, &r
}

// fill adds n requests of a run, and signs them.
func fill(t testing.TB, l *Log, run string, n int) {
	t.Helper()
	for i := range n {
		intent, receipt := exchange(run)
		l.AppendLater(intent)
		if i%1000 == 999 {
			check(t, l.Append(receipt))
		} else {
			l.AppendLater(receipt)
		}
	}
	check(t, l.Flush())
}

// exported returns the lines that `receipts export` would print.
func exported(t testing.TB, l *Log, q Query) (all []string) {
	t.Helper()
	q.Intents = true
	for _, p := range collect(t, l.Prove(t.Context(), q)) {
		all = append(all, string(p.AppendLine(nil)))
	}
	return all
}

func verifyText(t testing.TB, o VerifyOptions, text ...string) (Report, error) {
	return VerifyExport(t.Context(), strings.NewReader(strings.Join(text, "")), o)
}

// refused checks that a verification failed, and why.
func refused(t testing.TB, why string) func(Report, error) {
	return func(report Report, err error) {
		t.Helper()
		if !errors.Is(err, ErrNotVerified) || !strings.Contains(err.Error(), why) {
			t.Errorf("got %+v and error %v, want a failure that says %q", report, err, why)
		}
	}
}

// verified checks that a verification passed, and what it proved.
func verified(t testing.TB, records int, complete bool) func(Report, error) {
	return func(report Report, err error) {
		t.Helper()
		if err != nil || report.Records != int64(records) || report.Complete != complete ||
			strings.Contains(report.Completeness, "unproven") == complete {
			t.Errorf("got %+v and error %v, want %d records and complete=%t", report, err, records, complete)
		}
	}
}

// A faultyDisk fails the operations that fail selects, before they take effect.
type faultyDisk struct {
	fail atomic.Pointer[func(durable.Op) bool]
}

func (d *faultyDisk) do(op durable.Op, _ string, effect func() error) error {
	if fail := d.fail.Load(); fail != nil && (*fail)(op) {
		return syscall.ENOSPC
	}
	return effect()
}

func (d *faultyDisk) failing(ops ...durable.Op) {
	d.fail.Store(new(func(op durable.Op) bool { return slices.Contains(ops, op) }))
}

// crash returns a copy of a log's folder as a SIGKILL would leave it now.
func crash(t testing.TB, l *Log) string {
	t.Helper()
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	dir := filepath.Join(t.TempDir(), "log")
	check(t, os.CopyFS(dir, os.DirFS(l.folder.Dir)))
	return dir
}

func compactTokens(batch []Proven) []string {
	tokens := make([]string, len(batch))
	for i := range batch {
		tokens[i] = string(AppendCompactToken(nil, batch, i))
	}
	return tokens
}

// segmentedLog has three segments, with a record in the last.
func segmentedLog(t *testing.T) *Log {
	t.Helper()
	l := newLog(t, Options{SegmentBytes: 40 << 10})
	for l.Status().Segments < 3 {
		fill(t, l, "run-1", 100)
	}
	fill(t, l, "run-1", 1)
	return l
}
