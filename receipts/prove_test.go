package receipts

import (
	"math/rand/v2"
	"testing"

	"golang.org/x/mod/sumdb/tlog"
)

// The tree and its proofs are held against x/mod's own, across segments that
// start anywhere in a tile, and across restarts.
func TestProofsAgreeWithTlog(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	l := newLog(t, Options{SegmentBytes: 80 << 10})
	for range 25 {
		fill(t, l, "run-1", 1+random.IntN(120))
		if random.IntN(3) == 0 {
			l = reopen(t, l)
		}
	}
	if n := l.Status().Segments; n < 3 {
		t.Fatalf("%d segments, want several", n)
	}
	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, i := range indexes {
			hashes = append(hashes, stored[i])
		}
		return hashes, nil
	})
	all := collect(t, l.Prove(t.Context(), Query{Intents: true}))
	for i, p := range all {
		stored = append(stored, must(tlog.StoredHashes(int64(i), p.JSON, reader))...)
		check(t, tlog.CheckRecord(p.Path, p.Checkpoint.Size, p.Checkpoint.Root, int64(i), tlog.RecordHash(p.JSON)))
	}
	if c := must(l.Checkpoint()); c.Size != int64(len(all)) || c.Root != must(tlog.TreeHash(c.Size, reader)) {
		t.Errorf("checkpoint %v is not that of the %d records", c, len(all))
	}
}

func TestNextGivesEachRecordOnceAndWaitsForMore(t *testing.T) {
	l := newLog(t, Options{SegmentBytes: 40 << 10})
	for range 6 {
		fill(t, l, "", 100)
	}
	_, last := exchange("")
	l.AppendLater(last) // signed by the timers alone
	for next := int64(0); next <= 1200; {
		batch := must(l.Next(t.Context(), next, 77))
		for _, p := range batch {
			if p.Index != next || len(batch) > 77 {
				t.Fatalf("got record %d in a batch of %d, want record %d", p.Index, len(batch), next)
			}
			next++
		}
	}
}
