// Package node is one installation of Waybill: its state folder, and
// everything that is opened on it, wired together.
//
// One process at a time has the folder open. It is the server if one runs,
// and otherwise a command, for the length of one call.
package node

import (
	"os"
	"time"

	"github.com/rs/zerolog"
)

// Config is what a node is opened with.
type Config struct {
	Paths  Paths
	Logger zerolog.Logger
	// Now is the clock. Nil means time.Now.
	Now func() time.Time
}

// A Node is an open state folder.
type Node struct {
	Config

	lock    *os.File
	serving bool
}

// Open opens the state folder, and creates it on first use. It fails with
// ErrBusy if another process has it open.
func Open(c Config) (*Node, error) {
	if c.Now == nil {
		c.Now = time.Now
	}
	if err := os.MkdirAll(c.Paths.State, 0o700); err != nil {
		return nil, err
	}
	lock, err := tryLock(c.Paths.In("state.lock"))
	if err != nil {
		return nil, err
	}
	return &Node{Config: c, lock: lock}, nil
}

// Serving reports whether this is a running server, and not a command that
// opened the folder for one call.
func (n *Node) Serving() bool { return n.serving }

// Close lets go of the state folder.
func (n *Node) Close() error { return n.lock.Close() }
