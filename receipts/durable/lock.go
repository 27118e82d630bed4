package durable

import (
	"errors"
	"os"
	"syscall"
)

// ErrLocked means that another holds the lock.
var ErrLocked = errors.New("it is in use by another process")

// A FileLock is an exclusive lock, which lasts until Close or the process's end.
type FileLock struct{ file *os.File }

// TryLock locks file, or closes it and fails with ErrLocked if another holds it.
func TryLock(file *os.File) (*FileLock, error) {
	err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if err == nil {
		return &FileLock{file}, nil
	}
	file.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		err = ErrLocked
	}
	return nil, &os.PathError{Op: "lock", Path: file.Name(), Err: err}
}

// Close releases the lock. Closing the file would not, while a child process
// that is being started still has a copy of its descriptor.
func (l *FileLock) Close() error {
	return errors.Join(syscall.Flock(int(l.file.Fd()), syscall.LOCK_UN), l.file.Close())
}
