package receipts_test

import (
	"path/filepath"
	"testing"

	"github.com/waybill-proxy/waybill/receipts"
)

func TestALogExtendsEachOfItsCheckpointsAndNoOther(t *testing.T) {
	grow := func(records int) (l *receipts.Log, checkpoints []*receipts.Checkpoint) {
		dir, options := filepath.Join(t.TempDir(), "log"), receipts.Options{SegmentBytes: 2 << 10}
		err := receipts.Create(dir, options)
		if err == nil {
			l, err = receipts.Open(dir, options)
		}
		for err == nil && len(checkpoints) <= records {
			var c *receipts.Checkpoint
			if c, err = l.Checkpoint(); err == nil {
				checkpoints, err = append(checkpoints, c), l.Append(&receipts.Record{Kind: receipts.KindHalt})
			}
		}
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = l.Close() })
		return l, checkpoints
	}
	l, own := grow(21)
	_, foreign := grow(25)
	for want, checkpoints := range map[bool][]*receipts.Checkpoint{true: own, false: foreign[1:]} {
		for _, c := range checkpoints {
			if got, err := l.Extends(t.Context(), c); err != nil || got != want {
				t.Errorf("at size %d: got %v, %v; want %v", c.Size, got, err, want)
			}
		}
	}
}
