// Package node is one installation of Waybill: its state folder, and
// everything that is opened on it, wired together.
//
// One process at a time has the folder open. It is the server if one runs,
// and otherwise a command, for the length of one call.
package node

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/waybill-proxy/waybill/proxy"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/receipts/durable"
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
	Log *receipts.Log
	// Proxy is nil unless Serving, and so is all that server adds.
	Proxy *proxy.Server
	*server

	lock *durable.FileLock
	// load reads the policy file once. For a server, that is the one it started on.
	load func() (*policy.Policy, error)
	// applied is the policy that was last put in force. Reloads guard it.
	applied applied

	reviewMu sync.Mutex
	review   *review.Service
}

// Open opens the state folder for a command, and creates it on first use. It
// fails with ErrBusy if another process has the folder or a server wants it.
//
// A broken policy does not stop it, since the log and the halt switch are
// needed most when something is wrong.
func Open(c Config) (*Node, error) {
	if c.Paths.ServerRunning() {
		return nil, ErrBusy
	}
	var err error
	if c.Paths, err = c.Paths.LastInForce(); err != nil {
		return nil, err
	}
	return open(c, forCommand)
}

// A purpose is why the state folder is opened.
type purpose int

const (
	forCommand purpose = iota
	forServer
	forInit
)

func open(c Config, why purpose) (_ *Node, err error) {
	if c.Now == nil {
		c.Now = time.Now
	}
	n := &Node{Config: c, load: sync.OnceValues(func() (*policy.Policy, error) { return c.Paths.vetted(c.LoadPolicy()) })}
	if n.lock, err = c.Paths.lock(stateLock); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = n.lock.Close() // It is only a lock.
		}
	}()
	if n.applied, err = readApplied(c.Paths); err != nil {
		return nil, err
	}
	options := receipts.Options{Now: c.Now}
	if isNew := n.applied.Format == 0; isNew || why == forServer {
		p, err := n.load()
		if err != nil {
			return nil, err
		}
		if options.KeyFile = p.SigningKeyFile(); isNew {
			if err := n.create(p, options, why == forInit); err != nil {
				return nil, err
			}
		}
	}
	n.Log, err = receipts.Open(c.Paths.Log(), options)
	if errors.Is(err, receipts.ErrNoLog) {
		err = problem.Hint(fmt.Errorf("%s: %w", c.Paths.Log(), err), "restore it from a backup; to start afresh, use an empty state folder")
	}
	return n, err
}

// Serving reports whether this is a running server, and not a command that
// opened the folder for one call.
func (n *Node) Serving() bool { return n.server != nil }

// Policy returns the policy in force, or the policy file's if no server runs.
func (n *Node) Policy() (*policy.Policy, error) {
	if n.Proxy != nil {
		return n.Proxy.Policy(), nil
	}
	return n.load()
}

// Review returns the review store, which is opened when it is first needed.
func (n *Node) Review(ctx context.Context) (*review.Service, error) {
	reviews, err := n.ReviewWithoutManifests(ctx)
	if err == nil && !n.Serving() {
		err = reviews.LoadManifests(ctx)
	}
	return reviews, err
}

// ReviewWithoutManifests is Review for work that looks up no manifest in memory.
// It spares a command the reading of them all.
func (n *Node) ReviewWithoutManifests(ctx context.Context) (_ *review.Service, err error) {
	n.reviewMu.Lock()
	defer n.reviewMu.Unlock()
	if n.review != nil {
		return n.review, nil
	}
	config, err := n.ReviewConfig()
	if err != nil {
		return nil, err
	}
	config.DeferManifests = !n.Serving()
	if n.review, err = review.New(ctx, config); err != nil {
		return nil, fmt.Errorf("open the review store: %w", err)
	}
	return n.review, nil
}

// Close lets go of the state folder.
func (n *Node) Close() (err error) {
	if n.review != nil {
		err = n.review.Close()
	}
	return errors.Join(err, n.Log.Close(), n.lock.Close())
}
