package receipts

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waybill-proxy/waybill/receipts/durable"
)

// A powerCutDisk fails one operation, and knows at each moment what a power cut
// would leave: the journal as of its last sync, and the names in the folder as of
// the folder's. It takes a bbolt commit as atomic; fixtures/receiptlog fails its parts.
type powerCutDisk struct {
	t      *testing.T
	dir    string
	failAt int
	after  bool // the operation takes effect, and then fails
	// cut is called with a folder as a power cut just after the failure leaves it.
	cut func(dir string)

	mu      sync.Mutex
	ops     []durable.Op
	journal []byte            // its start, as last synced
	undo    map[string][]byte // unsynced names, with what they held; nil if nothing
}

// usedJournal is more of the journal than the story writes.
const usedJournal = 128 << 10

func (d *powerCutDisk) do(op durable.Op, path string, effect func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	fail := len(d.ops) == d.failAt
	if d.ops = append(d.ops, op); !fail || d.after {
		if _, known := d.undo[path]; !known && (op == durable.OpRename || op == durable.OpRemove) {
			d.undo[path], _ = os.ReadFile(path)
		}
		if err := effect(); err != nil {
			return err
		}
		switch op {
		case durable.OpSync:
			d.journal = readStart(d.t, path)
		case durable.OpSyncFolder:
			clear(d.undo)
		}
	}
	if !fail {
		return nil
	}
	d.cut(d.survivor())
	return syscall.EIO
}

func readStart(t *testing.T, path string) []byte {
	file, start := must(os.Open(path)), make([]byte, usedJournal)
	defer file.Close()
	must(file.ReadAt(start, 0))
	return start
}

func (d *powerCutDisk) survivor() string {
	files := map[string][]byte{}
	for _, entry := range must(os.ReadDir(d.dir)) {
		if name := entry.Name(); name != journalName && name != reserveName {
			files[filepath.Join(d.dir, name)] = must(os.ReadFile(filepath.Join(d.dir, name)))
		}
	}
	maps.Copy(files, d.undo)
	// Of what was never synced, only the first hundred bytes reached the disk.
	journal, written := append(bytes.Clone(d.journal), make([]byte, usedJournal-len(d.journal))...), readStart(d.t, filepath.Join(d.dir, journalName))
	for i, torn := 0, 0; i < usedJournal && torn < 100; i++ {
		if torn > 0 || journal[i] != written[i] {
			journal[i], torn = written[i], torn+1
		}
	}
	files[journalName], files[reserveName] = journal, []byte{0}
	dir := d.t.TempDir()
	for path, content := range files {
		if content != nil {
			check(d.t, os.WriteFile(filepath.Join(dir, filepath.Base(path)), content, 0o600))
		}
	}
	check(d.t, os.Truncate(filepath.Join(dir, journalName), durable.JournalBytes))
	return dir
}

// promises are what a log has told the world.
type promises struct {
	mu          sync.Mutex
	left        []ID // the receipt ids of requests whose intent was accepted
	checkpoints []*Checkpoint
}

// story takes a log through commits, rolls, a rotation and a removal.
func (p *promises) story(t *testing.T, l *Log) {
	request := func() {
		intent, receipt := exchange("run-1")
		if l.Append(intent) == nil {
			p.mu.Lock()
			p.left = append(p.left, intent.ReceiptID)
			p.mu.Unlock()
			l.AppendLater(receipt)
		}
	}
	for _, step := range []func(){
		request,
		func() { _ = l.rollForRetention(Retention{MaxBytes: 1}, time.Now()) },
		request,
		func() { _ = l.RotateKey("") },
		request,
		func() { _, _ = l.Prune(Retention{MaxBytes: 1}, 2) },
		request,
		func() { // The segment is full after this commit.
			l.store.mu.Lock()
			l.store.segmentBytes = 1
			l.store.mu.Unlock()
			_ = l.Flush()
		},
		request,
	} {
		step()
		// What is signed may be seen at any time, so look without asking for more.
		checkpoint := l.extent(false).checkpoint
		p.mu.Lock()
		p.checkpoints = append(p.checkpoints, checkpoint)
		p.mu.Unlock()
	}
}

func (p *promises) snapshot() *promises {
	p.mu.Lock()
	defer p.mu.Unlock()
	return &promises{left: p.left, checkpoints: p.checkpoints}
}

