package receipts

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkRequest measures the two records of a request, from encoding to
// checkpoint. cpu-ns/op is the whole process's, in the kernel too.
func BenchmarkRequest(b *testing.B) {
	for _, clients := range []int{1, 32, 256} {
		b.Run(fmt.Sprint(clients, " clients"), func(b *testing.B) {
			l := newLog(b, Options{})
			intent, receipt := exchange("run-1")
			var started atomic.Int64
			var wg sync.WaitGroup
			b.ResetTimer()
			before := cpuTime()
			for range clients {
				wg.Go(func() {
					// An Append is durable after all before it, so two receipts can take turns.
					intent, receipts := *intent, [2]Record{*receipt, *receipt}
					for i := 0; started.Add(1) <= int64(b.N); i++ {
						intent.ID, intent.ReceiptID = "", NewID()
						check(b, l.Append(&intent))
						receipts[i%2].ID = intent.ReceiptID
						l.AppendLater(&receipts[i%2])
					}
				})
			}
			wg.Wait()
			check(b, l.Flush())
			b.ReportMetric(float64(cpuTime()-before)/float64(b.N), "cpu-ns/op")
		})
	}
}

// BenchmarkOneSync is the floor for one client: a write and a sync of as many bytes.
func BenchmarkOneSync(b *testing.B) {
	j, frame := newLog(b, Options{}).writer.journal, make([]byte, 1500)
	for b.Loop() {
		check(b, j.Commit(frame))
	}
}

var scale = flag.Int("records", 200_000, "the size of the log in BenchmarkLargeLog")

// BenchmarkLargeLog measures what must stay quick as the log grows. Each run has
// 500 requests, and 20 runs go on at a time.
func BenchmarkLargeLog(b *testing.B) {
	l := newLog(b, Options{})
	var early ID
	for i := range *scale / 2 {
		intent, receipt := exchange(fmt.Sprint("run-", i/10_000, "-", i%20))
		if l.AppendLater(intent); i == 1000 {
			early = receipt.ID
		}
		if i%500 == 0 {
			check(b, l.Append(receipt))
		} else {
			l.AppendLater(receipt)
		}
	}
	check(b, l.Flush())
	report := func(b *testing.B, records int) {
		b.ReportMetric(float64(records*b.N)/b.Elapsed().Seconds(), "records/s")
	}

	// The process's CPU time tells more than the clock does on a busy machine.
	run := func(name string, measure func(*testing.B)) {
		b.Run(name, func(b *testing.B) {
			before := cpuTime()
			measure(b)
			b.ReportMetric(float64(cpuTime()-before)/float64(b.N), "cpu-ns/op")
		})
	}

	run("start", func(b *testing.B) {
		for b.Loop() {
			check(b, l.Close())
			l = must(Open(l.folder.Dir, l.options))
		}
		var memory runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&memory)
		b.ReportMetric(float64(memory.HeapAlloc), "heap-bytes")
		b.ReportMetric(float64(l.Status().Bytes)/float64(*scale), "disk-bytes/record")
	})
	defer l.Close()
	run("show", func(b *testing.B) {
		for b.Loop() {
			must(l.Get(b.Context(), early))
		}
	})
	run("list a run", func(b *testing.B) {
		for b.Loop() {
			if n := len(collect(b, l.Query(b.Context(), Query{Run: "run-1-7"}))); n != 500 {
				b.Fatal(n)
			}
		}
	})
	run("verify", func(b *testing.B) {
		for b.Loop() {
			verified(b, *scale, false)(l.Verify(b.Context(), VerifyOptions{}))
		}
		report(b, *scale)
	})

	const exportedRecords = 100_000
	file := must(os.Create(filepath.Join(b.TempDir(), "export.jsonl")))
	defer file.Close()
	export := func(w io.Writer) {
		out := bufio.NewWriter(w)
		check(b, WriteLines(out, l.Prove(b.Context(), Query{Intents: true, From: int64(*scale - exportedRecords)})))
		check(b, out.Flush())
	}
	run("export", func(b *testing.B) {
		for b.Loop() {
			export(io.Discard)
		}
		report(b, exportedRecords)
	})
	export(file)
	run("verify an export", func(b *testing.B) {
		for b.Loop() {
			must(file.Seek(0, io.SeekStart))
			verified(b, exportedRecords, false)(VerifyExport(b.Context(), file, VerifyOptions{Keys: l.Keys()}))
		}
		report(b, exportedRecords)
	})
}
