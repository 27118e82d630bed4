package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/waybill-proxy/waybill/receipts"
)

const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 10 * time.Second
	// maxRetryAfter bounds a wait that a sink asks for.
	maxRetryAfter = time.Minute
	// saveEvery bounds both the cursor's writes and what a crash makes Waybill resend.
	saveEvery = time.Second
	// tick is how often an idle delivery looks at what is not finished.
	tick = 100 * time.Millisecond
	// maxUnsettled is how many sends may await their acknowledgement.
	maxUnsettled = 2000
)

// A delivery is the state of a feed's goroutine. It reads the log at its own
// pace and holds one batch at a time, so a sink's backlog costs only disk. As
// the only writer of its feed, it reads that without the lock.
type delivery struct {
	*feed
	node    string
	sender  sender
	encoder encoder
	// sends counts the batches that the sender has taken.
	sends int
	marks []mark
	// limit is the size of the next batch. It halves when one fails, and grows back.
	limit   int
	backoff time.Duration
	savedAt time.Time
	// witnessed is the size of the checkpoint that was last sent, or 0.
	witnessed   int64
	witnessedAt time.Time
}

// A mark says that the cursor may move to next once so many sends are acknowledged.
type mark struct {
	sends int
	next  int64
}

func newDelivery(f *feed) *delivery {
	node := f.log.Status().Node
	return &delivery{
		feed: f, node: node, sender: newSender(f.config, node), limit: f.config.BatchRecords,
		encoder: encoder{proofs: f.config.Proofs, maxBytes: f.config.MaxEventBytes},
	}
}

// run delivers until running ends, and then finishes for as long as alive lasts.
func (d *delivery) run(running, alive context.Context) {
	for running.Err() == nil {
		if err := d.step(running, alive); err != nil {
			sleep(running, d.retreat(err))
		}
	}
	if err := d.finish(alive); err != nil {
		d.logger.Warn().Str("error", describe(d.config, err.Error())).Msg("the sink stops with records still to send")
	}
	d.rewind()
	if err := d.save(); err != nil {
		d.logger.Error().Err(err).Msg("the sink will get some records twice")
	}
}

func (d *delivery) step(running, ctx context.Context) (err error) {
	if len(d.marks) < maxUnsettled {
		err = d.deliverNext(running, ctx)
	} else {
		sleep(running, tick)
	}
	if err == nil && d.sent > d.witnessed && time.Since(d.witnessedAt) >= d.config.CheckpointEvery {
		err = d.witness(ctx)
	}
	// A sink may be busy just because its acknowledgements have not been fetched.
	if _, busy := errors.AsType[*busyError](err); err == nil || busy {
		err = cmp.Or(d.settle(ctx, false), err)
	}
	if time.Since(d.savedAt) >= saveEvery {
		d.savedAt, err = time.Now(), cmp.Or(err, d.save())
	}
	return err
}

// finish sends what the log holds now, with its checkpoint.
func (d *delivery) finish(ctx context.Context) error {
	last, err := d.log.Checkpoint()
	for err == nil && d.sent < last.Size {
		if err = d.deliverNext(ctx, ctx); err == nil {
			err = cmp.Or(d.settle(ctx, false), ctx.Err())
		}
	}
	if err == nil && d.sent > d.witnessed {
		err = d.witness(ctx)
	}
	if err != nil {
		return err
	}
	return d.await(ctx)
}

// deliverNext waits for records, but only briefly while something else is to be done.
func (d *delivery) deliverNext(waiting, ctx context.Context) error {
	if d.log.Status().Signed <= d.sent && (len(d.marks) > 0 || d.sent > d.witnessed || d.cursor != d.saved) {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(waiting, tick)
		defer cancel()
	}
	batch, err := d.log.Next(waiting, d.sent, d.limit)
	if waiting.Err() != nil {
		return nil
	} else if err != nil {
		return fmt.Errorf("read the log: %w", err)
	}
	if batch[0].Index > d.sent {
		if err := d.await(ctx); err != nil {
			return err
		}
		d.miss(batch[0].Index)
	}
	return d.deliver(ctx, batch)
}

