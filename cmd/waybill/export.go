package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/receipts/export"
)

func init() {
	register(func(a *app) *cobra.Command {
		return group("export", "See, test and replay the sinks that get the log",
			newExportStatus(a), newExportTest(a), newExportReplay(a), newExportRejected(a), newExportClear(a))
	})
	registerService(node.Export)
}

func sinkState(s admin.SinkStatus) string {
	switch {
	case !s.Running:
		return "no server is running"
	case s.Error != "":
		return fmt.Sprintf("failing since %s: %s", stamp(s.FailingSince), s.Error)
	case s.Lag == 0:
		return "up to date"
	case s.Sent >= s.Acknowledged+s.Lag:
		return "sent, not yet acknowledged"
	}
	return "sending"
}

func newExportStatus(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Aliases: []string{"lag", "list"},
		Short:   "Show how far each sink lags, and why",
		RunE: func(cmd *cobra.Command, _ []string) error {
			t := newTable(a, []string{"SINK", "TYPE", "LAG", "OLDEST", "REJECTED", "MISSED", "STATE"}, func(s admin.SinkStatus) []string {
				oldest := ""
				if s.Lag > 0 {
					oldest = (time.Duration(s.LagSeconds) * time.Second).String()
				}
				return []string{s.Name, string(s.Type), fmt.Sprint(s.Lag), oldest, fmt.Sprint(s.Rejected), fmt.Sprint(s.Missed), sinkState(s)}
			})
			t.empty = "The policy has no sinks under `export`."
			return t.end(admin.ListSinks.Each(cmd.Context(), a.client, admin.None{}, t.add))
		},
	}
}

func newExportTest(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "test [SINK…]",
		Short: "Send each sink the newest checkpoint, and wait for its acknowledgement",
		Args:  cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, names []string) error {
			var failed error
			err := admin.TestSinks.Each(cmd.Context(), a.client, names, func(r admin.SinkTest) error {
				if !r.OK {
					failed = exitStatus(1)
				}
				return cmp.Or(show(a, r, func() { a.sayf("%s: %s", r.Name, cmp.Or(r.Error, "ok")) }), a.out.Flush())
			})
			return cmp.Or(err, failed)
		},
	}
}

func newExportReplay(a *app) *cobra.Command {
	var req admin.ReplayRequest
	cmd := &cobra.Command{
		Use:     "replay SINK --since TIME",
		Short:   "Send a sink the records from a time on again",
		Example: "  waybill export replay soc --since 2h",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Name = args[0]
			return admin.ReplaySink.Each(cmd.Context(), a.client, req, func(r admin.Replay) error {
				return show(a, r, func() {
					when := "`waybill export status` shows the progress"
					if !r.Running {
						when = "they go when a server runs"
					}
					a.sayf("%s has %s to get, from index %d on; %s.", r.Name, counted(int(r.Records), "record"), r.From, when)
				})
			})
		},
	}
	cmd.Flags().Func("since", "from this `TIME` on: 90m or 7d ago, 2030-01-31, or 2030-01-31T09:00:00Z", moment(&req.Since))
	_ = cmd.MarkFlagRequired("since") // It exists.
	return cmd
}

func newExportRejected(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "rejected SINK",
		Short: "List the records that a sink rejected; with --json, each with its event",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			t := newTable(a, []string{"INDEX", "ID", "TIME", "REASON"}, func(r export.Rejected) []string {
				return []string{fmt.Sprint(r.Index), string(r.ID), stamp(r.Time), r.Reason}
			})
			t.empty = "No rejected record is kept for " + args[0] + "."
			return t.end(admin.ListRejected.Each(cmd.Context(), a.client, args[0], t.add))
		},
	}
}

func newExportClear(a *app) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "clear SINK",
		Short: "Delete a sink's kept copies of rejected records, and forget its gaps",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := a.confirm(yes, "Delete the rejected records that are kept for "+args[0]+"? The log is not changed."); err != nil {
				return err
			}
			return admin.ClearSink.Each(cmd.Context(), a.client, args[0], func(done admin.None) error {
				return show(a, done, func() { a.sayf("Cleared %s.", args[0]) })
			})
		},
	}
	cmd.Flags().BoolVar(&yes, "yes", false, "do not ask")
	return cmd
}
