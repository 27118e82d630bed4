package main

import (
	"cmp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/advice"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

func init() {
	register(newInit)
	register(newStatus)
	register(newReload)
	register(func(a *app) *cobra.Command {
		return newHalt(a, true, "halt", "Stop all traffic and cut open streams, until resume")
	})
	register(func(a *app) *cobra.Command { return newHalt(a, false, "resume", "Let traffic go on after a halt") })
}

func newInit(a *app) *cobra.Command {
	var presets []string
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Create the keys, the log and a commented policy",
		Long:  "Create the keys, the log and a commented policy. Whatever exists already is kept.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			created, err := node.Init(cmd.Context(), a.client.Config, presets)
			if err != nil {
				return err
			}
			return show(a, created, func() {
				verb := map[bool]string{true: "Created", false: "Kept"}
				a.sayf("%s the policy %s", verb[created.NewPolicy], created.Policy)
				a.sayf("%s the keys and the log in %s\n", verb[created.NewState], created.State)
				a.nextSteps(created.Bindings)
			})
		},
	}
	cmd.Flags().StringSliceVar(&presets, "preset", nil, "add the bindings for `NAME,…`: "+strings.Join(policy.Presets(), ", "))
	return cmd
}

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

func newReload(a *app) *cobra.Command {
	var req admin.ReloadRequest
	var yes bool
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Put the policy file in force",
		Long: `Put the policy file in force, all at once. When this returns, streams that lost
their binding are closed. After an error, the old policy stays in force.
If a file was replaced in a folder where a confined run could write, this shows
the change and asks first.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			req.Policy = a.client.NamedPolicy()
			r, err := admin.Reload.Call(cmd.Context(), a.client, req)
			if err != nil {
				if err = a.acceptReplaced(err, yes); err == nil {
					r, err = admin.Reload.Call(cmd.Context(), a.client, req)
				}
			}
			if err != nil {
				return err
			}
			a.noteIfIdle(r.Serving)
			return show(a, r, func() { a.showReloaded(r) })
		},
	}
	cmd.Flags().BoolVar(&req.AllowRollback, "allow-rollback", false, rollbackHelp)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "accept files that were replaced within a confined run's reach, without asking")
	return cmd
}

// acceptReplaced asks a person about the files that a confined run may have
// altered. If there are none, it returns the reload's own refusal.
func (a *app) acceptReplaced(refusal error, yes bool) error {
	p, err := a.lastPolicy()
	if err != nil {
		return refusal
	}
	replaced, err := a.paths.Replaced(p)
	if err != nil || len(replaced) == 0 {
		return refusal
	}
	a.notef("waybill: %s", node.ReplacedError(replaced))
	a.notef("%s", block(cmp.Or(advice.Diff(p.File, a.paths.LastSource(), p.Source), "The policy itself is unchanged.")))
	if err := a.confirm(yes, "Is this just what you saved?"); err != nil {
		return err
	}
	return a.paths.Accept(p)
}

// noteIfIdle keeps a person who named the wrong state folder from trusting the result.
func (a *app) noteIfIdle(serving bool) {
	if !serving {
		a.notef("waybill: no server is running on %s; this applies to the next one that starts there", a.paths.State)
	}
}

func (a *app) showReloaded(r node.Reloaded) {
	a.sayf("The policy %s is in force.", r.PolicyDigest)
	list := func(what string, names []string) {
		if len(names) > 0 {
			a.sayf("  %-12s %s", what+":", strings.Join(names, ", "))
		}
	}
	list("added", r.Change.Added)
	list("removed", r.Change.Removed)
	list("changed", r.Change.Changed)
	list("rolled back", r.Change.Rollback)
	list("settings", r.Change.Settings)
	if r.Change.Unlisted > 0 {
		a.sayf("  and %d more", r.Change.Unlisted)
	}
	a.sayVoided(r.ManifestsVoided)
	for _, warning := range r.Warnings {
		a.sayf("warning: %s", warning)
	}
}

func newHalt(a *app, halted bool, use, short string) *cobra.Command {
	req := admin.HaltRequest{Halted: halted}
	cmd := &cobra.Command{
		Use:   use,
		Short: short,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r, err := admin.Halt.Call(cmd.Context(), a.client, req)
			if err != nil {
				return err
			}
			a.noteIfIdle(r.Serving)
			return show(a, r, func() {
				switch {
				case r.Halted:
					a.sayf("Halted. Nothing leaves until `waybill resume`, even after a restart.")
				case r.Changed:
					a.sayf("Resumed.")
				default:
					a.sayf("Traffic was not halted.")
				}
			})
		},
	}
	cmd.Flags().StringVar(&req.Reason, "reason", "", "`TEXT` for the log")
	return cmd
}
