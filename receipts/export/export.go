// Package export delivers a receipt log to sinks, as OCSF events that carry
// each signed record and its proof.
//
// Each sink reads the log from a durable cursor of its own, which moves only on
// that sink's acknowledgement. So delivery is in order and at least once, and a
// sink that fails holds up nothing but itself, and retention.
package export

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/receipts/export/sink"
)

// ErrNoSink is the error for a name that no sink has.
var ErrNoSink = errors.New("there is no sink named")

// An Exporter holds the sinks of one log. It is safe for concurrent use.
type Exporter struct {
	log    *receipts.Log
	dir    string
	logger zerolog.Logger
	feeds  atomic.Pointer[[]*feed]

	mu      sync.Mutex // held while feeds are stopped, changed and started
	running bool
}

// New returns an exporter with no sinks, which keeps its cursors in dir.
func New(log *receipts.Log, dir string, logger zerolog.Logger) *Exporter {
	e := &Exporter{log: log, dir: dir, logger: logger}
	e.feeds.Store(new([]*feed))
	return e
}

// Prepare reads the cursors of sinks, and returns a function that makes them
// the exporter's. A sink that keeps its name keeps its cursor, and one that is
// unchanged is not disturbed. Apply one preparation before making the next.
func (e *Exporter) Prepare(sinks []sink.Config) (apply func(), err error) {
	next := make([]*feed, len(sinks))
	for i, c := range sinks {
		if next[i], _ = e.find(c.Name); next[i] == nil {
			if next[i], err = e.newFeed(c); err != nil {
				return nil, err
			}
		}
	}
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		halt(slices.DeleteFunc(slices.Clone(*e.feeds.Load()), func(f *feed) bool {
			i := slices.Index(next, f)
			return i >= 0 && sinks[i].Fingerprint == f.config.Fingerprint
		}))
		for i, f := range next {
			if f.stop == nil {
				f.mu.Lock()
				f.config = sinks[i]
				f.mu.Unlock()
				e.resume(f)
			}
		}
		e.feeds.Store(&next)
	}, nil
}

func (e *Exporter) resume(f *feed) {
	if e.running {
		f.start()
	}
}

func halt(feeds []*feed) {
	var halting sync.WaitGroup
	for _, f := range feeds {
		halting.Go(f.halt)
	}
	halting.Wait()
}

// Run delivers until ctx ends, and then gives each sink a few seconds to take
// what is left. The log must stay open until it returns.
func (e *Exporter) Run(ctx context.Context) {
	e.mu.Lock()
	e.running = true
	for _, f := range *e.feeds.Load() {
		f.start()
	}
	e.mu.Unlock()
	<-ctx.Done()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.running = false
	halt(*e.feeds.Load())
}

// Names lists the sinks.
func (e *Exporter) Names() (names []string) {
	for _, f := range *e.feeds.Load() {
		names = append(names, f.name)
	}
	return names
}

func (e *Exporter) find(name string) (*feed, error) {
	for _, f := range *e.feeds.Load() {
		if f.name == name {
			return f, nil
		}
	}
	return nil, fmt.Errorf("%w %q", ErrNoSink, name)
}

// change edits a sink's cursor while nothing else moves it.
func (e *Exporter) change(name string, edit func(*feed, *cursor) error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	f, err := e.find(name)
	if err != nil {
		return err
	}
	f.halt()
	defer e.resume(f)
	c := f.cursor
	if err := edit(f, &c); err != nil {
		return err
	}
	if err := c.save(f.cursorPath); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cursor, f.saved, f.sent = c, c, c.Next
	return nil
}

// Replay has a sink get every record from since on again, and returns the index
// that it goes on from. It never moves a cursor forward.
func (e *Exporter) Replay(ctx context.Context, name string, since time.Time) (from int64, err error) {
	err = e.change(name, func(_ *feed, c *cursor) error {
		for first, err := range e.log.Query(ctx, receipts.Query{Since: since, Intents: true, Limit: 1}) {
			if err != nil {
				return err
			}
			c.Next = min(c.Next, first.Index)
		}
		from = c.Next
		return nil
	})
	return from, err
}

