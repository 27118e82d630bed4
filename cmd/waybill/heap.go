package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// leastGrowth is how much the heap may grow between two collections. A server's
// live heap is so small that doubling it would take only a few hundred requests.
const leastGrowth = 16 << 20

// paceCollector keeps the collector to leastGrowth, unless GOGC says how to pace it.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	held := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	metrics.Read(held)
	var bytes uint64
	for _, sample := range held {
		bytes += sample.Value.Uint64()
	}
	// The runtime scales a heap of less than 4 MiB as if it had that size.
	debug.SetGCPercent(int(max(100, 100*leastGrowth/max(bytes, 4<<20))))
	// The next collection finds this object dead, and so has the pace set again.
	runtime.AddCleanup(new(*byte), func(struct{}) { paceCollector() }, struct{}{})
}
