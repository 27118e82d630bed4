package node

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/waybill-proxy/waybill/proxy/review"
)

// A Lease ties a run to the life of the process that opened it. It is a locked
// file, so a server that starts later can still tell whether that process
// lives. The server renames it after the run's token hash.
type Lease struct{ file *os.File }

const (
	leaseFolder = "runs"
	// unclaimed starts the name of a lease that has no run yet.
	unclaimed = "new-"
)

// NewLease takes a lease, which keeps an on-demand server running.
func NewLease(p Paths) (*Lease, error) {
	if !p.ServerRunning() {
		if err := p.claim(); err != nil {
			return nil, err
		}
	}
	if err := os.MkdirAll(p.In(leaseFolder), 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(p.In(leaseFolder), unclaimed)
	if err != nil {
		return nil, err
	}
	l := &Lease{file}
	// Root may take a lease from a server that runs as another user.
	if err := errors.Join(file.Chmod(0o644), syscall.Flock(int(file.Fd()), syscall.LOCK_EX)); err != nil {
		l.Release()
		return nil, err
	}
	return l, nil
}

// Name is what OpenRun takes.
func (l *Lease) Name() string { return filepath.Base(l.file.Name()) }

// Release lets the server end the lease's run.
func (l *Lease) Release() {
	_ = os.Remove(l.file.Name()) // It has another name once claimed.
	_ = l.file.Close()
}

func (n *Node) watchLeases() error {
	if err := os.MkdirAll(n.Paths.In(leaseFolder), 0o700); err != nil {
		return err
	}
	n.sweepLeases(n.running)
	n.Go(func(context.Context) {
		for tick := time.Tick(200 * time.Millisecond); ; {
			select {
			case <-n.running.Done():
				return
			case <-tick:
				n.sweepLeases(n.running)
			}
		}
	})
	return nil
}

// sweepLeases ends each run whose process has gone. It reports whether the
// server is stopping, as an on-demand one does when no lease is left.
func (n *Node) sweepLeases(ctx context.Context) (stopping bool) {
	n.leases.Lock()
	defer n.leases.Unlock()
	entries, _ := os.ReadDir(n.Paths.In(leaseFolder)) // A folder that has gone holds no lease.
	live := false
	for _, entry := range entries {
		path := filepath.Join(n.Paths.In(leaseFolder), entry.Name())
		switch {
		case held(path):
			live = true
		case strings.HasPrefix(entry.Name(), unclaimed):
			// A young one may be about to be locked.
			if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Minute {
				_ = os.Remove(path)
			}
		case n.review.EndRunByHash(ctx, entry.Name()) == nil:
			_ = os.Remove(path) // Otherwise the next sweep tries again.
		}
	}
	if n.onDemand && !live {
		n.stop(nil)
	}
	return n.running.Err() != nil
}

// EndLease drops the lease of a run that has ended, and reports whether the server is stopping.
func (n *Node) EndLease(ctx context.Context, token string) (stopping bool) {
	_ = os.Remove(filepath.Join(n.Paths.In(leaseFolder), review.TokenHash(token))) // Not every run has one.
	return n.sweepLeases(ctx)
}

func (n *Node) claimLease(name, tokenHash string) error {
	folder := n.Paths.In(leaseFolder)
	return os.Rename(filepath.Join(folder, filepath.Base(name)), filepath.Join(folder, tokenHash))
}
