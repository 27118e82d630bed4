package admin

import (
	"context"
	"fmt"
	"time"

	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/problem"
)

// OpenRunRequest opens a run on this host.
type OpenRunRequest struct {
	node.LocalRunRequest
	Policy NamedPolicy `json:"policy,omitzero"`
}

// OpenRun gives a run its token.
var OpenRun = Define("runs/open", func(ctx context.Context, n *node.Node, req OpenRunRequest) (node.LocalRun, error) {
	if err := req.Policy.check(n); err != nil {
		return node.LocalRun{}, err
	}
	return n.OpenLocalRun(ctx, req.LocalRunRequest)
})

// EndRunRequest ends the run of one token, or without one, every run with the id.
type EndRunRequest struct {
	node.EndRequest
	RunID string `json:"run_id"`
	Token string `json:"token,omitzero"`
}

// EndedRun is the summary of a run.
type EndedRun struct {
	node.Summary
	// ServerStops says that it was the last run of an on-demand server.
	ServerStops bool `json:"server_stops,omitzero"`
}

// EndRun returns once a run's token is void and its streams are cut.
var EndRun = Define("runs/end", func(ctx context.Context, n *node.Node, req EndRunRequest) (ended EndedRun, err error) {
	reviews, err := n.ReviewWithoutManifests(ctx)
	if err != nil {
		return ended, err
	}
	count := 1
	if req.Token != "" {
		err = n.FinishRun(ctx, req.Token)
	} else {
		count, err = reviews.EndRunByID(ctx, req.RunID)
	}
	if err != nil {
		return ended, err
	}
	if count == 0 {
		return ended, problem.Hint(fmt.Errorf("no open run has the id %q", req.RunID), "`waybill runs list` shows those that are open")
	}
	if ended.Summary, err = n.Summarize(ctx, req.RunID, req.Since, nil); err != nil {
		return ended, err
	}
	ended.ServerStops = n.OnDemand() && n.EndLease(ctx, req.Token)
	return ended, nil
})

// RunEntry is one open run.
type RunEntry struct {
	RunID     string    `json:"run_id"`
	TaskID    string    `json:"task_id,omitzero"`
	Principal string    `json:"principal"`
	Tenant    string    `json:"tenant,omitzero"`
	Confined  *bool     `json:"confined,omitzero"`
	OpenedAt  time.Time `json:"opened_at"`
	ExpiresAt time.Time `json:"expires_at"`
}

// ListRuns lists the open runs, oldest first.
var ListRuns = DefineList("runs/list", func(ctx context.Context, n *node.Node, _ None, send func(RunEntry) error) error {
	reviews, err := n.ReviewWithoutManifests(ctx)
	if err != nil {
		return err
	}
	for _, r := range reviews.Runs() {
		if err := send(RunEntry{r.RunID, r.TaskID, r.Principal, r.Tenant, r.Confined, r.OpenedAt, r.ExpiresAt}); err != nil {
			return err
		}
	}
	return nil
})
