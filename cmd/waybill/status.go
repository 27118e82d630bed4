package main

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/admin"
)

func init() { register(newStatus) }

func newStatus(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Describe the running server; exit 1 if none is ready",
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := admin.Status.Call(cmd.Context(), a.client.RunningOnly(), admin.None{})
			if err != nil {
				return err
			}
			err = show(a, s, func() {
				a.showStatus(s)
				a.sayf("  open:    %s, %s", counted(s.Runs, "run"), counted(s.Connections, "connection"))
			})
			if err == nil && !s.Ready {
				return exitStatus(1)
			}
			return err
		},
	}
}

func (a *app) showStatus(s admin.ServerStatus) {
	a.sayf("Waybill is listening on %s (process %d).", s.Listen, s.PID)
	a.sayf("  policy:  %s (%s, %s)", s.PolicyFile, counted(s.Bindings, "binding"), s.PolicyDigest[:len("sha256:")+12])
	a.sayf("  CA:      %s (until %s)", s.CACertificate, s.CAEnds.Format(time.DateOnly))
	if s.OnDemand {
		a.sayf("  note:    `waybill run` started it, and it stops with the last run")
	}
	if s.PolicyEdited {
		a.sayf("  note:    the policy file has changed; `waybill reload` applies it")
	}
	if s.Halt != nil {
		a.sayf("  HALTED:  by %s at %s (%s); `waybill resume` lifts it", s.Halt.Reviewer, stamp(s.Halt.At), cmp.Or(s.Halt.Reason, "no reason given"))
	}
	for _, f := range s.Health {
		if f.Problem != "" {
			a.sayf("  PROBLEM: %s: %s", f.Name, f.Problem)
		}
	}
}