// Test sends a sink the newest checkpoint on a connection of its own, and waits
// for the acknowledgement. It moves no cursor.
func (e *Exporter) Test(ctx context.Context, name string) error {
	f, err := e.find(name)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	f.mu.Lock()
	d := newDelivery(&feed{config: f.config, log: e.log})
	f.mu.Unlock()
	defer d.sender.close()
	if err = d.witness(ctx); err == nil {
		err = d.await(ctx)
	}
	if err != nil {
		return errors.New(describe(d.config, err.Error()))
	}
	return nil
}

// Acknowledged returns the index before which every sink durably has the log.
// With no sinks it is past any record.
func (e *Exporter) Acknowledged() int64 {
	lowest := int64(math.MaxInt64)
	for _, f := range *e.feeds.Load() {
		f.mu.Lock()
		lowest = min(lowest, f.saved.Next)
		f.mu.Unlock()
	}
	return lowest
}

// Status describes one sink at one moment.
type Status struct {
	Name string    `json:"name"`
	Type sink.Type `json:"type"`
	// Acknowledged and Sent are the indexes of the first records that are not.
	Acknowledged int64 `json:"acknowledged"`
	Sent         int64 `json:"sent"`
	// Lag counts the records that are not acknowledged, and LagSeconds is the oldest one's age.
	Lag        int64   `json:"lag"`
	LagSeconds float64 `json:"lag_seconds"`
	// Rejected counts the events that are kept, and Missed the records that retention took first.
	Rejected int64 `json:"rejected"`
	Missed   int64 `json:"missed"`
	// Delivered and Failures count records and attempts since the server started.
	Delivered    int64     `json:"delivered"`
	Failures     int64     `json:"failures"`
	Error        string    `json:"error,omitzero"`
	FailingSince time.Time `json:"failing_since,omitzero"`
}

func (f *feed) status() Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := Status{
		Name: f.name, Type: f.config.Type, Acknowledged: f.cursor.Next, Sent: f.sent, Rejected: f.cursor.Rejected, Missed: f.cursor.Missed,
		Delivered: f.delivered, Failures: f.failures, FailingSince: f.failingSince,
	}
	if f.failure != nil {
		s.Error = f.failure.Error()
	}
	return s
}

// Status describes each sink. LagSeconds is measured up to now.
func (e *Exporter) Status(ctx context.Context, now time.Time) (all []Status, err error) {
	for _, f := range *e.feeds.Load() {
		s := f.status()
		for oldest, err := range e.log.Records(ctx, receipts.Query{From: s.Acknowledged, Intents: true, Limit: 1}) {
			if err != nil {
				return nil, err
			}
			s.Lag, s.LagSeconds = e.log.Status().Size-s.Acknowledged, max(now.Sub(oldest.Time), 0).Round(time.Millisecond).Seconds()
		}
		all = append(all, s)
	}
	return all, nil
}

// Err says, from memory, which sinks are failing or lack records. It names no
// address, and repeats nothing that a sink said.
func (e *Exporter) Err() error {
	var faults []string
	for _, f := range *e.feeds.Load() {
		switch s := f.status(); {
		case s.Error != "":
			faults = append(faults, fmt.Sprintf("%s has been failing since %s", s.Name, s.FailingSince.UTC().Format(time.RFC3339)))
		case s.Rejected > 0 || s.Missed > 0:
			faults = append(faults, fmt.Sprintf("%s has rejected %d records and missed %d", s.Name, s.Rejected, s.Missed))
		}
	}
	if len(faults) == 0 {
		return nil
	}
	return fmt.Errorf("%s; see `waybill export status`", strings.Join(faults, "; "))
}
