package main

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/advice"
	"github.com/waybill-proxy/waybill/proxy/node"
)

func init() { register(newReload) }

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
