// Package durable changes files so that a crash or a power cut leaves either the
// old state or the new one: folders, a journal of commits, and a lock. It knows
// nothing of what the files hold.
package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// An Op is a kind of change to the disk.
type Op string

// The ways in which files change.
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

// A Disk makes each change to a Folder's files, by calling effect. One that does
// more can delay a change, or fail it before or after it takes effect.
type Disk func(op Op, path string, effect func() error) error

// Direct is the Disk that only makes the change.
func Direct(_ Op, _ string, effect func() error) error { return effect() }

// A Folder holds files that change through a Disk.
type Folder struct {
	Dir  string
	Disk Disk
}

// Path returns where the named file is.
func (f Folder) Path(name string) string { return filepath.Join(f.Dir, name) }

// Has reports whether the named file exists.
func (f Folder) Has(name string) bool {
	_, err := os.Stat(f.Path(name))
	return err == nil
}

// Replace has create make a file under a temporary name, then puts it in place.
func (f Folder) Replace(name string, create func(temporary string) error) error {
	temporary := f.Path("next.tmp")
	_ = os.Remove(temporary) // left by a crash; create reports it if it is still there
	if err := f.Disk(OpCreate, temporary, func() error { return create(temporary) }); err != nil {
		_ = os.Remove(temporary)
		return err
	}
	return f.MoveIn(temporary, name)
}

// MoveIn renames the file at from to name.
func (f Folder) MoveIn(from, name string) error {
	if err := f.Disk(OpRename, f.Path(name), func() error { return os.Rename(from, f.Path(name)) }); err != nil {
		return err
	}
	return f.sync()
}

// WriteFile replaces the named file with a private one that holds data.
func (f Folder) WriteFile(name string, data []byte) error {
	return f.Replace(name, func(temporary string) error {
		return CreateFile(temporary, func(file *os.File) error {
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

// CreateFile makes a private file, has fill write it, and syncs it.
func CreateFile(path string, fill func(*os.File) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = fill(file); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// Remove removes the named file, if it exists.
func (f Folder) Remove(name string) error {
	err := f.Disk(OpRemove, f.Path(name), func() error { return os.Remove(f.Path(name)) })
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return f.sync()
}

func (f Folder) sync() error {
	return f.Disk(OpSyncFolder, f.Dir, func() error { return SyncFolder(f.Dir) })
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
