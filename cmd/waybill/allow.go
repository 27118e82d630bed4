package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/advice"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/receipts"
)

func init() { register(newAllow) }

func newAllow(a *app) *cobra.Command {
	var choices advice.Choices
	var yes bool
	cmd := &cobra.Command{
		Use:   "allow RECEIPT_ID",
		Short: "Show the policy edit that would allow a denied request, and apply it if you agree",
		Long: `Show the smallest edit of the policy file that lifts one denial. If you agree, the
edit is written, with the file's comments and layout kept, and put in force.
Without a terminal it is only shown, unless you pass --yes.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := a.lastPolicy()
			if err != nil {
				return err
			}
			signed, err := admin.ShowReceipt.Call(cmd.Context(), a.client, receipts.ID(args[0]))
			if err != nil {
				return err
			}
			var denied receipts.Record
			if err := json.Unmarshal(signed, &denied); err != nil {
				return err
			}
			choices.Now = time.Now()
			edit, err := advice.Propose(p, &denied, choices)
			switch {
			case errors.Is(err, advice.ErrCovered):
				a.notef("Nothing to change: %s. `waybill reload` puts the file in force.", err)
				return nil
			case errors.Is(err, advice.ErrNeedsPath):
				return problem.Hint(err, "name the prefix to allow with --path; the denial's hint suggested one")
			case err != nil:
				return err
			}
			return a.offer(cmd.Context(), edit, yes)
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&yes, "yes", "y", false, "agree to the edit without being asked")
	flags.Func("path", "the path `PREFIX` to allow, for a denied path or redirect", func(text string) error { return choices.Path.UnmarshalText([]byte(text)) })
	flags.Func("scheme", "the `SCHEME` of a new binding: https, http or tcp (default: the receipt's)", func(text string) error { return choices.Scheme.UnmarshalText([]byte(text)) })
	choices.Renewal = advice.DefaultRenewal
	lifetimeFlag(cmd, &choices.Renewal, fmt.Sprintf("how long to renew an expired binding for, as a `TIME` such as 12h (default %dd)", advice.DefaultRenewal/(24*time.Hour)))
	return cmd
}

// offer shows an edit and, if a person agrees, writes it. It reloads a running
// server only if that puts nothing else in force along with the edit.
func (a *app) offer(ctx context.Context, edit *advice.Edit, yes bool) error {
	if err := show(a, edit, func() {
		a.sayf("This edit would %s.\n\n%s", edit.Summary, block(edit.Diff))
		for _, note := range edit.Notes {
			a.sayf("%s", note)
		}
	}); err != nil {
		return err
	}
	if err := a.confirm(yes, "Apply it?"); err != nil {
		return err
	}
	if err := edit.Apply(); err != nil {
		return err
	}
	running := a.client.RunningOnly()
	status, err := admin.Status.Call(ctx, running, admin.None{})
	switch {
	case errors.Is(err, admin.ErrNoServer):
		a.notef("Saved. It takes effect when Waybill next starts.")
		return nil
	case err == nil && status.PolicyDigest != edit.Base:
		a.notef("Saved, but not in force: the file differs from the running policy in other ways too. `waybill reload` applies them all.")
		return nil
	case err == nil:
		_, err = admin.Reload.Call(ctx, running, admin.ReloadRequest{Policy: running.NamedPolicy()})
	}
	if err != nil {
		return problem.Hint(err, "the edit is saved, but not in force; `waybill reload` tries again")
	}
	a.notef("Saved, and in force.")
	return nil
}
