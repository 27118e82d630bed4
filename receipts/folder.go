package receipts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// An Op is a kind of change to the disk.
type Op string

// The ways in which a log changes its files.
const (
	// OpWrite and OpSync are the two halves of a journal commit.
	OpWrite Op = "write"
	OpSync  Op = "sync"
	// OpCommit is one bbolt transaction, with its syncs.
	OpCommit Op = "commit"
	// OpCreate writes and syncs a file under a temporary name.
	OpCreate     Op = "create"
	OpRename     Op = "rename"
	OpRemove     Op = "remove"
	OpSyncFolder Op = "sync folder"
)

// A Disk makes each change to a log's files, by calling effect. One that does
// more can delay a change, or fail it before or after it takes effect.
type Disk func(op Op, path string, effect func() error) error

const (
	journalName = "journal"
	keyName     = "signing.key"
	reserveName = "reserve"
	// reserveBytes is the disk kept back for WithReserve.
	reserveBytes = 1 << 20
)

// A folder is where a log's files are.
type folder struct {
	dir  string
	disk Disk
}

func (f folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f folder) has(name string) bool {
	_, err := os.Stat(f.path(name))
	return err == nil
}

// lock keeps other processes out until the returned file is closed.
func (f folder) lock() (*FileLock, error) {
	dir, err := os.Open(f.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w in %s", ErrNoLog, f.dir)
	} else if err != nil {
		return nil, err
	}
	return TryLock(dir)
}

// replace has create make a file under a temporary name, then puts it in place.
func (f folder) replace(name string, create func(temporary string) error) error {
	temporary := f.path("next.tmp")
	_ = os.Remove(temporary) // left by a crash; create reports it if it is still there
	if err := f.disk(OpCreate, temporary, func() error { return create(temporary) }); err != nil {
		_ = os.Remove(temporary)
		return err
	}
	return f.moveIn(temporary, name)
}

func (f folder) moveIn(from, name string) error {
	if err := f.disk(OpRename, f.path(name), func() error { return os.Rename(from, f.path(name)) }); err != nil {
		return err
	}
	return f.sync()
}

func (f folder) writeFile(name string, data []byte) error {
	return f.replace(name, func(temporary string) error {
		return createFile(temporary, func(file *os.File) error {
			// Small writes leave small pages in the cache, so a later
			// change of a few bytes does not dirty a large one.
			for len(data) > 0 {
				n, err := file.Write(data[:min(len(data), 16<<10)])
				if err != nil {
					return err
				}
				data = data[n:]
			}
			return nil
		})
	})
}

// createFile makes a private file, has fill write it, and syncs it.
func createFile(path string, fill func(*os.File) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = fill(file); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

func (f folder) remove(name string) error {
	err := f.disk(OpRemove, f.path(name), func() error { return os.Remove(f.path(name)) })
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return f.sync()
}

func (f folder) sync() error {
	return f.disk(OpSyncFolder, f.dir, func() error { return SyncFolder(f.dir) })
}

// SyncFolder makes the names in a folder durable.
func SyncFolder(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// MakeFolder makes a private folder and those above it, and their names durable.
func MakeFolder(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return os.MkdirAll(path, 0o700) // It says what is wrong, if anything is.
	}
	parent := filepath.Dir(filepath.Clean(path))
	if err := MakeFolder(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return SyncFolder(parent)
}

// WithReserve calls write, a change to another store on the log's disk that must
// not wait for space, such as a halt. If the disk is full, it gives up the space
// that the log keeps back for this and calls write again.
func (l *Log) WithReserve(write func() error) error {
	err := write()
	if !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
		return err
	}
	// No lock is held while write runs, as it may append to the log.
	l.store.spending.Add(1)
	defer l.store.spending.Add(-1)
	l.store.mu.Lock()
	l.store.reserved = false
	failed := l.folder.remove(reserveName)
	l.store.mu.Unlock()
	if failed != nil {
		return errors.Join(err, failed)
	}
	return write()
}
