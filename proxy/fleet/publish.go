// Package fleet is a node's duty to the others that share its review store: it
// publishes its checkpoints, and copies the records that reviewers need.
package fleet

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

const (
	interval = time.Second
	// stride is how many records are looked through between two publications.
	stride = 1 << 15
	// batchSize is how many copies go to the store at once.
	batchSize = 200
	// runReceipts is how many of a run's receipts each node copies whatever they
	// are for. It keeps a run that lasts for months from filling the store.
	runReceipts = 10_000
)

// marks are the members that make any record shared. Text inside a JSON string
// cannot match, as its quotes are escaped.
var marks = [][]byte{
	[]byte(`"tool":`), []byte(`"mcp_method":`), []byte(`"parent_id":`),
	[]byte(`"review":`), []byte(`"reviewer":`), []byte(`"operation_identity":`),
	[]byte(`"kind":"run_`), []byte(`"kind":"policy_change"`),
}

func shared(record []byte) bool {
	return earlyInRun(record) || slices.ContainsFunc(marks, func(mark []byte) bool { return bytes.Contains(record, mark) })
}

// earlyInRun reports whether record is of a run, and is not a receipt past runReceipts.
func earlyInRun(record []byte) bool {
	_, rest, numbered := bytes.Cut(record, []byte(`"run_seq":`))
	if !numbered {
		return bytes.Contains(record, []byte(`"run_id":`))
	}
	digits, _, _ := bytes.Cut(rest, []byte(","))
	number, err := strconv.Atoi(string(digits))
	return err == nil && number <= runReceipts
}

type publisher struct {
	log     *receipts.Log
	reviews *review.Service
	// copied is the index before which all shared records are in the store.
	copied int64

	mu sync.Mutex
	// served holds an end for each run that has receipts here, and no end yet.
	served map[string]*receipts.Record
}

// Publish is the node.Service that does this duty, if the store is shared.
func Publish(n *node.Node) error {
	ctx := context.Background()
	reviews, err := n.Review(ctx)
	if err != nil || !reviews.Store().Shared() {
		return err
	}
	p := &publisher{log: n.Log, reviews: reviews, served: map[string]*receipts.Record{}}
	if cut, err := p.resume(ctx); err != nil {
		return fmt.Errorf("compare the log with its published checkpoint: %w", err)
	} else if cut != nil {
		n.Logger.Error().Msgf("this node published a checkpoint of %d records that its log no longer holds: the log was cut, rewritten or restored; see `waybill fleet list`", cut.Size)
	}
	n.Log.Observe(p.observe)
	n.Go(func(ctx context.Context) {
		for tick := time.Tick(interval); ctx.Err() == nil; {
			select {
			case <-tick:
			case <-ctx.Done():
			}
			if reviews.Err() != nil {
				continue
			}
			// The last round runs after the drain, so that a clean stop leaves nothing behind.
			if err := p.round(context.WithoutCancel(ctx)); err != nil {
				n.Logger.Warn().Err(err).Msg("could not publish to the fleet; will try again")
			}
		}
	})
	return nil
}

// resume picks up where this node left off, and returns the checkpoint that its log has lost, if any.
func (p *publisher) resume(ctx context.Context) (*receipts.Checkpoint, error) {
	last, err := p.reviews.Publication(ctx)
	if err != nil {
		return nil, err
	}
	if last.Checkpoint != nil {
		if whole, err := p.log.Extends(ctx, last.Checkpoint); err != nil {
			return nil, err
		} else if whole {
			p.copied = last.Copied
		} else {
			last.CutFrom = last.Checkpoint
		}
	}
	for _, run := range last.Runs {
		p.served[run] = &receipts.Record{Kind: receipts.KindRunEnd, RunID: run}
	}
	now, err := p.log.Checkpoint()
	if err != nil {
		return nil, err
	}
	return last.CutFrom, p.publish(ctx, review.Publication{Checkpoint: now, Copied: p.copied, CutFrom: last.CutFrom})
}

func (p *publisher) publish(ctx context.Context, news review.Publication) error {
	p.mu.Lock()
	news.Runs = slices.Sorted(maps.Keys(p.served))
	p.mu.Unlock()
	news.Keys = p.log.Keys()
	return p.reviews.PublishLog(ctx, news)
}

func (p *publisher) observe(r *receipts.Record) {
	if r.RunID == "" || r.RunSeq == 0 && r.Kind != receipts.KindRunEnd && r.Kind != receipts.KindRunStart {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.Kind == receipts.KindRunEnd {
		delete(p.served, r.RunID)
	} else if p.served[r.RunID] == nil {
		p.served[r.RunID] = &receipts.Record{Kind: receipts.KindRunEnd, RunID: r.RunID, TaskID: r.TaskID, Principal: r.Principal, Tenant: r.Tenant, Confined: r.Confined}
	}
}

// endRuns records here, with this node's count, the end of runs that were ended elsewhere.
func (p *publisher) endRuns() error {
	p.mu.Lock()
	ended := maps.Clone(p.served)
	p.mu.Unlock()
	for _, open := range p.reviews.Runs() {
		delete(ended, open.RunID)
	}
	for _, end := range ended {
		if err := p.log.Append(new(*end)); err != nil {
			return err
		}
	}
	return nil
}

func (p *publisher) round(ctx context.Context) error {
	if err := p.endRuns(); err != nil {
		return err
	}
	if status := p.log.Status(); status.Size+int64(status.Waiting) == p.copied {
		return nil
	}
	checkpoint, err := p.log.Checkpoint()
	for err == nil && p.copied < checkpoint.Size {
		before := min(max(p.copied, p.log.Status().First)+stride, checkpoint.Size)
		if err = p.copy(ctx, receipts.Query{From: p.copied, Before: before}); err == nil {
			err = p.publish(ctx, review.Publication{Checkpoint: checkpoint, Copied: before})
		}
		if err == nil {
			p.copied = before
		}
	}
	return err
}

func (p *publisher) copy(ctx context.Context, q receipts.Query) error {
	// Proofs cost more than reading, so they are made only from the first shared record to the last.
	span := receipts.Query{}
	for e, err := range p.log.Query(ctx, q) {
		if err != nil {
			return err
		}
		if shared(e.JSON) {
			if span.Before == 0 {
				span.From = e.Index
			}
			span.Before = e.Index + 1
		}
	}
	if span.Before == 0 {
		return nil
	}
	var batch []review.Copy
	for proven, err := range p.log.Prove(ctx, span) {
		if err != nil {
			return err
		}
		if !shared(proven.JSON) {
			continue
		}
		r, err := proven.Record()
		if err != nil {
			return err
		}
		if batch = append(batch, review.Copy{ID: r.ID, RunID: r.RunID, Time: r.Time, Proven: proven}); len(batch) == batchSize {
			if err := p.reviews.Share(ctx, batch); err != nil {
				return err
			}
			batch = batch[:0]
		}
	}
	return p.reviews.Share(ctx, batch)
}
