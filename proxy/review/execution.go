package review

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/review/store"
	"github.com/waybill-proxy/waybill/receipts"
)

// An execution is a worker's lease to commit, while it lasts.
type execution struct {
	Authority `json:",embed"`
	Until     time.Time `json:"until"`
}

var executions = define[execution]("executions")

// A Part names a dispatched call, or one chunk of it, as a worker sees it.
type Part struct {
	Scope
	OperationID string
	Index       int
}

func (p Part) executionName() string {
	return p.operationName(p.OperationID) + "/" + strconv.Itoa(p.Index)
}

func (t *tx) dispatched(p Part) (*entry, error) {
	if e := t.entry(p.operationName(p.OperationID)); e != nil && e.State != NotSent {
		return e, nil
	}
	return nil, denial.InvalidReference.Hintf("the ledger holds no dispatched operation %q", p.OperationID)
}

// GrantExecution gives a worker leave to commit p, if a, which p was dispatched
// under, still holds and no worker has had that leave. The lease ends after ttl,
// or when a does. Revoke and Halt wait for it.
func (s *Service) GrantExecution(ctx context.Context, p Part, a Authority, ttl time.Duration) (until time.Time, err error) {
	var refusal error
	err = s.update(ctx, []store.Key{operations.key(p.operationName(p.OperationID))}, func(t *tx) error {
		e, err := t.dispatched(p)
		if err != nil {
			return err
		}
		if slices.Contains(e.Leased, p.Index) {
			return denial.OperationDuplicate.Hintf("a worker has already had the lease for operation %q", e.ID)
		}
		if refusal = a.holds(t); refusal != nil {
			t.dirty = true // the clock that refused must outlive a restart
			return nil
		}
		if slices.Contains(e.Refused, p.Index) {
			return denial.LeaseRefused.Hintf("this job has been refused before, and that is final")
		}
		until = t.now.Add(ttl)
		for _, id := range []string{a.ApprovalID, a.ManifestID} {
			if g := grants.get(t, id); g != nil && g.Until.Before(until) {
				until = g.Until
			}
		}
		e.Leased = append(e.Leased, p.Index)
		t.write(e)
		executions.put(t, p.executionName(), &execution{a, until})
		t.schedule(executions.key(p.executionName()), until)
		return nil
	})
	if err != nil {
		return time.Time{}, err
	}
	return until, refusal
}

// RefuseExecution notes that a worker was told not to commit p, which a server
// may already have answered as if it were done.
func (s *Service) RefuseExecution(ctx context.Context, p Part, why receipts.Reason) error {
	return s.update(ctx, []store.Key{operations.key(p.operationName(p.OperationID))}, func(t *tx) error {
		e, err := t.dispatched(p)
		if err == nil && !slices.Contains(e.Leased, p.Index) && !slices.Contains(e.Refused, p.Index) {
			e.WorkerRefusal, e.Refused = why, append(e.Refused, p.Index)
			t.write(e)
		}
		return err
	})
}

// ReportExecution ends a worker's lease. If it did not commit, p can be leased
// again. If it did, an operation of one part whose outcome was unknown is completed.
func (s *Service) ReportExecution(ctx context.Context, p Part, committed bool) error {
	return s.update(ctx, []store.Key{operations.key(p.operationName(p.OperationID))}, func(t *tx) error {
		e, err := t.dispatched(p)
		if err != nil {
			return err
		}
		at := slices.Index(e.Leased, p.Index)
		if at < 0 {
			return denial.InvalidReference.Hintf("no worker holds a lease for operation %q", e.ID)
		}
		executions.delete(t, p.executionName())
		switch {
		case slices.Contains(e.Executed, p.Index):
			return nil
		case !committed:
			e.Leased = slices.Delete(e.Leased, at, at+1)
		default:
			e.Executed = append(e.Executed, p.Index)
			if e.State == Unknown && e.Committed == 0 && (e.InFlight == 0 || e.InFlight >= e.Records) {
				t.conclude(e, Settlement{State: Completed, Committed: e.InFlight})
				return nil
			}
		}
		t.write(e)
		return nil
	})
}
