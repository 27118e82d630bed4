package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/receipts/durable"
)

// ErrBusy means that another process has the state folder open.
var ErrBusy = errors.New("another Waybill process is using the state folder")

const (
	// stateLock is held by whoever has the folder open.
	stateLock = "state.lock"
	// serverLock is held by a server from its start to its end.
	serverLock = "server.lock"
)

// lock takes a lock, which lasts until it is closed or the process ends.
func (p Paths) lock(name string) (*durable.FileLock, error) {
	if err := p.claim(); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(p.In(name), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	lock, err := durable.TryLock(file)
	if errors.Is(err, durable.ErrLocked) {
		return nil, ErrBusy
	}
	return lock, err
}

// claim makes the state folder if it is missing, and keeps root from leaving
// files in one whose owner could not then open them.
func (p Paths) claim() error {
	if err := durable.MakeFolder(p.State); err != nil {
		return fmt.Errorf("create the state folder: %w", err)
	}
	info, err := os.Stat(p.State)
	if err != nil {
		return err
	}
	if owner := info.Sys().(*syscall.Stat_t).Uid; os.Geteuid() == 0 && owner != 0 {
		return problem.Hint(fmt.Errorf("%s belongs to another user, who could not open what root left there", p.State),
			"run this as that user, with sudo -u '#%d'", owner)
	}
	return nil
}

// held reports whether a process holds the lock at path.
func held(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

// ServerRunning reports whether a server is starting, serving or stopping.
func (p Paths) ServerRunning() bool { return held(p.In(serverLock)) }

// AwaitTurn calls try until its error is not ErrBusy.
func (c Config) AwaitTurn(ctx context.Context, try func() error) error {
	const pause, worthSaying = 5 * time.Millisecond, 3 * time.Second
	for waited := time.Duration(0); ; waited += pause {
		if err := try(); !errors.Is(err, ErrBusy) {
			return err
		}
		if waited == worthSaying {
			c.Logger.Warn().Msgf("waiting for another Waybill process to finish with %s", c.Paths.State)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
