package review

import (
	"context"
	"slices"

	"github.com/waybill-proxy/waybill/proxy/review/store"
)

// Waiting counts the pending reviews without reading them. One that has just
// expired is counted until the next sweep.
func (s *Service) Waiting(ctx context.Context) (n int, err error) {
	err = s.view(ctx, nil, func(t *tx) error {
		n = len(waiting.under(t, ""))
		return nil
	})
	return n, err
}

// Place is where c stands among all copies, for CopiesAfter.
func (c *Copy) Place() string { return c.name() }

// CopiesAfter returns up to limit copies, of one run or of all, newest first.
// It goes on after a Place, or from the newest if that is empty.
func (s *Service) CopiesAfter(ctx context.Context, run, place string, limit int) (found []*Copy, err error) {
	if place != "" {
		place += "0"
	}
	err = s.view(ctx, nil, func(t *tx) error {
		if run == "" {
			found = values(copies.scan(t, place, store.End, limit))
			return nil
		}
		var names []string
		for _, r := range copyIndex.scan(t, digest("run", run)+place, digest("run", run)+store.End, limit) {
			names = append(names, *r.value)
		}
		found = copies.all(t, names)
		return nil
	})
	return found, err
}

func values[T any](rows []row[T]) (all []*T) {
	for _, r := range rows {
		all = append(all, r.value)
	}
	return all
}

func (t *tx) brief(names []string) (found []Operation) {
	for _, e := range operations.all(t, names) {
		e.Result = nil
		found = append(found, e.Operation)
	}
	return found
}

// OperationsWithID returns the operations of any scope that have an id and are not
// retired, without results. It takes one look into each scope, and reads no other.
func (s *Service) OperationsWithID(ctx context.Context, id string) (found []Operation, err error) {
	for from, more := "", true; more && err == nil; {
		err = s.view(ctx, nil, func(t *tx) error {
			next := operations.scan(t, from, store.End, 1)
			if more = len(next) > 0; more {
				prefix := next[0].value.operationName("")
				found = append(found, t.brief([]string{prefix + id})...)
				last := len(prefix) - 1
				from = prefix[:last] + string(rune(prefix[last]+1)) // Past every name in that scope.
			}
			return nil
		})
	}
	return found, err
}

// Unsettled returns up to limit operations that are sending or unknown, and
// how many there are. Results are left out.
func (s *Service) Unsettled(ctx context.Context, skip, limit int) (found []Operation, total int, err error) {
	err = s.view(ctx, nil, func(t *tx) error {
		var names []string
		for _, list := range values(effects.under(t, "")) {
			for _, u := range *list {
				if u.State == Sending || u.State == Unknown {
					names = append(names, u.Name)
				}
			}
		}
		total = len(names)
		names = names[min(skip, total):]
		found = t.brief(names[:min(limit, len(names))])
		return nil
	})
	return found, total, err
}

// Settled returns up to limit of the other operations, the last changed first,
// from before a cursor on. Zero is the start as before, and the end as next.
func (s *Service) Settled(ctx context.Context, before int64, limit int) (found []Operation, next int64, err error) {
	err = s.view(ctx, nil, func(t *tx) error {
		oldest := settled.scan(t, "", store.End, 1)
		if len(oldest) == 0 {
			return nil
		}
		to, first := t.Settled+1, oldest[0].value.Place
		if before > 0 {
			to = min(to, before)
		}
		// The queue can only be read forwards, so it is read in stretches from the back.
		var names []string
		for stretch := int64(limit) * entryBytes; to > first && len(names) < limit; to, stretch = to-stretch, stretch*2 {
			for _, q := range slices.Backward(values(settled.scan(t, ordinal(to-stretch), ordinal(to), int(stretch/entryBytes)+1))) {
				if len(names) < limit {
					names, next = append(names, q.Name), q.Place
				}
			}
		}
		if found = t.brief(names); next == first {
			next = 0
		}
		return nil
	})
	return found, next, err
}
