package review

import (
	"context"
	"slices"

	"github.com/waybill-proxy/waybill/receipts"
)

// The outbox holds each record from the commit of its decision until it is in
// this node's log. So a crash between the two loses no record, and a full log
// does not prevent a halt.
var outbox = define[receipts.Record]("outbox")

// record adds r to the log if the transaction commits.
func (t *tx) record(r *receipts.Record) {
	r.ID = receipts.NewID()
	t.records = append(t.records, r)
}

func (s *Service) outboxName(id receipts.ID) string { return digest(s.config.Node) + "/" + string(id) }

func (s *Service) post(t *tx) {
	for _, r := range t.records {
		outbox.put(t, s.outboxName(r.ID), r)
	}
}

// deliver appends records to the log, unless they are there, and clears them from the outbox.
// They can be there only if a redelivery has begun since that count was read, before their commit.
func (s *Service) deliver(records []*receipts.Record, redeliveries int64) {
	if len(records) == 0 {
		return
	}
	// The end of a run counts the receipts of the streams that it cut.
	if slices.ContainsFunc(records, func(r *receipts.Record) bool { return r.Kind == receipts.KindRunEnd }) {
		s.awaitListeners()
	}
	ctx := context.Background()
	s.outboxMu.Lock()
	defer s.outboxMu.Unlock()
	missing := records
	if s.redeliveries.Load() != redeliveries {
		// All are looked for first, as a look after an append waits for a checkpoint.
		missing = slices.DeleteFunc(slices.Clone(records), func(r *receipts.Record) bool {
			_, err := s.config.Log.Get(ctx, r.ID)
			return err == nil
		})
	}
	for _, r := range missing {
		if err := s.config.Log.Append(r); err != nil {
			s.config.Logger.Error().Err(err).Msg("a decision is in force, and its record waits until the log can be written")
			return
		}
	}
	clean := &job{done: make(chan struct{}), rule: func(t *tx) error {
		for _, r := range records {
			outbox.delete(t, s.outboxName(r.ID))
		}
		return nil
	}}
	select {
	case s.jobs <- clean:
	case <-s.closed:
	}
}

// redeliver delivers what a crash or a failure left in the outbox.
func (s *Service) redeliver(ctx context.Context) error {
	var left []*receipts.Record
	err := each(ctx, s, outbox, s.outboxName(""), func(_ string, r *receipts.Record) error {
		left = append(left, r)
		return nil
	})
	if err == nil && len(left) > 0 {
		err = s.refresh(ctx)
		s.deliver(left, s.redeliveries.Add(1)-1)
	}
	return err
}
