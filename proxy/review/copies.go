package review

import (
	"context"
	"math"
	"time"

	"github.com/waybill-proxy/waybill/proxy/review/store"
	"github.com/waybill-proxy/waybill/receipts"
)

// copyKept is how long the store keeps a copy of a record. The original stays in its node's log.
const copyKept = 30 * 24 * time.Hour

// A Copy is a record from some node's log, with the proof that it is there.
type Copy struct {
	ID     receipts.ID     `json:"id"`
	RunID  string          `json:"run_id,omitzero"`
	Time   time.Time       `json:"time"`
	Proven receipts.Proven `json:"proven"`
}

var (
	// copies are named so that the newest comes first.
	copies = define[Copy]("copies")
	// copyIndex finds their names by id and by run.
	copyIndex = define[string]("copy_index")
)

func sinceName(t time.Time) string { return ordinal(math.MaxInt64 - t.UnixMilli()) }

func (c *Copy) name() string { return sinceName(c.Time) + string(c.ID) }

func (c *Copy) indexNames() []string {
	names := []string{digest("id", string(c.ID))}
	if c.RunID != "" {
		names = append(names, digest("run", c.RunID)+c.name())
	}
	return names
}

// Share stores copies of records for the other nodes. It holds up no claim, and is safe to repeat.
func (s *Service) Share(ctx context.Context, records []Copy) error {
	return s.write(ctx, func(t *tx) {
		for _, c := range records {
			copies.put(t, c.name(), &c)
			for _, name := range c.indexNames() {
				copyIndex.put(t, name, new(c.name()))
			}
		}
	})
}

// A CopyQuery selects the copy with an id, or those of a run, or else all.
type CopyQuery struct {
	ID  receipts.ID `json:"id,omitzero"`
	Run string      `json:"run,omitzero"`
}

// Copies gives fn the copies that q selects, newest first, until it fails.
func (s *Service) Copies(ctx context.Context, q CopyQuery, fn func(*Copy) error) error {
	prefix := digest("run", q.Run)
	if q.ID != "" {
		prefix = digest("id", string(q.ID))
	} else if q.Run == "" {
		return each(ctx, s, copies, "", func(_ string, c *Copy) error { return fn(c) })
	}
	return each(ctx, s, copyIndex, prefix, func(_ string, name *string) error {
		c, err := read(ctx, s, copies, *name)
		if c == nil {
			return err
		}
		return fn(c)
	})
}

func (s *Service) dropOldCopies(ctx context.Context) error {
	for ctx.Err() == nil {
		var old []row[Copy]
		if err := s.view(ctx, nil, func(t *tx) error {
			old = copies.scan(t, sinceName(t.now.Add(-copyKept)), store.End, sweepPage)
			return nil
		}); err != nil || len(old) == 0 {
			return err
		}
		if err := s.write(ctx, func(t *tx) {
			for _, c := range old {
				copies.delete(t, c.name)
				for _, name := range c.value.indexNames() {
					copyIndex.delete(t, name)
				}
			}
		}); err != nil {
			return err
		}
	}
	return nil
}
