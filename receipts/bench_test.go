package receipts

import (
	"fmt"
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
