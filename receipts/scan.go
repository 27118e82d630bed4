package receipts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/waybill-proxy/waybill/receipts/boltfile"
)

// A snapshot is the extent of the log at one moment.
type snapshot struct {
	segments   []span
	checkpoint *Checkpoint
	// unsigned holds durable lines that a failing disk has kept out of the segments.
	unsigned []byte
}

// snapshot flushes, and returns all that is durable.
func (l *Log) snapshot() (snapshot, error) {
	err := l.Flush()
	if errors.Is(err, ErrClosed) {
		return snapshot{}, err
	}
	return l.extent(err != nil), nil
}

// snapshotWith waits until the record at index is signed. It hurries nothing.
func (l *Log) snapshotWith(ctx context.Context, index int64) (snapshot, error) {
	for {
		l.mu.Lock()
		size, closed, changed := l.checkpoint.Size, l.closed, l.signed
		l.mu.Unlock()
		switch {
		case closed:
			return snapshot{}, ErrClosed
		case size > index:
			return l.extent(false), nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return snapshot{}, ctx.Err()
		}
	}
}

func (l *Log) extent(unsigned bool) snapshot {
	// Between flushes, the checkpoint is always that of the newest segment.
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	s := snapshot{checkpoint: l.store.checkpoint}
	for i, file := range l.store.segments {
		if i > 0 {
			s.segments[i-1].before = file.first
		}
		s.segments = append(s.segments, span{file.first, s.checkpoint.Size})
	}
	if unsigned {
		l.mu.Lock()
		defer l.mu.Unlock()
		s.unsigned = bytes.Clone(l.tail)
	}
	return s
}

// A segmentReader reads one segment of a snapshot in short transactions, so that
// a slow caller never holds up a commit.
type segmentReader struct {
	store *store
	span
	newest *Checkpoint  // the snapshot's, if this is its last segment
	db     *boltfile.DB // its own handle, once the segment is sealed
}

func (l *Log) reader(s snapshot, i int) *segmentReader {
	r := &segmentReader{store: &l.store, span: s.segments[i]}
	if i == len(s.segments)-1 {
		r.newest = s.checkpoint
	}
	return r
}

var errSealed = errors.New("the segment is no longer the newest")

func (r *segmentReader) view(f func(*bolt.Tx) error) error {
	if r.db == nil {
		err := r.store.viewActive(func(tx *bolt.Tx) error {
			if r.store.header.First != r.from {
				return errSealed
			}
			return f(tx)
		})
		if !errors.Is(err, errSealed) {
			return err
		}
		if r.db, err = openBolt(r.store.folder.Path(segmentName(r.from)), true); err != nil {
			return err
		}
	}
	return view(r.db, f)
}

func (r *segmentReader) close() {
	if r.db != nil {
		r.db.Close()
	}
}

// meta returns the segment's header, and the checkpoint that ends its span.
func (r *segmentReader) meta() (h header, c *Checkpoint, err error) {
	var s state
	err = r.view(func(tx *bolt.Tx) (err error) {
		h, s, err = readMeta(tx, r.from)
		return err
	})
	if c = r.newest; err == nil && c == nil {
		if c, err = h.checkpoint(s); err == nil && c.Size != r.before {
			err = fmt.Errorf("%w: %s ends at record %d, and the next segment starts at %d", ErrDamaged, segmentName(r.from), c.Size, r.before)
		}
	}
	return h, c, err
}

// blocks returns the first index of each block that overlaps want and passes keep.
func (r *segmentReader) blocks(want span, keep func(summary) bool) (firsts []int64, err error) {
	err = r.view(func(tx *bolt.Tx) error {
		cursor := tx.Bucket(summariesBucket).Cursor()
		start := want.from - want.from%tileRecords
		for key, value := cursor.Seek(indexKey(start)); key != nil && keyIndex(key) < min(want.before, r.before); key, value = cursor.Next() {
			if keep == nil || keep(value) {
				firsts = append(firsts, keyIndex(key))
			}
		}
		return nil
	})
	return firsts, err
}

// block reads the lines of a block into buffer's space.
func (r *segmentReader) block(buffer []byte, first int64) (text []byte, err error) {
	err = r.view(func(tx *bolt.Tx) (err error) {
		text, err = readBlock(buffer, tx.Bucket(blocksBucket).Get(indexKey(first)))
		return err
	})
	return text, err
}

// A scanner runs one query over a snapshot.
type scanner struct {
	*filter
	want    span
	found   int
	emit    func(*segmentReader, Entry) error
	buffer  []byte
	entries []Entry
}

// scan emits what q selects, with the segment that holds it, or nil if none does.
func (l *Log) scan(ctx context.Context, s snapshot, q Query, emit func(*segmentReader, Entry) error) error {
	sc := scanner{filter: newFilter(q), want: span{max(q.From, 0), q.Before}, emit: emit}
	if q.Before == 0 {
		sc.want.before = math.MaxInt64
	}
	for n := range len(s.segments) + 1 {
		i := n
		if q.Newest {
			i = len(s.segments) - n
		}
		var err error
		if i == len(s.segments) {
			err = sc.lines(nil, s.unsigned, span{s.checkpoint.Size, math.MaxInt64})
		} else if s.segments[i].before > sc.want.from && s.segments[i].from < sc.want.before {
			err = sc.segment(ctx, l.reader(s, i))
		}
		switch {
		case errors.Is(err, errEnough) && sc.found == q.Limit:
			return nil
		case errors.Is(err, fs.ErrNotExist) && i < len(s.segments) && l.Status().First > s.segments[i].from:
			// Retention took the segment after the snapshot.
		case err != nil:
			return err
		}
	}
	return nil
}

func (sc *scanner) segment(ctx context.Context, r *segmentReader) error {
	defer r.close()
	firsts, err := r.blocks(sc.want, sc.mayMatch)
	if err != nil {
		return err
	}
	if sc.Newest {
		slices.Reverse(firsts)
	}
	for _, first := range firsts {
		if err := ctx.Err(); err != nil {
			return err
		}
		if sc.buffer, err = r.block(sc.buffer, first); err != nil {
			return err
		}
		if err := sc.lines(r, sc.buffer, span{first, r.before}); err != nil {
			return err
		}
	}
	return nil
}

// lines emits the matches in text, which holds records from the start of within.
func (sc *scanner) lines(r *segmentReader, text []byte, within span) error {
	if !bytes.Contains(text, sc.id) {
		return nil
	}
	sc.entries = sc.entries[:0]
	index := within.from
	for line := range lines(text) {
		if index >= sc.want.from && index < min(sc.want.before, within.before) {
			if ok, err := sc.matches(line); err != nil {
				return err
			} else if ok {
				sc.entries = append(sc.entries, Entry{index, line})
			}
		}
		index++
	}
	if sc.Newest {
		slices.Reverse(sc.entries)
	}
	for _, e := range sc.entries {
		if err := sc.emit(r, Entry{e.Index, bytes.Clone(e.JSON)}); err != nil {
			return err
		}
		if sc.found++; sc.found == sc.Limit {
			return errEnough
		}
	}
	return nil
}
