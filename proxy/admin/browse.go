package admin

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

// PageSize is the most items on one page of a list that is browsed.
const PageSize = 50

// maxCopiesRead bounds the work for one page, as copies are not indexed by host or result.
const maxCopiesRead = 1000

// CountReviews says how many reviews are pending.
var CountReviews = Define("review/count", withReviews(func(ctx context.Context, s *review.Service, _ None) (int, error) {
	return s.Waiting(ctx)
}))

// A Cursor is how far a reader has come in this node's log, and in the other nodes' copies.
type Cursor struct {
	Index int64  `json:"index,omitzero"`
	Copy  string `json:"copy,omitzero"`
}

// A RecordQuery selects one page. It sets Query's order, limit and bounds on the index.
type RecordQuery struct {
	Query receipts.Query `json:"query"`
	After Cursor         `json:"after,omitzero"`
}

// A RecordPage has records, newest first. It may be short though Next is set.
type RecordPage struct {
	Records []*receipts.Record `json:"records"`
	Next    *Cursor            `json:"next,omitzero"`
}

// BrowseRecords gives a page of this node's records and the rest of the fleet's copies.
var BrowseRecords = Define("fleet/browse", func(ctx context.Context, n *node.Node, req RecordQuery) (page RecordPage, err error) {
	q, at := req.Query, req.After
	own, unread, err := readOwn(ctx, n.Log, q, at.Index)
	if err != nil {
		return page, err
	}
	if len(own) > 0 {
		at.Index = own[0].Index + 1 // Records that come later belong on no later page.
	}
	others, err := readCopies(ctx, n, q, at.Copy)
	if err != nil {
		return page, err
	}
	// The last copy that was read marks how far back the two are known to be whole.
	cut := len(others) > 0 && others[len(others)-1].more
	for len(page.Records) < PageSize && (len(others) > 0 || len(own) > 0 && !cut) {
		if len(others) == 0 || len(own) > 0 && !own[0].Time.Before(others[0].Time) {
			// An index of zero would mean no bound.
			page.Records, at.Index, own = append(page.Records, own[0]), cmp.Or(own[0].Index, -1), own[1:]
			continue
		}
		if others[0].selected != nil {
			page.Records = append(page.Records, others[0].selected)
		}
		at.Copy, others = others[0].Place(), others[1:]
	}
	if len(own) == 0 && unread > 0 {
		at.Index = unread
	}
	if cut || len(own) > 0 || unread > 0 || slices.ContainsFunc(others, func(c readCopy) bool { return c.selected != nil }) {
		page.Next = &at
	}
	return page, nil
})

// readOwn reads a page and one more, from before an index. Two filters that
// seldom meet could make it read the whole log, so it may stop early, and leave
// the records before unread for the next page.
func readOwn(ctx context.Context, log *receipts.Log, q receipts.Query, before int64) (own []*receipts.Record, unread int64, err error) {
	const stretch, patience = 1 << 15, 80 * time.Millisecond
	status, start := log.Status(), time.Now()
	for q.Newest, q.Before = true, before; q.Before >= 0; q.Before = q.From {
		if q.From, q.Limit = max(min(cmp.Or(q.Before, status.Size), status.Size)-stretch, 0), PageSize+1-len(own); q.Host == "" && !q.Blocked {
			q.From = 0
		}
		for r, err := range log.Records(ctx, q) {
			if err != nil {
				return nil, 0, err
			}
			own = append(own, r)
		}
		if len(own) > PageSize || q.From <= status.First {
			break
		}
		if time.Since(start) > patience {
			return own, q.From, nil
		}
	}
	return own, 0, nil
}

type readCopy struct {
	*review.Copy
	// selected is its record, if that is another node's and the query selects it.
	selected *receipts.Record
	// more says that reading stopped here before the end.
	more bool
}

func readCopies(ctx context.Context, n *node.Node, q receipts.Query, place string) (read []readCopy, err error) {
	const batch = 200
	reviews, err := n.Review(ctx)
	if err != nil || !reviews.Store().Shared() {
		return nil, err
	}
	matches, self := q.Matcher(), n.Log.Status().Node
	for found := 0; found <= PageSize && len(read) < maxCopiesRead; place = read[len(read)-1].Place() {
		copies, err := reviews.CopiesAfter(ctx, q.Run, place, batch)
		if err != nil {
			return nil, err
		}
		for _, c := range copies {
			next := readCopy{Copy: c}
			if ok, err := matches(c.Proven.Entry); err != nil {
				return nil, err
			} else if ok {
				r, err := c.Proven.Record()
				if err != nil {
					return nil, err
				}
				if r.Node != self {
					next.selected, found = r, found+1
				}
			}
			read = append(read, next)
		}
		if len(copies) < batch {
			return read, nil
		}
	}
	read[len(read)-1].more = true
	return read, nil
}

// A LedgerQuery selects one page of the operations that are sending or unknown, or of the rest.
type LedgerQuery struct {
	Unsettled bool  `json:"unsettled,omitzero"`
	After     int64 `json:"after,omitzero"`
}

// A LedgerPage has operations without their results. Next is zero on the last page.
type LedgerPage struct {
	Operations []review.Operation `json:"operations"`
	Next       int64              `json:"next,omitzero"`
	Unsettled  int                `json:"unsettled"`
}

// BrowseOperations gives a page of the ledger without reading the rest of it.
var BrowseOperations = Define("operations/browse", withReviews(func(ctx context.Context, s *review.Service, q LedgerQuery) (page LedgerPage, err error) {
	if q.After = max(q.After, 0); q.Unsettled {
		page.Operations, page.Unsettled, err = s.Unsettled(ctx, int(q.After), PageSize)
		if q.After < int64(page.Unsettled-PageSize) {
			page.Next = q.After + PageSize
		}
	} else if _, page.Unsettled, err = s.Unsettled(ctx, 0, 0); err == nil {
		page.Operations, page.Next, err = s.Settled(ctx, q.After, PageSize)
	}
	return page, err
}))

// FindOperation is ShowOperation for one who knows the whole scope. It
// searches nothing, and gives nil if the ledger has no such operation.
var FindOperation = Define("operations/find", withReviews(func(ctx context.Context, s *review.Service, f OperationFilter) (*review.Operation, error) {
	op, ok, err := s.Operation(ctx, f.Scope, f.ID)
	if !ok {
		return nil, err
	}
	return &op, err
}))