// deliver sends a batch. If the sink refuses it whole, the batches that follow
// shrink until they fit, or the record at fault is alone.
func (d *delivery) deliver(ctx context.Context, batch []receipts.Proven) error {
	events := d.encoder.records(batch)
	rejected, err := d.offer(ctx, events)
	if errors.Is(err, errRefused) {
		d.limit = max(len(batch)/2, 1)
		return nil
	} else if err != nil {
		return err
	}
	for i, e := range events {
		if e.unsigned && !slices.ContainsFunc(rejected, func(r rejection) bool { return r.at == i }) {
			rejected = append(rejected, rejection{at: i, reason: "sent without its signed record, which is larger than max_event_bytes allows"})
		}
	}
	if len(rejected) > 0 {
		if err := d.keep(batch, rejected); err != nil {
			return err
		}
	}
	d.setSent(batch[len(batch)-1].Index + 1)
	d.marks = append(d.marks, mark{d.sends, d.sent})
	d.limit = min(d.limit+d.limit/4+1, d.config.BatchRecords)
	return nil
}

// offer is send, but doubts a sink that rejects all it was sent. If it rejects a
// checkpoint too, that is an outage. If not, an outage may just have ended.
func (d *delivery) offer(ctx context.Context, events []event) ([]rejection, error) {
	rejected, err := d.send(ctx, events)
	if err != nil || len(rejected) < len(events) || rejected[0].perhaps {
		return rejected, err
	}
	if err := d.witness(ctx); err != nil || rejected[0].final {
		return rejected, err
	}
	return d.send(ctx, events)
}

// send gives errRefused only for a batch that can be made smaller.
func (d *delivery) send(ctx context.Context, events []event) ([]rejection, error) {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	rejected, err := d.sender.send(ctx, events)
	if err == nil {
		d.sends++
	} else if errors.Is(err, errRefused) && len(events) == 1 {
		return []rejection{{reason: err.Error()}}, nil
	}
	return rejected, err
}

// witness sends the newest checkpoint.
func (d *delivery) witness(ctx context.Context) error {
	c, err := d.log.Checkpoint()
	if err != nil {
		return err
	}
	d.witnessedAt = time.Now()
	rejected, err := d.send(ctx, []event{checkpointEvent(c, d.node, d.witnessedAt)})
	if err != nil {
		return err
	} else if len(rejected) > 0 {
		return &busyError{error: fmt.Errorf("the sink rejects even a checkpoint: %s", rejected[0].reason)}
	}
	d.witnessed, d.marks = c.Size, append(d.marks, mark{d.sends, d.sent})
	return nil
}

// settle moves the cursor over all that the sink has acknowledged.
func (d *delivery) settle(ctx context.Context, hurry bool) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	open, err := d.sender.unsettled(ctx, hurry)
	for err == nil && len(d.marks) > 0 && d.marks[0].sends <= d.sends-open {
		d.acknowledge(d.marks[0].next)
		d.marks, d.backoff = d.marks[1:], 0
	}
	return err
}

// await returns once all that was sent is acknowledged.
func (d *delivery) await(ctx context.Context) error {
	for {
		if err := d.settle(ctx, true); err != nil || len(d.marks) == 0 {
			return err
		}
		if sleep(ctx, tick); ctx.Err() != nil {
			return fmt.Errorf("wait for the acknowledgement: %w", ctx.Err())
		}
	}
}

// retreat notes a failure, and returns how long to wait before the next attempt.
func (d *delivery) retreat(err error) time.Duration {
	d.fail(err)
	d.backoff = min(max(2*d.backoff, minBackoff), maxBackoff)
	wait := d.backoff/2 + rand.N(d.backoff/2)
	if busy, ok := errors.AsType[*busyError](err); ok {
		return max(wait, min(busy.after, maxRetryAfter))
	}
	// The batch may be what failed: too slow for the link, or cut off for its size.
	d.limit = max(d.limit/2, 1)
	d.rewind()
	return wait
}

// rewind starts afresh from the cursor.
func (d *delivery) rewind() {
	d.sender.close()
	d.sender, d.sends, d.marks = newSender(d.config, d.node), 0, nil
	d.witnessed, d.witnessedAt = 0, time.Time{}
	d.setSent(d.cursor.Next)
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
