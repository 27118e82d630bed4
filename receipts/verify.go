package receipts

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/mod/sumdb/tlog"
)

// Verify hashes every record of the log again, and checks the tree against each
// segment's checkpoint. It also checks what queries and proofs are made from.
// With no keys given, it trusts those that the log itself names.
func (l *Log) Verify(ctx context.Context, o VerifyOptions) (Report, error) {
	if len(o.Keys) == 0 {
		o.Keys = l.Keys()
	}
	a, err := newAudit(o)
	if err != nil {
		return Report{}, err
	}
	l.pruning.Lock()
	defer l.pruning.Unlock()
	s, err := l.snapshot()
	if err != nil {
		return Report{}, err
	}
	v := logAudit{audit: a}
	for i := range s.segments {
		if err := v.segment(ctx, l.reader(s, i), i == 0); ctx.Err() != nil {
			return Report{}, ctx.Err()
		} else if err != nil {
			return Report{}, notVerified(fmt.Errorf("%s: %w", segmentName(s.segments[i].from), err))
		}
	}
	if bytes.Contains(s.unsigned, []byte(`"kind":"`+KindRetention+`"`)) {
		// Segments may have gone on its word, which is no fault in the evidence.
		return Report{}, errors.New("retention's last removal is recorded, but cannot be signed until the log can be written: verify again then")
	}
	report, err := v.finish(s.segments[0].from)
	return report, notVerified(err)
}

// A logAudit walks a log's segments in order.
type logAudit struct {
	*audit
	tree   frontier
	buffer []byte
	summariser
}

func (v *logAudit) segment(ctx context.Context, r *segmentReader, oldest bool) error {
	defer r.close()
	h, signed, err := r.meta()
	if err != nil {
		return err
	}
	if signed, err = v.checkpoint(signed.Note); err != nil {
		return err
	}
	if start, _ := newFrontier(h.First, h.Frontier); oldest {
		v.tree = start
	} else if !v.tree.equal(start) {
		return errors.New("it does not go on from the segment before it")
	}
	if err := v.checkHeld(); err != nil {
		return err
	}
	for v.tree.size < r.before && ctx.Err() == nil {
		if err := r.view(func(tx *bolt.Tx) error { return v.block(tx, signed) }); err != nil {
			return err
		}
	}
	if v.tree.size != signed.Size || v.tree.root() != signed.Root {
		return errors.New("its records are not those that its checkpoint signed")
	}
	return nil
}

// block adds the block that starts at the end of the tree.
func (v *logAudit) block(tx *bolt.Tx, signed *Checkpoint) (err error) {
	first, hashes := v.tree.size, tx.Bucket(hashesBucket)
	if v.buffer, err = readBlock(v.buffer, tx.Bucket(blocksBucket).Get(indexKey(first))); err != nil || len(v.buffer) == 0 {
		return fmt.Errorf("the records from %d on cannot be read", first)
	}
	intact := true
	compare := func(s span, hash tlog.Hash) { intact = intact && bytes.Equal(hashes.Get(s.key()), hash[:]) }
	v.terms = v.terms[:0]
	for line := range lines(v.buffer) {
		f, err := scanFacts(line)
		if err != nil {
			return fmt.Errorf("record %d: %w", v.tree.size, err)
		}
		if v.add(&f); v.tree.size == signed.Size {
			continue // it came after the snapshot
		}
		if f.index != v.tree.size {
			return fmt.Errorf("record %d says that it is record %d", v.tree.size, f.index)
		}
		v.tree.add(tlog.RecordHash(line), compare)
		if err := errors.Join(v.record(signed.Origin, &f, line), v.checkHeld()); err != nil {
			return err
		}
	}
	if !intact || !bytes.Equal(v.summary(), tx.Bucket(summariesBucket).Get(indexKey(first))) {
		return fmt.Errorf("records %d to %d do not agree with the hashes and the index stored for them", first, v.tree.size-1)
	}
	return nil
}

func (v *logAudit) checkHeld() error {
	if v.held != nil && v.held.Size == v.tree.size && v.held.Root != v.tree.root() {
		return fmt.Errorf("the first %d records are not those that the given checkpoint signed: the log was rewritten", v.held.Size)
	}
	return nil
}

func (v *logAudit) finish(first int64) (Report, error) {
	var removed int64
	for _, before := range v.removed {
		removed = max(removed, before)
	}
	switch {
	case first > removed:
		return Report{}, fmt.Errorf("the log starts at record %d, and nothing records the removal of all before it", first)
	case v.held != nil && v.held.Size > v.tree.size:
		return Report{}, fmt.Errorf("the log has %d records, and the given checkpoint signed %d: its end is cut off", v.tree.size, v.held.Size)
	case v.held != nil && v.held.Size < first:
		return Report{}, errHeldTooOld(v.held, first)
	}
	return v.conclude(Report{Records: v.records}, first, "")
}

func errHeldTooOld(held *Checkpoint, first int64) error {
	return fmt.Errorf("the given checkpoint ends at record %d, and retention has removed all before %d: give a newer one", held.Size, first)
}
