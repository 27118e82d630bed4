package main

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/advice"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/node"
)

func init() {
	register(func(a *app) *cobra.Command {
		return group("runs", "List and end open runs", newRunsList(a), newRunsEnd(a))
	})
}

func newRunsList(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the runs whose tokens are valid",
		RunE: func(cmd *cobra.Command, _ []string) error {
			t := newTable(a, []string{"RUN", "PRINCIPAL", "TENANT", "TASK", "OPENED", "EXPIRES"}, func(r admin.RunEntry) []string {
				return []string{r.RunID, r.Principal, r.Tenant, r.TaskID, stamp(r.OpenedAt), stamp(r.ExpiresAt)}
			})
			t.empty = "No run is open."
			return t.end(admin.ListRuns.Each(cmd.Context(), a.client, admin.None{}, t.add))
		},
	}
}

func newRunsEnd(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "end RUN",
		Short: "Void a run's token, cut its streams, and sum it up",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ended, err := admin.EndRun.Call(cmd.Context(), a.client, admin.EndRunRequest{RunID: args[0]})
			if err != nil {
				return err
			}
			return show(a, ended.Summary, func() { a.saySummary(ended.Summary, true) })
		},
	}
}

// showSummary writes to standard error, since standard output is the command's.
func (a *app) showSummary(s node.Summary, flags *runFlags) {
	aside := *a
	aside.out, aside.terminal = bufio.NewWriter(os.Stderr), isTerminal(os.Stderr)
	// The exit status is the command's, whether or not this could be written.
	_ = show(&aside, s, func() { aside.saySummary(s, flags.remote.server == "") })
	_ = aside.out.Flush()
}

func (a *app) saySummary(s node.Summary, local bool) {
	const maxShown = 10
	totals := fmt.Sprintf("%d allowed, %d denied", s.Allowed, s.Denied)
	if s.Failed > 0 {
		totals += fmt.Sprintf(", %d failed", s.Failed)
	}
	a.sayf("waybill: run %s: %s", s.RunID, totals)
	shown, hidden := map[node.Result]int{}, 0
	for _, g := range s.Groups {
		if shown[g.Result]++; shown[g.Result] > maxShown {
			hidden += g.Count
			continue
		}
		line := strings.TrimSpace(g.Origin + " " + g.Tool)
		if g.ProposedHost != "" {
			line += " -> " + g.ProposedHost
		}
		if g.Result != node.Allowed {
			line += fmt.Sprintf("  %s  %s", g.Reason, g.ReceiptID)
		}
		a.sayf("  %-7s %4d  %s", g.Result, g.Count, line)
	}
	if hidden > 0 {
		a.sayf("  and %d more: `waybill receipts list --run %s`", hidden, shellWord(s.RunID))
	}
	for _, endpoint := range s.UngovernedMCP {
		a.sayf("  %s spoke MCP, and its tools were not checked: its binding has no `mcp` key", endpoint)
	}
	if local && slices.ContainsFunc(s.Groups, func(g node.Group) bool { return g.Reason == denial.Halted.Reason }) {
		a.sayf("  a halt stopped traffic; `waybill resume` lifts it")
	}
	if local && slices.ContainsFunc(s.Groups, func(g node.Group) bool { return advice.Editable(g.Reason) }) {
		a.sayf("  `waybill allow RECEIPT_ID` shows the policy edit that would allow a denied request")
	}
}
