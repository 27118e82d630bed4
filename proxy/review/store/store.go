// Package store keeps the review service's tables, in an embedded file or in
// PostgreSQL. It knows nothing of what they hold.
//
// Writers take turns: while one transaction runs, no other does, in this
// process or on any node. That is the only isolation that the rules rely on.
package store

import (
	"context"
	"time"
)

// A Table is a sorted map from names to values.
type Table string

// A Key locates one value. A name is any bytes, and is never empty.
type Key struct {
	Table Table
	Name  string
}

// An Entry is a value with its key. In a write, a nil Value deletes.
type Entry struct {
	Key
	Value []byte
}

// A Reader reads the tables. What it returns is valid until the function that
// was given the Reader returns.
type Reader interface {
	// Now is the store's wall clock. It may have been set back.
	Now() time.Time
	// Get returns nil if there is no such value.
	Get(k Key) ([]byte, error)
	// Expect says that keys are about to be got.
	Expect(keys []Key) error
	// Scan returns, in order, up to limit entries with from <= name < to.
	Scan(t Table, from, to string, limit int) ([]Entry, error)
}

// A Writer also writes, and reads what it wrote.
type Writer interface {
	Reader
	// Put keeps e.Value, which must then stay as it is.
	Put(e Entry) error
}

// A Store holds the tables. In both methods, want lists keys that fn is likely
// to get, so that a remote store can fetch them in one round trip.
type Store interface {
	// View reads committed values and waits for no writer. Two reads in one
	// View may see different commits.
	View(ctx context.Context, want []Key, fn func(Reader) error) error
	// Update returns nil once fn's writes are durable. If fn fails, none is
	// applied. After any other error, all or none were.
	Update(ctx context.Context, want []Key, fn func(Writer) error) error
	// Write applies entries together without waiting for any writer. It is for
	// tables that no Update reads.
	Write(ctx context.Context, entries []Entry) error
	// Shared reports whether other nodes may be using the same tables.
	Shared() bool
	Close() error
}

// PutAll puts each of entries in turn.
func PutAll(w Writer, entries []Entry) error {
	for _, e := range entries {
		if err := w.Put(e); err != nil {
			return err
		}
	}
	return nil
}

// End sorts after every name in use.
const End = "\xff\xff"
