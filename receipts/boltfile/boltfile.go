// Package boltfile keeps a bbolt file whole through a power cut that follows a
// failed commit, or the death of the process that was committing.
//
// Either can leave the newest commit in the page cache and not on the disk. bbolt
// builds on it all the same, and so overwrites pages of the commit before, which is
// the one that a power cut would bring back. On Linux a second sync is no cure, as
// a failed one marks its pages clean: the commit has to be written again.
package boltfile

import (
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"

	bolt "go.etcd.io/bbolt"

	"github.com/waybill-proxy/waybill/receipts/durable"
)

// A DB is a bbolt file. Change it only through Update.
type DB struct {
	*bolt.DB
	file *os.File
	// durable is the id of the newest commit that is known to be on disk, or 0.
	durable atomic.Int64
}

// Open opens or creates a private file.
func Open(path string, o bolt.Options) (_ *DB, err error) {
	db := new(DB)
	o.OpenFile = func(name string, flag int, mode os.FileMode) (*os.File, error) {
		file, err := os.OpenFile(name, flag, mode)
		if db.file == nil {
			db.file = file
		}
		return file, err
	}
	if db.DB, err = bolt.Open(path, 0o600, &o); err != nil {
		return nil, err
	}
	return db, nil
}

// ErrUnchanged, from the function given to Update, ends the transaction with no
// commit and no error.
var ErrUnchanged = errors.New("the transaction changed nothing")

// Update returns nil once all that change read and wrote is durable, under the file's name.
func (db *DB) Update(change func(*bolt.Tx) error) error {
	var id int64
	err := db.DB.Update(func(tx *bolt.Tx) error {
		id = int64(tx.ID())
		if err := db.secure(id - 1); err != nil {
			return err
		}
		return change(tx)
	})
	if err == nil {
		db.durable.Store(id)
	} else if errors.Is(err, ErrUnchanged) {
		return nil
	}
	return err
}

// secure makes a commit durable. All of it but its meta page is so already, and
// bbolt puts those in the file's first two pages by turns.
func (db *DB) secure(id int64) error {
	if db.durable.Load() == id {
		return nil
	}
	meta := make([]byte, db.Info().PageSize)
	at := id % 2 * int64(len(meta))
	if _, err := db.file.ReadAt(meta, at); err != nil {
		return err
	}
	if _, err := db.file.WriteAt(meta, at); err != nil {
		return err
	}
	if err := errors.Join(db.file.Sync(), durable.SyncFolder(filepath.Dir(db.Path()))); err != nil {
		return err
	}
	db.durable.Store(id)
	return nil
}
