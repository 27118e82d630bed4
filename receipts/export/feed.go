package export

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/receipts/export/sink"
)

// stopGrace is how long a sink has to take what is left, when it is stopped.
const stopGrace = 5 * time.Second

// A feed is one sink's place in the log, and the goroutine that moves it.
type feed struct {
	name                     string
	config                   sink.Config
	log                      *receipts.Log
	cursorPath, rejectedPath string
	logger                   zerolog.Logger
	// stop ends the goroutine and waits for it. It is nil while none runs.
	stop func()

	mu            sync.Mutex
	cursor, saved cursor
	sent          int64
	failure       error
	failingSince  time.Time
	// delivered and failures count from the start of the process.
	delivered, failures int64
}

func (e *Exporter) newFeed(c sink.Config) (f *feed, err error) {
	f = &feed{name: c.Name, config: c, log: e.log}
	f.logger = e.logger.With().Str("sink", c.Name).Logger().Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Minute})
	f.cursorPath, f.rejectedPath = filepath.Join(e.dir, c.Name+".cursor"), filepath.Join(e.dir, c.Name+".rejected.jsonl")
	if f.cursor, err = loadCursor(f.cursorPath, e.log.Status()); err != nil {
		return nil, err
	}
	f.saved, f.sent = f.cursor, f.cursor.Next
	return f, os.MkdirAll(e.dir, 0o700)
}

func (f *feed) start() {
	running, finish := context.WithCancel(context.Background())
	alive, abort := context.WithCancel(context.Background())
	done := make(chan struct{})
	d := newDelivery(f)
	go func() {
		defer close(done)
		d.run(running, alive)
	}()
	f.stop = func() {
		defer abort()
		defer time.AfterFunc(stopGrace, abort).Stop()
		finish()
		<-done
	}
}

func (f *feed) halt() {
	if f.stop != nil {
		f.stop()
		f.stop = nil
	}
}

// save makes the cursor durable if it has moved. One goroutine at a time calls it.
func (f *feed) save() error {
	f.mu.Lock()
	c, saved := f.cursor, f.saved
	f.mu.Unlock()
	if c == saved {
		return nil
	}
	if err := c.save(f.cursorPath); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.saved = c
	return nil
}

func (f *feed) setSent(next int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sent = next
}

// acknowledge notes that the sink has all that was sent before the record at next.
func (f *feed) acknowledge(next int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failure != nil {
		f.logger.Info().Msg("the sink works again")
	}
	f.delivered += next - f.cursor.Next
	f.cursor.Next, f.failure, f.failingSince = next, nil, time.Time{}
}

// miss notes that retention has taken the records from the cursor up to first.
func (f *feed) miss(first int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.logger.Error().Int64("from", f.cursor.Next).Int64("before", first).Msg("retention removed records before the sink had them")
	f.cursor.Missed += first - f.cursor.Next
	f.cursor.Next, f.sent = first, first
}

func (f *feed) fail(err error) {
	err = errors.New(describe(f.config, err.Error()))
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failure == nil {
		f.logger.Warn().Err(err).Msg("the sink is failing; its records wait in the log")
		f.failingSince = time.Now()
	}
	f.failure = err
	f.failures++
}