// kept checks that a log goes on, agrees with every checkpoint that it gave out,
// and has exactly one receipt for each request that left.
func (p *promises) kept(t *testing.T, l *Log) {
	t.Helper()
	fill(t, l, "run-1", 1)
	check(t, l.Append(&Record{Kind: KindRunEnd, RunID: "run-1"}))
	first := l.Status().First
	if _, err := l.Verify(t.Context(), VerifyOptions{}); err != nil {
		t.Fatal(err)
	}
	for _, c := range p.checkpoints {
		if _, err := l.Verify(t.Context(), VerifyOptions{Checkpoint: c.Note}); err != nil && c.Size >= first {
			t.Fatal(err)
		}
	}
	receipts, rotations, last := map[ID]int{}, 0, int64(0)
	for _, r := range collect(t, l.Records(t.Context(), Query{})) {
		switch r.Kind {
		case KindReceipt:
			if receipts[r.ID]++; receipts[r.ID] > 1 || last > 0 && r.RunSeq != last+1 {
				t.Errorf("receipt %s is there %d times, as number %d after %d", r.ID, receipts[r.ID], r.RunSeq, last)
			}
			last = r.RunSeq
		case KindRunEnd:
			if r.Count != last {
				t.Errorf("the run's end counts %d of %d", r.Count, last)
			}
		case KindKeyRotation:
			rotations++
		}
	}
	for i, id := range p.left {
		if removed := i == 0 && first > 0; receipts[id] == 0 && !removed {
			t.Errorf("request %d left with no receipt", i)
		}
	}
	if rotations != len(l.Keys())-1 {
		t.Errorf("%d rotations are recorded for %d keys", rotations, len(l.Keys()))
	}
}

func TestEachDiskOperationMayFailBeforeOrAfterItTakesEffect(t *testing.T) {
	empty := newLog(t, Options{})
	check(t, empty.Close())
	run := func(t *testing.T, failAt int, after bool) (ops []durable.Op) {
		synctest.Test(t, func(t *testing.T) { // no timer fires, so the operations are always the same
			p := new(promises)
			type cut struct {
				dir string
				*promises
			}
			var cuts []cut
			disk := &powerCutDisk{t: t, dir: empty.folder.Dir, failAt: failAt, after: after, undo: map[string][]byte{}}
			disk.dir = disk.survivor()
			disk.cut = func(dir string) { cuts = append(cuts, cut{dir, p.snapshot()}) }
			l := openLog(t, disk.dir, Options{Disk: disk.do})
			p.story(t, l)
			synctest.Wait()
			ops, disk.failAt = disk.ops, -1
			disk.cut(disk.survivor())

			p.kept(t, l)
			check(t, l.Err())
			check(t, l.Close())
			for _, cut := range cuts {
				cut.kept(t, openLog(t, cut.dir, Options{}))
			}
		})
		return ops
	}
	ops := run(t, -1, false)
	for _, op := range []durable.Op{durable.OpWrite, durable.OpSync, durable.OpCommit, durable.OpCreate, durable.OpRename, durable.OpRemove, durable.OpSyncFolder} {
		if !strings.Contains(fmt.Sprintf("%q", ops), fmt.Sprintf("%q", op)) {
			t.Errorf("the story has no %s", op)
		}
	}
	for i, op := range ops {
		for _, after := range []bool{false, true} {
			t.Run(fmt.Sprintf("%d %s, after: %t", i, op, after), func(t *testing.T) {
				t.Parallel()
				run(t, i, after)
			})
		}
	}
}

func TestAFailingJournalRefusesIntentsKeepsReceiptsAndRecoversUnasked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := new(faultyDisk)
		l := newLog(t, Options{Disk: disk.do})
		intent, receipt := exchange("run-1")
		check(t, l.Append(intent))
		for _, later := range []*Record{receipt, nil} {
			if disk.failing(durable.OpSync); later != nil {
				l.AppendLater(later)
			}
			refusedIntent, _ := exchange("run-1")
			if err := l.Append(refusedIntent); !errors.Is(err, syscall.ENOSPC) || !strings.Contains(err.Error(), "storage") {
				t.Fatalf("Append gave %v", err)
			}
			if time.Sleep(time.Minute); l.Err() == nil {
				t.Error("the log says that it is well")
			}
			disk.failing()
			time.Sleep(time.Second)
			if s := l.Status(); l.Err() != nil || s.Signed != 2 || s.Waiting != 0 {
				t.Errorf("after recovery: %v, %+v", l.Err(), s)
			}
		}
		if got := collect(t, l.Records(t.Context(), Query{})); len(got) != 1 || got[0].Outcome != Completed || got[0].RunSeq != 1 {
			t.Errorf("got %+v", got)
		}
	})
}

