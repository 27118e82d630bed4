package receipts

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/waybill-proxy/waybill/receipts/durable"
)

func TestOpenAndCreateSayWhatIsWrong(t *testing.T) {
	l := newLog(t, Options{})
	dir := l.folder.Dir
	if _, err := Open(dir, Options{}); !errors.Is(err, ErrLocked) {
		t.Errorf("a second Open gave %v", err)
	}
	fill(t, l, "", 1)
	check(t, l.Close())
	if err := l.Append(&Record{Kind: KindReceipt}); !errors.Is(err, ErrClosed) {
		t.Errorf("Append after Close gave %v", err)
	}
	if err := Create(dir, Options{}); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a second Create gave %v", err)
	}
	for _, none := range []string{t.TempDir(), filepath.Join(t.TempDir(), "absent")} {
		if _, err := Open(none, Options{}); !errors.Is(err, ErrNoLog) {
			t.Errorf("Open of %s gave %v", none, err)
		}
	}

	segment := filepath.Join(dir, segmentName(0))
	db := must(openBolt(segment, false))
	check(t, db.Update(func(tx *bolt.Tx) error {
		return tx.Bucket(metaBucket).Put(headerKey, []byte(`{"format":2,"keys":{}}`))
	}))
	check(t, db.Close())
	if _, err := Open(dir, Options{}); err == nil || !strings.Contains(err.Error(), "upgrade Waybill") {
		t.Errorf("Open of a newer format gave %v", err)
	}
	check(t, os.Remove(segment))
	if _, err := Open(dir, Options{}); !errors.Is(err, ErrDamaged) {
		t.Errorf("Open of a log that lost its segments gave %v", err)
	}
}

func TestAppendsThatWaitTogetherShareOneSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var syncs atomic.Int64
		l := newLog(t, Options{Disk: func(op durable.Op, _ string, effect func() error) error {
			if op == durable.OpSync {
				syncs.Add(1)
				time.Sleep(time.Millisecond)
			}
			return effect()
		}})
		start := time.Now()
		check(t, l.Append(&Record{Kind: KindIntent}))
		if took := time.Since(start); took != time.Millisecond || syncs.Load() != 1 {
			t.Errorf("a lone Append took %v and %d syncs", took, syncs.Load())
		}
		var wg sync.WaitGroup
		for range 200 {
			wg.Go(func() { check(t, l.Append(&Record{Kind: KindIntent})) })
		}
		wg.Wait()
		if syncs.Load() > 3 {
			t.Errorf("200 Appends took %d syncs", syncs.Load()-1)
		}

		l.AppendLater(&Record{Kind: KindReceipt})
		time.Sleep(6 * time.Millisecond)
		if s := l.Status(); s.Size != 202 || s.Waiting != 0 {
			t.Errorf("6 ms after AppendLater: %+v", s)
		}
		time.Sleep(flushEvery)
		if s := l.Status(); s.Signed != 202 {
			t.Errorf("nothing was signed unasked: %+v", s)
		}
	})
}

func TestIntentsLeftOpenAreClosedAsUnknownOnce(t *testing.T) {
	l := newLog(t, Options{SegmentBytes: 40 << 10})
	old, _ := exchange("run-1")
	check(t, l.Append(old))
	closed, receipt := exchange("run-1")
	check(t, l.Append(closed))
	for l.Status().Segments < 3 {
		fill(t, l, "other", 100)
	}
	check(t, l.Append(receipt))
	recent, _ := exchange("run-1")
	again := *recent // the same request on another connection
	check(t, l.Append(recent))
	check(t, l.Append(&again))

	after := openLog(t, crash(t, l), Options{})
	for range 2 {
		var got []string
		for _, r := range collect(t, after.Records(t.Context(), Query{Run: "run-1"})) {
			got = append(got, fmt.Sprintln(r.ID, r.RunSeq, r.Outcome, r.Reason, r.RequestedOrigin, r.BodySent == nil))
		}
		want := []string{
			fmt.Sprintln(receipt.ID, 1, Completed, "", old.RequestedOrigin, false),
			fmt.Sprintln(old.ReceiptID, 2, Unknown, ReasonInterrupted, old.RequestedOrigin, true),
			fmt.Sprintln(recent.ReceiptID, 3, Unknown, ReasonInterrupted, old.RequestedOrigin, true),
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q\nwant %q", got, want)
		}
		after = reopen(t, after)
	}
}

func TestARunsCountSurvivesRestartsAndIncludesOpenRequests(t *testing.T) {
	const run = "run \"1\"\n"
	l := newLog(t, Options{SegmentBytes: 40 << 10})
	fill(t, l, run, 3)
	for i := range maxCachedRuns + 1 { // the run leaves the cache, and its segment
		l.AppendLater(&Record{Kind: KindReceipt, RunID: fmt.Sprint(i)})
	}
	check(t, l.Flush())
	fill(t, l, "other", 1)
	fill(t, l, run, 2)
	l = reopen(t, l)
	fill(t, l, run, 1)
	intent, receipt := exchange(run)
	end := &Record{Kind: KindRunEnd, RunID: run, Count: 99}
	check(t, l.Append(intent))
	check(t, l.Append(end))
	check(t, l.Append(receipt))
	if end.Count != 7 || receipt.RunSeq != 7 {
		t.Errorf("the end counts %d, and the last receipt is number %d; want 7", end.Count, receipt.RunSeq)
	}
	verified(t, 15, true)(verifyText(t, VerifyOptions{Keys: l.Keys(), Run: run}, exported(t, l, Query{Run: run})...))
}

