package node

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// ErrBusy means that another process has the state folder open.
var ErrBusy = errors.New("another Waybill process is using the state folder")

// tryLock takes the lock at path, which lasts until the file is closed or the process ends.
func tryLock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		return file, nil
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = ErrBusy
	}
	return nil, errors.Join(err, file.Close())
}

// AwaitTurn calls try until its error is not ErrBusy.
func (c Config) AwaitTurn(ctx context.Context, try func() error) error {
	const pause, worthSaying = 10 * time.Millisecond, 3 * time.Second
	for waited := time.Duration(0); ; waited += pause {
		if err := try(); !errors.Is(err, ErrBusy) {
			return err
		}
		if waited == worthSaying {
			c.Logger.Warn().Str("state", c.Paths.State).Msg("waiting for another Waybill process to finish with the state folder")
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
