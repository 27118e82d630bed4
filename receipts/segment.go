package receipts

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/minio/minlz"
	bolt "go.etcd.io/bbolt"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/waybill-proxy/waybill/receipts/boltfile"
	"github.com/waybill-proxy/waybill/receipts/durable"
)

// A segment is a bbolt file with a stretch of the log, all signed by one key.
// It starts with the tree's frontier, so its records can be proved from it alone.
var (
	metaBucket      = []byte("meta")      // the header and the state
	blocksBucket    = []byte("blocks")    // first index: compressed lines
	summariesBucket = []byte("summaries") // first index: what a query could find in that block
	hashesBucket    = []byte("hashes")    // span: its hash
	intentsBucket   = []byte("intents")   // receipt id: the line of an open intent
	runsBucket      = []byte("runs")      // digest of a run id: its count

	headerKey = []byte("header")
	stateKey  = []byte("state")
)

const (
	// tileRecords is the smallest subtree whose hash is kept. Smaller ones are
	// worked out from the records. No block crosses the edge of a tile.
	tileRecords = 128
	// blockBytes of lines end a block early.
	blockBytes    = 256 << 10
	segmentFormat = "segment-%016d.db"
)

// A header is the part of a segment that never changes.
type header struct {
	Format      int         `json:"format"`
	Origin      string      `json:"origin"`
	OriginFirst int64       `json:"origin_first"`
	Node        string      `json:"node"`
	First       int64       `json:"first"`
	Frontier    []tlog.Hash `json:"frontier"`
	// Keys are the verifier keys so far. The last one signs this segment.
	Keys []string `json:"keys"`
}

// A state is the part that each commit replaces.
type state struct {
	Checkpoint string      `json:"checkpoint"`
	Frontier   []tlog.Hash `json:"frontier"`
	// Journal is where the frames that no segment has yet begin.
	Journal durable.Position `json:"journal"`
	// Due are records of a change of key that are not in the log yet.
	Due []Record `json:"due,omitempty"`
	// Sealed says that a newer segment exists, so that losing it is noticed.
	Sealed bool `json:"sealed,omitzero"`
}

// A segmentFile is a segment as the folder lists it.
type segmentFile struct{ first, bytes int64 }

func segmentName(first int64) string { return fmt.Sprintf(segmentFormat, first) }

func parseSegmentName(name string) (first int64, ok bool) {
	_, err := fmt.Sscanf(name, segmentFormat, &first)
	return first, err == nil && first >= 0 && name == segmentName(first)
}

// segments lists the log's segments, oldest first.
func (f folder) segments() ([]segmentFile, error) {
	entries, err := os.ReadDir(f.Dir)
	if err != nil {
		return nil, err
	}
	var found []segmentFile
	for _, entry := range entries {
		if first, ok := parseSegmentName(entry.Name()); ok {
			info, err := entry.Info()
			if err != nil {
				return nil, err
			}
			found = append(found, segmentFile{first, info.Size()})
		}
	}
	if len(found) > 0 {
		return found, nil
	}
	if used, _ := os.ReadFile(f.Path(journalName)); slices.ContainsFunc(used, func(b byte) bool { return b != 0 }) {
		return nil, fmt.Errorf("%w: %s has a journal but no segments", ErrDamaged, f.Dir)
	}
	return nil, fmt.Errorf("%w in %s", ErrNoLog, f.Dir)
}

// guard runs f, which reads a segment. bbolt meets a damaged file with a panic
// or a memory fault, and guard makes either an error.
func guard(path string, f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %s: %v", ErrDamaged, path, cause)
		}
	}()
	return f()
}

func openBolt(path string, readOnly bool) (db *boltfile.DB, err error) {
	err = guard(path, func() error {
		// The list of free pages is always written, so opening never writes.
		db, err = boltfile.Open(path, bolt.Options{ReadOnly: readOnly, Timeout: time.Second})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	db.AllocSize = 256 << 10
	return db, nil
}

func view(db *boltfile.DB, f func(*bolt.Tx) error) error {
	return guard(db.Path(), func() error { return db.View(f) })
}

// createSegment puts a new segment in the folder. fill, if not nil, adds to it.
func (f folder) createSegment(h header, s state, fill func(*bolt.Tx) error) error {
	return f.Replace(segmentName(h.First), func(temporary string) error {
		db, err := openBolt(temporary, false)
		if err != nil {
			return err
		}
		err = db.Update(func(tx *bolt.Tx) error {
			for _, name := range [][]byte{metaBucket, blocksBucket, summariesBucket, hashesBucket, intentsBucket, runsBucket} {
				if _, err := tx.CreateBucket(name); err != nil {
					return err
				}
			}
			if err := errors.Join(putMeta(tx, headerKey, h), putMeta(tx, stateKey, s)); err != nil || fill == nil {
				return err
			}
			return fill(tx)
		})
		return errors.Join(err, db.Close())
	})
}

func putMeta[T header | state](tx *bolt.Tx, key []byte, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return tx.Bucket(metaBucket).Put(key, text)
}

// readMeta returns the header and the state of the segment that starts at first.
func readMeta(tx *bolt.Tx, first int64) (h header, s state, err error) {
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return h, s, fmt.Errorf("%w: %s is not a segment", ErrDamaged, tx.DB().Path())
	}
	var version struct {
		Format int `json:"format"`
	}
	if json.Unmarshal(meta.Get(headerKey), &version) == nil && version.Format > formatVersion {
		return h, s, fmt.Errorf("%s has format %d, and this Waybill reads format %d: upgrade Waybill",
			tx.DB().Path(), version.Format, formatVersion)
	}
	err = cmp.Or(json.Unmarshal(meta.Get(headerKey), &h), json.Unmarshal(meta.Get(stateKey), &s))
	if _, whole := newFrontier(h.First, h.Frontier); err != nil || !whole || h.First != first || len(h.Keys) == 0 {
		return h, s, fmt.Errorf("%w: the header of %s cannot be read", ErrDamaged, tx.DB().Path())
	}
	return h, s, nil
}

// checkpoint opens a segment's checkpoint with the key that the segment names.
func (h header) checkpoint(s state) (*Checkpoint, error) {
	keys, err := newKeyring(h.Keys[len(h.Keys)-1:])
	if err != nil {
		return nil, fmt.Errorf("%w: %s names no key", ErrDamaged, segmentName(h.First))
	}
	c, err := keys.open(s.Checkpoint)
	if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrDamaged, segmentName(h.First), err)
	}
	return c, nil
}

func indexKey(index int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(index)) }

func keyIndex(key []byte) int64 { return int64(binary.BigEndian.Uint64(key)) }

// key sorts spans in the order in which they are completed.
func (s span) key() []byte {
	return append(indexKey(s.before), byte(bits.Len64(uint64(s.before-s.from))))
}

// readBlock decompresses a block into buffer's space.
func readBlock(buffer, stored []byte) ([]byte, error) {
	n, err := minlz.DecodedLen(stored)
	if err == nil && n <= blockBytes+durable.MaxFrameBytes {
		if buffer, err = minlz.Decode(buffer[:cap(buffer)], stored); err == nil {
			return buffer, nil
		}
	}
	return nil, fmt.Errorf("%w: a block of records cannot be decompressed", ErrDamaged)
}