func TestTheJournalWrapsWithoutLosingARecord(t *testing.T) {
	l := newLog(t, Options{})
	path := strings.Repeat("p", 300<<10)
	for i := range 60 {
		r := &Record{Kind: KindReceipt, Path: path[i*4000:]}
		check(t, l.Append(r))
		if i%15 == 14 {
			l = openLog(t, crash(t, l), Options{})
			verified(t, i+1, false)(l.Verify(t.Context(), VerifyOptions{}))
		}
	}
	if l.tailEnd < durable.JournalBytes {
		t.Errorf("the journal did not wrap: %d", l.tailEnd)
	}
}

// Queries are held against a plain filter over all records.
func TestQueriesFindExactlyWhatMatches(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	var skew atomic.Int64 // the clock jumps both ways, and away from the ids' times
	l := newLog(t, Options{SegmentBytes: 60 << 10, Now: func() time.Time { return time.Now().Add(time.Duration(skew.Load())) }})
	hosts := []string{"a.example", "b.example", "2001:db8::1", "rare.example"}
	origins := []string{"https://a.example:443", "http://b.example:80", "tcp://[2001:db8::1]:5432"}
	var all []Record
	l.Observe(func(r *Record) { all = append(all, *r) })
	for i := range 2500 {
		r := &Record{Kind: []Kind{KindIntent, KindReceipt, KindReceipt}[random.IntN(3)], RunID: fmt.Sprint("run-", i/300, random.IntN(2))}
		r.RequestedOrigin = origins[random.IntN(3)]
		if random.IntN(200) == 0 {
			r.ProposedHost, r.BoundaryResult = "rare.example", BoundaryBlocked
		}
		if l.AppendLater(r); i%100 == 99 {
			check(t, l.Flush())
			skew.Store(int64(random.IntN(3)-1) * int64(time.Hour))
		}
	}
	maybe := func() bool { return random.IntN(3) == 0 }
	for range 150 {
		q, pick := Query{Intents: maybe(), Newest: maybe(), Blocked: random.IntN(9) == 0}, func() Record { return all[random.IntN(len(all))] }
		for _, set := range []func(){
			func() { q.Run = pick().RunID }, func() { q.Host = hosts[random.IntN(4)] }, func() { q.Kind = pick().Kind },
			func() { q.Since = pick().Time }, func() { q.Until = pick().Time }, func() { q.From = pick().Index },
			func() { q.Before = pick().Index }, func() { q.Limit = random.IntN(300) },
		} {
			if maybe() {
				set()
			}
		}
		var got, want []int64
		for _, r := range all {
			if (q.Run == "" || r.RunID == q.Run) && (strings.Contains(r.RequestedOrigin, q.Host) || r.ProposedHost == q.Host) &&
				(r.Kind == q.Kind || q.Kind == "" && (q.Intents || r.Kind != KindIntent)) && (!q.Blocked || r.BoundaryResult != "") &&
				!r.Time.Before(q.Since) && (q.Until.IsZero() || r.Time.Before(q.Until)) && r.Index >= q.From && (q.Before == 0 || r.Index < q.Before) {
				want = append(want, r.Index)
			}
		}
		if q.Newest {
			slices.Reverse(want)
		}
		if q.Limit > 0 {
			want = want[:min(q.Limit, len(want))]
		}
		for _, e := range collect(t, l.Query(t.Context(), q)) {
			got = append(got, e.Index)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%+v found %v, want %v", q, got, want)
		}
		if r := pick(); must(l.Get(t.Context(), r.ID)).Index != r.Index {
			t.Fatalf("Get missed record %d", r.Index)
		}
	}
	for _, id := range []ID{NewID(), "", "nonsense", all[0].ID[:20]} {
		if _, err := l.Get(t.Context(), id); !errors.Is(err, ErrNotFound) {
			t.Errorf("Get(%q) gave %v", id, err)
		}
	}
}

func TestReadersSeeEachRecordWhileWritersRollRotateAndPrune(t *testing.T) {
	const writers, each = 8, 150
	l := newLog(t, Options{SegmentBytes: 40 << 10})
	var wg sync.WaitGroup
	for w := range writers {
		wg.Go(func() {
			for i := range each {
				intent, receipt := exchange(fmt.Sprint(w))
				check(t, l.Append(intent))
				if l.AppendLater(receipt); i%50 == 0 {
					exported(t, l, Query{Run: fmt.Sprint(w)})
				}
				if i == each/2 && w == 0 {
					check(t, l.RotateKey(""))
				}
			}
		})
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	next, receipts := int64(0), 0
	for e, err := range l.Follow(ctx, Query{Intents: true}) {
		if errors.Is(err, context.Canceled) {
			break
		}
		if check(t, err); e.Index != next {
			t.Fatalf("followed record %d, want %d", e.Index, next)
		}
		if next++; next%500 == 0 {
			must(l.Prune(Retention{MaxBytes: 1}, next))
		}
		if must(e.Record()).Kind == KindReceipt {
			if receipts++; receipts == writers*each {
				cancel()
			}
		}
	}
	wg.Wait()
	must(l.Verify(t.Context(), VerifyOptions{}))
}
