package receipts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/waybill-proxy/waybill/receipts/durable"
)

const (
	journalName = "journal"
	keyName     = "signing.key"
	reserveName = "reserve"
	// reserveBytes is the disk kept back for WithReserve.
	reserveBytes = 1 << 20
)

// A folder is where a log's files are.
type folder struct{ durable.Folder }

func newFolder(dir string, disk durable.Disk) folder {
	return folder{durable.Folder{Dir: dir, Disk: disk}}
}

// lock keeps other processes out until it is closed.
func (f folder) lock() (*durable.FileLock, error) {
	dir, err := os.Open(f.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w in %s", ErrNoLog, f.Dir)
	} else if err != nil {
		return nil, err
	}
	lock, err := durable.TryLock(dir)
	if errors.Is(err, durable.ErrLocked) {
		return nil, &os.PathError{Op: "lock", Path: f.Dir, Err: ErrLocked}
	}
	return lock, err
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
	failed := l.folder.Remove(reserveName)
	l.store.mu.Unlock()
	if failed != nil {
		return errors.Join(err, failed)
	}
	return write()
}
