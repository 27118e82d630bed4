package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"

	"github.com/waybill-proxy/waybill/receipts/boltfile"
	"github.com/waybill-proxy/waybill/receipts/durable"
)

// A store in format 1 is its file alone. In format 2 its newest commits are in a
// journal beside it, from the mark under markKey on.
const alone, journalled = "1", "2"

var (
	formatKey = Key{Table: "format", Name: "version"}
	markKey   = Key{Table: "format", Name: "journal"}
)

// Bolt is the embedded store, for one process.
type Bolt struct {
	db  *boltfile.DB
	now func() time.Time
	// recent holds what is in the journal and not yet in the file.
	recent atomic.Pointer[recent]

	writing sync.Mutex // guards the rest
	commits int
	// marked is set if the file may be in format 2.
	marked bool
	// journal is nil unless it takes commits, and stored is the file's mark in it.
	journal *durable.Journal
	stored  durable.Mark
	// These are reused by each commit.
	own   changes
	lines []byte
}

// OpenBolt opens the file at path, and creates it if there is none.
func OpenBolt(path string, now func() time.Time) (*Bolt, error) {
	db, err := boltfile.Open(path, bbolt.Options{
		Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, NoStatistics: true,
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	b := &Bolt{db: db, now: now, own: changes{}}
	b.recent.Store(newRecent(0))
	if err := b.load(context.Background()); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), db.Close())
	}
	return b, nil
}

// load writes only to a new store, so that one on a failing disk can be read.
func (b *Bolt) load(ctx context.Context) error {
	var format, mark string
	err := b.View(ctx, nil, func(r Reader) error {
		formatValue, formatErr := r.Get(formatKey)
		markValue, markErr := r.Get(markKey)
		format, mark = string(formatValue), string(markValue)
		return errors.Join(formatErr, markErr)
	})
	switch {
	case err != nil || format == alone:
		return err
	case format == "":
		return b.store(changes{formatKey: []byte(alone)})
	case format == journalled:
		return b.replay(mark)
	}
	return fmt.Errorf("it has format %q, and this Waybill reads formats %s and %s; use the newer Waybill that wrote it", format, alone, journalled)
}

// View implements Store.
func (b *Bolt) View(_ context.Context, _ []Key, fn func(Reader) error) error {
	return b.read(nil, func(tx *boltTx) error { return fn(tx) })
}

func (b *Bolt) read(own changes, fn func(*boltTx) error) error {
	// In this order, what moves from the journal to the file is seen in one of them.
	recent := b.recent.Load()
	return b.db.View(func(tx *bbolt.Tx) error { return fn(&boltTx{own: own, recent: recent, file: tx, now: b.now()}) })
}

// Update implements Store. A transaction that wrote nothing costs no sync.
func (b *Bolt) Update(_ context.Context, _ []Key, fn func(Writer) error) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	if b.journal == nil {
		// What is read from here on must be durable, whatever went before.
		if err := b.standAlone(); err != nil {
			return err
		}
	}
	own := b.own
	defer func() {
		// A map never shrinks, and every later commit would walk it.
		if len(own) > 512 {
			b.own = changes{}
		}
		clear(own)
	}()
	if err := b.read(own, func(tx *boltTx) error { return fn(tx) }); err != nil || len(own) == 0 {
		return err
	}
	return b.commit(own)
}

// store commits each of layers to the file, the later over the earlier.
func (b *Bolt) store(layers ...changes) error {
	return b.db.Update(func(tx *bbolt.Tx) error {
		err := boltfile.ErrUnchanged
		for _, layer := range layers {
			if len(layer) > 0 {
				if err = put(tx, layer.sorted()); err != nil {
					break
				}
			}
		}
		return err
	})
}

func put(tx *bbolt.Tx, entries []Entry) (err error) {
	var bucket *bbolt.Bucket
	for i, e := range entries {
		if i == 0 || e.Table != entries[i-1].Table {
			if bucket, err = tx.CreateBucketIfNotExists([]byte(e.Table)); err != nil {
				return err
			}
			bucket.FillPercent = 0.9 // the largest tables grow at their ends
		}
		if e.Value == nil {
			err = bucket.Delete([]byte(e.Name))
		} else {
			err = bucket.Put([]byte(e.Name), e.Value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Write implements Store.
func (b *Bolt) Write(ctx context.Context, entries []Entry) error {
	return b.Update(ctx, nil, func(w Writer) error { return PutAll(w, entries) })
}

// WriteTo writes a consistent copy of the store, as one file.
func (b *Bolt) WriteTo(w io.Writer) (int64, error) {
	tx, err := b.snapshot()
	if err != nil {
		return 0, err
	}
	n, err := tx.WriteTo(w)
	return n, errors.Join(err, tx.Rollback())
}

func (b *Bolt) snapshot() (*bbolt.Tx, error) {
	b.writing.Lock()
	defer b.writing.Unlock()
	if b.marked {
		if err := b.standAlone(); err != nil {
			return nil, err
		}
	}
	return b.db.Begin(false)
}

// Shared implements Store.
func (b *Bolt) Shared() bool { return false }

// Close implements Store.
func (b *Bolt) Close() error {
	b.writing.Lock()
	defer b.writing.Unlock()
	_ = b.standAlone() // if it fails, the journal stays for the next open
	// Without a list of the free pages, which no other commit writes, the next open reads the whole file.
	_ = b.db.Update(func(*bbolt.Tx) error {
		b.db.NoFreelistSync = false
		return nil
	})
	return b.db.Close()
}
