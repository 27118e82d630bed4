package store

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/bbolt"
)

// changes are writes that the file does not have. A nil value is a deletion.
type changes map[Key][]byte

func (c changes) sorted() []Entry {
	entries := make([]Entry, 0, len(c))
	for k, value := range c {
		entries = append(entries, Entry{k, value})
	}
	slices.SortFunc(entries, func(a, b Entry) int {
		if a.Table != b.Table {
			return cmp.Compare(a.Table, b.Table)
		}
		return strings.Compare(a.Name, b.Name)
	})
	return entries
}

// recent are committed changes. Only the store's writer adds to them.
type recent struct {
	sync.RWMutex
	changes
	// bytes is the size of their keys and values.
	bytes int
}

func newRecent(room int) *recent { return &recent{changes: make(changes, room)} }

func (r *recent) add(c changes) {
	r.Lock()
	defer r.Unlock()
	for k, value := range c {
		old, known := r.changes[k]
		if r.bytes += len(value) - len(old); !known {
			r.bytes += len(k.Table) + len(k.Name)
		}
		r.changes[k] = value
	}
}

// A boltTx reads its own changes, then the recent ones, and then the file.
type boltTx struct {
	own    changes
	recent *recent
	file   *bbolt.Tx
	now    time.Time
	// buckets are the file's tables that have been opened.
	buckets []openTable
}

type openTable struct {
	Table
	*bbolt.Bucket
}

// bucket returns nil if the file has no such table.
func (t *boltTx) bucket(table Table) *bbolt.Bucket {
	for _, open := range t.buckets {
		if open.Table == table {
			return open.Bucket
		}
	}
	bucket := t.file.Bucket([]byte(table))
	t.buckets = append(t.buckets, openTable{table, bucket})
	return bucket
}

func (t *boltTx) Now() time.Time { return t.now }

func (t *boltTx) Get(k Key) ([]byte, error) {
	value, changed := t.own[k]
	if !changed {
		t.recent.RLock()
		value, changed = t.recent.changes[k]
		t.recent.RUnlock()
	}
	if changed {
		return value, nil
	}
	if bucket := t.bucket(k.Table); bucket != nil {
		value = bucket.Get([]byte(k.Name))
	}
	return value, nil
}

func (t *boltTx) Expect([]Key) error { return nil }

func (t *boltTx) Scan(table Table, from, to string, limit int) (found []Entry, _ error) {
	newer := changes{}
	t.recent.RLock()
	for _, layer := range []changes{t.recent.changes, t.own} {
		for k, value := range layer {
			if k.Table == table && from <= k.Name && k.Name < to {
				newer[k] = value
			}
		}
	}
	t.recent.RUnlock()

	var cursor *bbolt.Cursor
	var name, value []byte
	if bucket := t.bucket(table); bucket != nil {
		cursor = bucket.Cursor()
		name, value = cursor.Seek([]byte(from))
	}
	for pending := newer.sorted(); len(found) < limit; {
		e, inFile := Entry{Key{table, string(name)}, value}, name != nil && string(name) < to
		if len(pending) > 0 && (!inFile || pending[0].Name <= e.Name) {
			e, pending = pending[0], pending[1:]
		} else if !inFile {
			break
		}
		if inFile && e.Name == string(name) {
			name, value = cursor.Next()
		}
		if e.Value != nil {
			found = append(found, e)
		}
	}
	return found, nil
}

func (t *boltTx) Put(e Entry) error {
	// Once in the journal, an entry that the file refuses would block all after it.
	if e.Table == "" || e.Name == "" || len(e.Name) > bbolt.MaxKeySize {
		return fmt.Errorf("table %q cannot hold a name of %d bytes", e.Table, len(e.Name))
	}
	t.own[e.Key] = e.Value
	return nil
}
