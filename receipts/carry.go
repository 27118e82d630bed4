package receipts

import (
	"crypto/sha256"
	"errors"

	bolt "go.etcd.io/bbolt"
)

// A runCount is how far a run's receipts are numbered.
type runCount struct {
	receipts int64
	last     int64 // the index of its newest receipt or end
	ended    bool
}

func runKey(escapedID []byte) []byte {
	digest := sha256.Sum256(escapedID)
	return digest[:]
}

func (r *runCount) encode() []byte {
	value := append(indexKey(r.receipts), indexKey(r.last)...)
	if r.ended {
		value = append(value, 1)
	}
	return value
}

func decodeRunCount(value []byte) *runCount {
	if value == nil {
		return new(runCount)
	}
	return &runCount{keyIndex(value), keyIndex(value[8:]), len(value) > 16}
}

func (s *store) runCount(escapedID []byte) (run *runCount, err error) {
	err = s.viewActive(func(tx *bolt.Tx) error {
		run = decodeRunCount(tx.Bucket(runsBucket).Get(runKey(escapedID)))
		return nil
	})
	return run, err
}

// A carry is what a stretch of records leaves for those after it: the intents
// that are open and the runs' counts. The newest segment keeps both, so that a
// start never reads old records.
type carry struct {
	opened map[string][]byte
	closed [][]byte // receipts whose intent came before the stretch, if at all
	runs   map[string]*runCount
	// ends holds the index at which each run ended.
	ends map[string]int64
	// thorough lists every receipt in closed. It is for a retry, when an attempt
	// that seemed to fail may have stored some of the same intents as open.
	thorough bool
}

func newCarry() *carry {
	return &carry{opened: map[string][]byte{}, runs: map[string]*runCount{}, ends: map[string]int64{}}
}

func (c *carry) add(f *facts, line []byte) {
	switch {
	case f.is(KindIntent) && len(f.receiptID) > 0:
		c.opened[string(f.receiptID)] = line
	case f.is(KindReceipt):
		before := len(c.opened)
		if delete(c.opened, string(f.id)); len(c.opened) == before || c.thorough {
			c.closed = append(c.closed, f.id)
		}
		if f.runSeq == 0 {
			return
		}
		run := c.runs[string(f.run)]
		if run == nil {
			run = new(runCount)
			c.runs[string(f.run)] = run
		}
		*run = runCount{receipts: f.runSeq, last: f.index}
	case f.is(KindRunEnd):
		c.ends[string(f.run)] = f.index
	}
}

func (c *carry) put(tx *bolt.Tx) (err error) {
	intents, runs := tx.Bucket(intentsBucket), tx.Bucket(runsBucket)
	for _, id := range c.closed {
		err = errors.Join(err, intents.Delete(id))
	}
	for id, line := range c.opened {
		err = errors.Join(err, intents.Put([]byte(id), line))
	}
	for id, run := range c.runs {
		err = errors.Join(err, runs.Put(runKey([]byte(id)), run.encode()))
	}
	for id, index := range c.ends {
		key := runKey([]byte(id))
		if run := decodeRunCount(runs.Get(key)); index >= run.last {
			run.last, run.ended = index, true
			err = errors.Join(err, runs.Put(key, run.encode()))
		}
	}
	return err
}

// carryOver copies the open intents and the runs' counts to a new segment. A run
// is forgotten once it ended before the old segment, or retention took all of it.
func carryOver(from, to *bolt.Tx, oldFirst, retained int64) error {
	copyTo := func(bucket *bolt.Bucket, key, value []byte) error {
		return bucket.Put(key, append([]byte(nil), value...))
	}
	return errors.Join(
		from.Bucket(intentsBucket).ForEach(func(id, line []byte) error {
			return copyTo(to.Bucket(intentsBucket), id, line)
		}),
		from.Bucket(runsBucket).ForEach(func(key, value []byte) error {
			if run := decodeRunCount(value); run.last < retained || run.ended && run.last < oldFirst {
				return nil
			}
			return copyTo(to.Bucket(runsBucket), key, value)
		}))
}
