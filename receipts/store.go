package receipts

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/minio/minlz"
	bolt "go.etcd.io/bbolt"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/waybill-proxy/waybill/receipts/boltfile"
	"github.com/waybill-proxy/waybill/receipts/durable"
	"github.com/waybill-proxy/waybill/receipts/gather"
)

// The store moves durable records into the newest segment, and signs them.
type store struct {
	folder       folder
	segmentBytes int64
	// spending counts the callers that are using the reserve's space.
	spending atomic.Int32

	mu         sync.Mutex // held through a flush; guards the fields down to files
	signer     signer
	state      state
	tree       frontier
	checkpoint *Checkpoint
	block      block // the last one, which is rewritten until it is full
	// spareLines and spare are reused for a block's lines, and for them compressed.
	spareLines, spare []byte
	turns             gather.Gatherer
	doubtful          bool // the last commit failed, and may yet be on disk
	reserved          bool // the reserve file exists
	// rolling means that a new segment must exist before more is stored. It stays
	// set after a failure, as the new segment may be on disk all the same.
	rolling bool

	files    sync.RWMutex // guards the rest; changing it takes mu too
	db       *boltfile.DB // the newest segment; nil once closed
	header   header
	segments []segmentFile
}

// A block is the lines of consecutive records.
type block struct {
	first int64
	lines []byte
	summariser
}

// endsAt reports whether the block is complete when the log has some size.
func (b *block) endsAt(size int64) bool { return size%tileRecords == 0 || len(b.lines) >= blockBytes }

func (b *block) restart(first int64) { b.first, b.lines, b.terms = first, b.lines[:0], b.terms[:0] }

func (b *block) put(tx *bolt.Tx, spare *[]byte) (err error) {
	if *spare, err = minlz.Encode((*spare)[:cap(*spare)], b.lines, minlz.LevelSuperFast); err != nil {
		return err
	}
	key := indexKey(b.first)
	return errors.Join(
		inOrder(tx, blocksBucket).Put(key, slices.Clone(*spare)),
		inOrder(tx, summariesBucket).Put(key, b.summary()))
}

// inOrder returns a bucket whose keys only rise, so that its pages can be full.
func inOrder(tx *bolt.Tx, name []byte) *bolt.Bucket {
	bucket := tx.Bucket(name)
	bucket.FillPercent = 1
	return bucket
}

// load opens the newest segment, and checks it against its own checkpoint.
func (s *store) load(f folder, segmentBytes int64) (err error) {
	s.folder, s.segmentBytes = f, segmentBytes
	if s.segments, err = f.segments(); err != nil {
		return err
	}
	s.reserved = f.Has(reserveName)
	newest := s.segments[len(s.segments)-1]
	if newest.bytes == 0 {
		return fmt.Errorf("%w: %s is empty", ErrDamaged, f.Path(segmentName(newest.first)))
	}
	if s.db, err = openBolt(f.Path(segmentName(newest.first)), false); err != nil {
		return err
	}
	return s.viewActive(func(tx *bolt.Tx) (err error) {
		if s.header, s.state, err = readMeta(tx, newest.first); err != nil {
			return err
		}
		if s.checkpoint, err = s.header.checkpoint(s.state); err != nil {
			return err
		}
		if s.state.Sealed {
			return fmt.Errorf("%w: %s is missing", ErrDamaged, f.Path(segmentName(s.checkpoint.Size)))
		}
		var whole bool
		if s.tree, whole = newFrontier(s.checkpoint.Size, s.state.Frontier); !whole || s.tree.root() != s.checkpoint.Root {
			return fmt.Errorf("%w: %s does not match its checkpoint", ErrDamaged, s.db.Path())
		}
		return s.loadBlock(tx)
	})
}

// loadBlock takes up the last block, if it has room.
func (s *store) loadBlock(tx *bolt.Tx) (err error) {
	s.block.restart(s.tree.size)
	key, stored := tx.Bucket(blocksBucket).Cursor().Last()
	if key == nil {
		return nil
	}
	last := block{first: keyIndex(key)}
	if last.lines, err = readBlock(nil, stored); err != nil || last.endsAt(s.tree.size) {
		return err
	}
	for line := range lines(last.lines) {
		f, err := scanFacts(line)
		if err != nil {
			return fmt.Errorf("%w: %s: %w", ErrDamaged, s.db.Path(), err)
		}
		last.add(&f)
	}
	s.block = last
	return nil
}

func (s *store) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files.Lock()
	defer s.files.Unlock()
	db := s.db
	if s.db = nil; db == nil {
		return nil
	}
	return db.Close()
}

