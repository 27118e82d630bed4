package node

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/view"
	"github.com/waybill-proxy/waybill/receipts"
)

// A Summary tells what became of a run's requests on this node.
type Summary struct {
	RunID   string `json:"run_id"`
	Allowed int    `json:"allowed"`
	Denied  int    `json:"denied"`
	Failed  int    `json:"failed"`
	// Groups has denials first, and then the largest first.
	Groups []Group `json:"groups"`
	// UngovernedMCP lists endpoints that spoke MCP under a binding with no mcp key.
	UngovernedMCP []string `json:"ungoverned_mcp,omitempty"`
}

// A Result is how requests ended, in a summary's words.
type Result string

// The results, in the order in which they are shown.
const (
	Denied  Result = "denied"
	Failed  Result = "failed"
	Allowed Result = "allowed"
)

// A Group is the requests that went to one place and ended the same way.
type Group struct {
	Result       Result          `json:"result"`
	Origin       string          `json:"origin"`
	Tool         string          `json:"tool,omitzero"`
	Reason       receipts.Reason `json:"reason,omitzero"`
	ProposedHost string          `json:"proposed_host,omitzero"`
	Count        int             `json:"count"`
	// ReceiptID is the first of them.
	ReceiptID receipts.ID `json:"receipt_id,omitzero"`
}

// An EndRequest ends a run.
type EndRequest struct {
	// Since is the run's OpenedAt. Without it, the summary covers earlier runs with the same id.
	Since time.Time `json:"since,omitzero"`
}

// Summarize sums up a run. A run id can be used again, so what came before since
// is left out, and if only is set, so are other principals and tenants.
func (n *Node) Summarize(ctx context.Context, runID string, since time.Time, only *policy.Caller) (Summary, error) {
	if n.Proxy != nil {
		n.Proxy.RecordDenialsOf(runID)
	}
	s, places := Summary{RunID: runID}, map[Group]int{}
	for r, err := range n.Log.Records(ctx, receipts.Query{Run: runID, Since: since}) {
		if err != nil {
			return s, err
		}
		theirs := only == nil || r.Principal == only.Principal && r.Tenant == only.Tenant
		if theirs && (r.Kind == receipts.KindReceipt || r.Kind == receipts.KindDenialsCounted || r.Kind == receipts.KindDNSRefusal) {
			s.add(r, places)
		}
	}
	order := []Result{Denied, Failed, Allowed}
	slices.SortStableFunc(s.Groups, func(a, b Group) int {
		return cmp.Or(slices.Index(order, a.Result)-slices.Index(order, b.Result), b.Count-a.Count)
	})
	return s, nil
}

func (s *Summary) add(r *receipts.Record, places map[Group]int) {
	key, total := Group{Result: Allowed, Origin: r.RequestedOrigin, Tool: r.Tool}, &s.Allowed
	switch status := view.Status(r); {
	case status == view.Blocked:
		key.Result, key.Reason, key.ProposedHost, total = Denied, r.Reason, r.ProposedHost, &s.Denied
	case status != view.Allowed:
		key.Result, key.Reason, total = Failed, r.Reason, &s.Failed
	}
	if r.Purpose != "" && key.Result == Allowed {
		return // Waybill's own request, for one that is counted already.
	}
	i, ok := places[key]
	if !ok {
		i, places[key] = len(s.Groups), len(s.Groups)
		s.Groups = append(s.Groups, key)
	}
	if r.Kind != receipts.KindDenialsCounted {
		s.Groups[i].ReceiptID = cmp.Or(s.Groups[i].ReceiptID, r.ID)
	}
	count := int(max(r.Count, 1))
	s.Groups[i].Count += count
	*total += count
	if endpoint := r.RequestedOrigin + r.UngovernedMCP; r.UngovernedMCP != "" && !slices.Contains(s.UngovernedMCP, endpoint) {
		s.UngovernedMCP = append(s.UngovernedMCP, endpoint)
	}
}
