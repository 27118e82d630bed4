package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/notify"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/review"
)

func init() {
	register(func(a *app) *cobra.Command {
		return group("review", "Decide on tools, calls and keys that wait for a person",
			newReviewList(a), newReviewShow(a), newReviewApprove(a), newReviewReject(a), newReviewRevoke(a))
	})
	registerService(notify.Webhook)
}

// oneOf checks the value of a flag that may be empty.
func oneOf[T ~string](flag string, value T, known []T) error {
	if value == "" || slices.Contains(known, value) {
		return nil
	}
	return problem.Usagef("--%s %s: it must be one of %v", flag, value, known)
}

func reasonFlag(cmd *cobra.Command, reason *string) {
	cmd.Flags().StringVar(reason, "reason", "", "why, as `TEXT`; it goes in the log with your name")
}

func newReviewList(a *app) *cobra.Command {
	var filter review.Filter
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the pending reviews, oldest first",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := oneOf("kind", filter.Kind, review.Kinds); err != nil {
				return err
			}
			t := newTable(a, []string{"ID", "KIND", "STATUS", "SERVER", "TOOL", "PRINCIPAL", "OPENED"}, func(r review.Review) []string {
				return []string{r.ID, string(r.Kind), string(r.Status), r.Server, r.Tool, who(r.Principal, r.Tenant), stamp(r.OpenedAt)}
			})
			t.empty, filter.Brief = "No review is waiting.", !a.json
			return t.end(admin.ListReviews.Each(cmd.Context(), a.client, filter, t.add))
		},
	}
	cmd.Flags().BoolVar(&filter.All, "all", false, "also list those that were decided or have expired")
	cmd.Flags().StringVar((*string)(&filter.Kind), "kind", "", "only this `KIND`: contract, renewal, call or binding")
	cmd.Flags().StringVar(&filter.Server, "server", "", "only those of the server with this `NAME`")
	cmd.Flags().StringVar(&filter.RunID, "run", "", "only those that the run with this `ID` opened")
	return cmd
}

func newReviewShow(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "show ID",
		Short: "Show all that a review asks for",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			d, err := admin.ShowReview.Call(cmd.Context(), a.client, args[0])
			if err != nil {
				return err
			}
			return show(a, d, func() { a.printReview(d); a.printChoices(d) })
		},
	}
}

// approval is the flags of `review approve`.
type approval struct {
	admin.Approval
	server, lifetime string
	allow            []string
	renewals, yes    bool
}

func newReviewApprove(a *app) *cobra.Command {
	var o approval
	cmd := &cobra.Command{
		Use:   "approve ID… | --server NAME",
		Short: "Approve reviews, or all of a server's new tools",
		Long: `Approving a contract or a renewal issues a manifest: standing, for 30 days, with
the effect class that the review shows. Approving a call allows it once, within
10 minutes. With several reviews, all are approved or none.`,
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			o.IDs = args
			if err := o.parse(); err != nil {
				return err
			}
			if o.server != "" {
				if err := o.choose(cmd.Context(), a); err != nil {
					return err
				}
			}
			issued := false
			err := admin.ApproveReviews.Each(cmd.Context(), a.client, o.Approval, func(r review.Review) error {
				issued = issued || r.Contract != nil
				return show(a, r, func() {
					if r.Call != nil {
						a.sayf("Approved %s: one call of %s, until %s.", r.ID, r.Tool, stamp(r.ValidUntil))
					} else {
						a.sayf("Approved %s: manifest %s for %s (%s), until %s.", r.ID, r.ManifestID, r.Tool, r.Contract.Proposed.Effects.Class, stamp(r.ValidUntil))
					}
				})
			})
			if issued {
				a.warnOfStrayRules(cmd.Context())
			}
			return err
		},
	}
	reasonFlag(cmd, &o.Reason)
	f := cmd.Flags()
	f.StringVar(&o.server, "server", "", "show and approve all pending contracts of the server with this `NAME`")
	f.BoolVar(&o.renewals, "renewals", false, "with --server, take its renewals too")
	f.BoolVar(&o.yes, "yes", false, "with --server, do not ask at a terminal")
	f.StringVar(&o.lifetime, "for", "", "how long it lasts, as a `TIME` such as 10m, 12h or 7d")
	f.BoolVar(&o.ThisRun, "this-run", false, "issue the manifest for the review's run and task alone")
	f.StringVar((*string)(&o.EffectClass), "effect-class", "", fmt.Sprintf("the manifest's effect `CLASS`: one of %v", review.EffectClasses))
	f.StringArrayVar(&o.allow, "allow", nil, "`FIELD=VALUE` that the manifest holds calls to; VALUE is JSON, or else text")
	f.StringArrayVar(&o.Forbidden, "forbid", nil, "a `FIELD` of the arguments that the manifest forbids")
	return cmd
}