func TestAFullDiskStopsTrafficButNotClosingReceiptsOrAHalt(t *testing.T) {
	disk := new(faultyDisk)
	l := newLog(t, Options{Disk: disk.do})
	var closing []*Record
	for range 12 {
		intent, receipt := exchange("")
		check(t, l.Append(intent))
		receipt.Path = strings.Repeat("p", 800<<10) // more than the journal holds
		closing = append(closing, receipt)
	}
	disk.failing(durable.OpCommit, durable.OpCreate)
	if err := l.Flush(); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("Flush gave %v", err)
	}
	intent, denial := exchange("")
	for _, traffic := range []*Record{intent, denial} {
		if err := l.Append(traffic); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("a new %s gave %v", traffic.Kind, err)
		}
	}
	for _, receipt := range closing {
		l.AppendLater(receipt)
	}
	halt := &Record{Kind: "halt"}
	check(t, l.Append(halt))
	if s := l.Status(); s.Size < 12+8+1 || s.Waiting == 0 {
		t.Errorf("the reserve took too few receipts, or all: %+v", s)
	}

	// The log starts, and can be read, while the disk is still full.
	restarted := openLog(t, crash(t, l), Options{Disk: disk.do})
	for _, l := range []*Log{l, restarted} {
		if must(l.Get(t.Context(), halt.ID)); l.Err() == nil {
			t.Error("the log says that it is well")
		}
	}
	disk.failing()
	for _, l := range []*Log{l, restarted} {
		intent, _ := exchange("")
		check(t, l.Append(intent))
		verified(t, 12+12+1+1, false)(l.Verify(t.Context(), VerifyOptions{}))
	}
}

func TestRecordsDroppedDuringALongFailureAreCounted(t *testing.T) {
	disk := new(faultyDisk)
	l := newLog(t, Options{Disk: disk.do})
	intent, receipt := exchange("")
	check(t, l.Append(intent))
	disk.failing(durable.OpWrite)
	const denials = 40
	for range denials {
		l.AppendLater(&Record{Kind: KindReceipt, Outcome: Blocked, Path: strings.Repeat("p", maxRecordBytes-100)})
	}
	l.AppendLater(receipt)
	_ = l.Flush()
	disk.failing()
	for range 3 { // the count follows the first commit that succeeds
		check(t, l.Flush())
		check(t, l.Append(&Record{Kind: "halt"}))
	}
	lost := collect(t, l.Records(t.Context(), Query{Kind: KindLost}))
	kept := collect(t, l.Query(t.Context(), Query{Blocked: true}))
	if len(lost) != 1 || lost[0].Count != int64(denials-len(kept)) || lost[0].Count != l.Status().Lost {
		t.Errorf("kept %d of %d, and reported %+v", len(kept), denials, lost)
	}
	must(l.Get(t.Context(), intent.ReceiptID))
}

func TestTheReserveIsGivenUpOnlyForAFullDiskAndComesBack(t *testing.T) {
	l := newLog(t, Options{})
	if err := l.WithReserve(func() error { return syscall.EIO }); !errors.Is(err, syscall.EIO) || !l.folder.Has(reserveName) {
		t.Errorf("got %v", err)
	}
	check(t, l.WithReserve(func() error {
		if fill(t, l, "", 1); l.folder.Has(reserveName) { // a write may use the log
			return fmt.Errorf("write: %w", syscall.ENOSPC)
		}
		return nil
	}))
	if fill(t, l, "", 1); !l.folder.Has(reserveName) {
		t.Error("the reserve did not come back")
	}
}

func TestRetentionFreesAFullDisk(t *testing.T) {
	disk := new(faultyDisk)
	l := newLog(t, Options{SegmentBytes: 1, Disk: disk.do})
	fill(t, l, "", 1)
	check(t, l.Append(&Record{Kind: "halt"}))
	disk.fail.Store(new(func(op durable.Op) bool {
		return (op == durable.OpCommit || op == durable.OpCreate) && l.folder.Has(segmentName(0))
	}))
	if removal := must(l.Prune(Retention{MaxBytes: 1}, math.MaxInt64)); removal == nil || l.Err() != nil {
		t.Errorf("removed %+v, and the log says %v", removal, l.Err())
	}
}

func TestAnUnsignedRemovalIsNotTakenForTampering(t *testing.T) {
	disk := new(faultyDisk)
	l := newLog(t, Options{SegmentBytes: 1, Disk: disk.do})
	fill(t, l, "", 1)
	disk.failing(durable.OpCommit, durable.OpCreate)
	if removal, _ := l.Prune(Retention{MaxBytes: 1}, math.MaxInt64); removal == nil {
		t.Fatal("nothing was removed")
	}
	if _, err := l.Verify(t.Context(), VerifyOptions{}); err == nil || errors.Is(err, ErrNotVerified) {
		t.Errorf("while the disk is full, Verify gave %v", err)
	}
	disk.failing()
	verified(t, 1, false)(l.Verify(t.Context(), VerifyOptions{}))
}
