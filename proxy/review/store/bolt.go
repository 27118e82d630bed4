package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"go.etcd.io/bbolt"

	"github.com/waybill-proxy/waybill/receipts/boltfile"
)

const boltFormat = 1

var formatKey = Key{Table: "format", Name: "version"}

// Bolt is the embedded store: one file, for one process.
type Bolt struct {
	db  *boltfile.DB
	now func() time.Time
}

// OpenBolt opens the file at path, and creates it if there is none.
func OpenBolt(path string, now func() time.Time) (*Bolt, error) {
	db, err := boltfile.Open(path, bbolt.Options{
		Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, NoStatistics: true,
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	b := &Bolt{db: db, now: now}
	if err := b.checkFormat(context.Background()); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), db.Close())
	}
	return b, nil
}

// checkFormat writes only to a new store, so that one on a failing disk can be read.
func (b *Bolt) checkFormat(ctx context.Context) error {
	want, found := strconv.Itoa(boltFormat), ""
	err := b.View(ctx, nil, func(r Reader) error {
		value, err := r.Get(formatKey)
		found = string(value)
		return err
	})
	switch {
	case err != nil:
		return err
	case found == "":
		return b.Write(ctx, []Entry{{formatKey, []byte(want)}})
	case found != want:
		return fmt.Errorf("it has format %q, and this Waybill reads format %s; use the newer Waybill that wrote it", found, want)
	}
	return nil
}

// View implements Store.
func (b *Bolt) View(_ context.Context, _ []Key, fn func(Reader) error) error {
	return b.db.View(func(tx *bbolt.Tx) error { return fn(&boltTx{tx: tx, now: b.now()}) })
}

// Update implements Store. A transaction that wrote nothing costs no sync.
func (b *Bolt) Update(_ context.Context, _ []Key, fn func(Writer) error) error {
	return b.db.Update(func(tx *bbolt.Tx) error {
		w := &boltTx{tx: tx, now: b.now()}
		if err := fn(w); err != nil || w.dirty {
			return err
		}
		return boltfile.ErrUnchanged
	})
}

// Write implements Store.
func (b *Bolt) Write(ctx context.Context, entries []Entry) error {
	return b.Update(ctx, nil, func(w Writer) error { return PutAll(w, entries) })
}

// WriteTo writes a consistent copy of the file.
func (b *Bolt) WriteTo(w io.Writer) (n int64, err error) {
	err = b.db.View(func(tx *bbolt.Tx) error {
		n, err = tx.WriteTo(w)
		return err
	})
	return n, err
}

// Shared implements Store.
func (b *Bolt) Shared() bool { return false }

// Close implements Store.
func (b *Bolt) Close() error {
	// Without a list of the free pages, which no other commit writes, the next open reads the whole file.
	_ = b.db.Update(func(*bbolt.Tx) error {
		b.db.NoFreelistSync = false
		return nil
	})
	return b.db.Close()
}

type boltTx struct {
	tx    *bbolt.Tx
	now   time.Time
	dirty bool
}

func (t *boltTx) Now() time.Time { return t.now }

func (t *boltTx) Get(k Key) ([]byte, error) {
	bucket := t.tx.Bucket([]byte(k.Table))
	if bucket == nil {
		return nil, nil
	}
	return bucket.Get([]byte(k.Name)), nil
}

func (t *boltTx) Expect([]Key) error { return nil }

func (t *boltTx) Scan(table Table, from, to string, limit int) ([]Entry, error) {
	bucket := t.tx.Bucket([]byte(table))
	if bucket == nil {
		return nil, nil
	}
	var found []Entry
	c := bucket.Cursor()
	for name, value := c.Seek([]byte(from)); name != nil && string(name) < to && len(found) < limit; name, value = c.Next() {
		found = append(found, Entry{Key{table, string(name)}, value})
	}
	return found, nil
}

func (t *boltTx) Put(e Entry) error {
	t.dirty = true
	bucket, err := t.tx.CreateBucketIfNotExists([]byte(e.Table))
	if err != nil {
		return err
	}
	if e.Value == nil {
		return bucket.Delete([]byte(e.Name))
	}
	return bucket.Put([]byte(e.Name), e.Value)
}