func (s *store) viewActive(f func(*bolt.Tx) error) error {
	s.files.RLock()
	defer s.files.RUnlock()
	if s.db == nil {
		return ErrClosed
	}
	return view(s.db, f)
}

func (s *store) update(f func(*bolt.Tx) error) error {
	return s.folder.Disk(durable.OpCommit, s.db.Path(), func() error {
		return guard(s.db.Path(), func() error { return s.db.Update(f) })
	})
}

// add stores lines that end at a position of the journal, with a checkpoint.
func (s *store) add(text []byte, end durable.Position) error {
	tree, next := s.tree.clone(), state{Journal: end, Due: s.state.Due}
	b := block{s.block.first, append(s.spareLines[:0], s.block.lines...), s.block.summariser}
	b.terms = slices.Clone(b.terms)
	var checkpoint *Checkpoint
	var size int64
	err := s.update(func(tx *bolt.Tx) (err error) {
		carried := newCarry()
		carried.thorough = s.doubtful
		keep := func(sp span, hash tlog.Hash) {
			err = errors.Join(err, inOrder(tx, hashesBucket).Put(sp.key(), hash[:]))
		}
		for line := range lines(text) {
			f, failed := scanOwn(line)
			if failed != nil {
				return failed
			}
			tree.add(tlog.RecordHash(line), keep)
			carried.add(&f, line)
			if f.is(KindKeyRotation) || f.is(KindRestore) {
				next.Due = slices.DeleteFunc(slices.Clone(next.Due), func(r Record) bool { return string(r.ID) == string(f.id) })
			}
			b.lines = append(append(b.lines, line...), '\n')
			if b.add(&f); b.endsAt(tree.size) {
				err = errors.Join(err, b.put(tx, &s.spare))
				b.restart(tree.size)
				s.turns.Share() // on one core, requests would wait for the whole batch
			}
		}
		if len(b.lines) > 0 {
			err = errors.Join(err, b.put(tx, &s.spare))
		}
		checkpoint, size = s.signer.sign(tree), tx.Size()
		next.Checkpoint, next.Frontier = checkpoint.Note, tree.hashes
		return errors.Join(err, carried.put(tx), putMeta(tx, stateKey, next))
	})
	if s.doubtful = err != nil; err != nil {
		return err
	}
	s.spareLines = s.block.lines
	s.tree, s.state, s.block, s.checkpoint = tree, next, b, checkpoint
	s.rolling = size >= s.segmentBytes
	if info, err := os.Stat(s.db.Path()); err == nil {
		s.files.Lock()
		s.segments[len(s.segments)-1].bytes = info.Size()
		s.files.Unlock()
	}
	return nil
}

// finishRoll starts a new segment if one is due. It is safe to repeat.
func (s *store) finishRoll() error {
	if !s.rolling {
		return nil
	}
	h, checkpoint := s.header, s.signer.sign(s.tree)
	h.First, h.Frontier = s.tree.size, slices.Clone(s.tree.hashes)
	next, sealed := s.state, s.state
	next.Checkpoint, sealed.Sealed = checkpoint.Note, true
	if previous := h.Keys[len(h.Keys)-1]; previous != s.signer.public {
		due := Record{Kind: KindKeyRotation, ID: NewID(), Handover: &Handover{previous, s.signer.public, h.First}}
		if h.Origin != s.signer.Name() {
			due.Kind, h.Origin, h.OriginFirst = KindRestore, s.signer.Name(), h.First
		}
		h.Keys, next.Due = append(slices.Clone(h.Keys), s.signer.public), append(slices.Clone(next.Due), due)
	}
	err := s.folder.createSegment(h, next, func(to *bolt.Tx) error {
		return view(s.db, func(from *bolt.Tx) error { return carryOver(from, to, s.header.First, s.segments[0].first) })
	})
	if err != nil {
		return err
	}
	if err := s.update(func(tx *bolt.Tx) error { return putMeta(tx, stateKey, sealed) }); err != nil {
		return err
	}
	db, err := openBolt(s.folder.Path(segmentName(h.First)), false)
	if err != nil {
		return err
	}
	s.state, s.checkpoint, s.rolling = next, checkpoint, false
	s.block.restart(h.First)

	s.files.Lock()
	defer s.files.Unlock()
	if h.First > s.header.First { // otherwise it took the place of an empty one
		s.segments = append(s.segments, segmentFile{first: h.First})
	}
	_ = s.db.Close() // all that it holds is synced
	s.db, s.header = db, h
	return nil
}
