package review

import (
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/receipts"
)

// BenchmarkLedger does what one governed write asks of the store. Set the
// number of callers with -cpu, times 16.
func BenchmarkLedger(b *testing.B) {
	for _, name := range []string{"embedded", "postgres"} {
		b.Run(name, func(b *testing.B) {
			config := Config{Path: filepath.Join(b.TempDir(), "review.db"), Log: &memoryLog{}, Serving: true}
			if name == "postgres" {
				config.URL = testkit.StartPostgres(b).Database(b)
			}
			s, err := New(b.Context(), config)
			testkit.Check(b, err)
			defer s.Close()
			var serial atomic.Int64
			b.SetParallelism(16)
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					c := claimOf("op-"+string(receipts.NewID()), "sha256:"+digest(ordinal(serial.Add(1))), "")
					c.Exclusive, c.Operation.Anonymous = true, true
					_, _, err := s.Unfinished(b.Context(), scope, c.Operation.EffectHash)
					if err == nil {
						_, err = s.Claim(b.Context(), c)
					}
					if err == nil {
						err = s.Settle(b.Context(), scope, c.Operation.ID, Settlement{State: Completed, Receipt: c.Receipt})
					}
					if err != nil {
						b.Error(err)
					}
				}
			})
			b.StopTimer()
		})
	}
}
