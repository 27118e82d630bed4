package review

import (
	"context"
	"time"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/receipts"
)

func halted() *denial.Error {
	return denial.Halted.Hintf("an operator has stopped all traffic; `waybill resume` lets it go on")
}

// Halted returns a denial if traffic is halted, or if this node has been cut
// off from its fleet for too long to know. It answers from memory.
func (s *Service) Halted() error {
	if s.halt.Load() != nil {
		return halted()
	}
	if s.beating && time.Since(*s.confirmed.Load()) >= s.config.Outage {
		return denial.HaltUnconfirmed.Hintf("this node has had no word from the review store for %s, so it cannot tell whether the fleet is halted; it resumes when the store answers", s.config.Outage)
	}
	return nil
}

// HaltOrder returns the halt that is in force, or nil.
func (s *Service) HaltOrder() *Act { return s.halt.Load() }

// Halt stops all traffic on every node until Resume. Once it returns nil,
// nothing more is sent: a node that does not answer is waited out.
func (s *Service) Halt(ctx context.Context, by Act) error {
	epoch, err := s.setHalt(ctx, by, receipts.KindHalt)
	if err != nil {
		return err
	}
	return s.settle(ctx, epoch, settlement{allTraffic: true, executions: func(*execution) bool { return true }})
}

// Resume lifts a halt.
func (s *Service) Resume(ctx context.Context, by Act) error {
	epoch, err := s.setHalt(ctx, by, receipts.KindResume)
	if err != nil {
		return err
	}
	return s.settle(ctx, epoch, settlement{})
}

func (s *Service) setHalt(ctx context.Context, by Act, kind receipts.Kind) (epoch int64, err error) {
	j := &job{urgent: true, rule: func(t *tx) error {
		if stop := kind == receipts.KindHalt; stop != (t.Halt != nil) {
			if t.Halt = nil; stop {
				t.Halt = by.at(t)
			}
			t.announce(heads.key(headName))
			t.record(&receipts.Record{Kind: kind, Reviewer: by.Reviewer, ReviewReason: by.Reason})
		}
		return nil
	}}
	if err := s.submit(ctx, j); err != nil {
		return 0, err
	}
	return j.tx.Epoch, nil
}