func (o *approval) parse() error {
	if (o.server == "") == (len(o.IDs) == 0) || o.renewals && o.server == "" {
		return problem.Usagef("give the ids of reviews, or else --server NAME")
	}
	if o.lifetime != "" {
		const longest = 3650 * 24 * time.Hour
		lifetime, err := parseSpan(o.lifetime)
		if err != nil || lifetime < time.Millisecond || lifetime > longest {
			return problem.Usagef("--for %s: give a time such as 90s, 10m, 12h or 7d, of 3650 days at most", o.lifetime)
		}
		o.Seconds = lifetime.Seconds()
	}
	o.Allowed = map[string]jsontext.Value{}
	for _, rule := range o.allow {
		field, text, ok := strings.Cut(rule, "=")
		if _, twice := o.Allowed[field]; !ok || twice {
			return problem.Usagef("--allow %s: give FIELD=VALUE, once for each field", rule)
		}
		value := jsontext.Value(text)
		if !value.IsValid() {
			var err error
			if value, err = json.Marshal(text); err != nil {
				return problem.Usagef("--allow %s: %w", field, err)
			}
		}
		o.Allowed[field] = value
	}
	return oneOf("effect-class", o.EffectClass, review.EffectClasses)
}

// choose shows a server's pending contracts, and picks exactly those.
func (o *approval) choose(ctx context.Context, a *app) error {
	left := 0
	for r, err := range admin.ListReviews.All(ctx, a.client, review.Filter{Server: o.server}) {
		switch {
		case err != nil:
			return err
		case r.Kind == review.KindRenewal && !o.renewals:
			left++
		case r.Contract != nil:
			if o.IDs = append(o.IDs, r.ID); !a.json {
				a.printReview(admin.ReviewDetail{Review: r})
				a.sayf("")
			}
		}
	}
	const renewals = "%d of its tools changed after they were approved: see `waybill review list --kind renewal`, and approve those by id or with --renewals"
	if len(o.IDs) == 0 {
		err := errors.New(safef("no contract review of server %q is pending", o.server))
		if left > 0 {
			return problem.Hint(err, renewals, left)
		}
		return problem.Hint(err, "a review opens when an agent first lists or calls a tool; `waybill review list` shows the servers' names")
	}
	if left > 0 {
		a.notef(renewals, left)
	}
	return a.confirm(o.yes || !a.interactive(), fmt.Sprintf("Approve these %d?", len(o.IDs)))
}

func newReviewReject(a *app) *cobra.Command {
	var rejection admin.Rejection
	cmd := &cobra.Command{
		Use:   "reject ID",
		Short: "Refuse a review, perhaps naming a safer tool",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			rejection.ID = args[0]
			r, err := admin.RejectReview.Call(cmd.Context(), a.client, rejection)
			if err != nil {
				return err
			}
			return show(a, r, func() { a.sayf("Rejected %s.", r.ID) })
		},
	}
	reasonFlag(cmd, &rejection.Reason)
	cmd.Flags().StringVar(&rejection.Alternative, "use", "", "a safer `TOOL`, which the agent is told to use instead")
	return cmd
}

func newReviewRevoke(a *app) *cobra.Command {
	var revocation admin.Revocation
	cmd := &cobra.Command{
		Use:   "revoke ID",
		Short: "Withdraw a manifest, an approval or a rejection",
		Long: `ID is a manifest's, or that of the review that decided. Once this returns, no
node sends anything more under it. A call that was already sent is not cut.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			revocation.ID = args[0]
			if _, err := admin.Revoke.Call(cmd.Context(), a.client, revocation); err != nil {
				return err
			}
			return show(a, struct {
				ID     string        `json:"id"`
				Status review.Status `json:"status"`
			}{revocation.ID, review.Revoked}, func() { a.sayf("Revoked %s.", revocation.ID) })
		},
	}
	reasonFlag(cmd, &revocation.Reason)
	return cmd
}
