package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/chain/manifest"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/review"
)

func init() {
	register(func(a *app) *cobra.Command {
		return group("manifests", "Read, import and test capability manifests", newManifestsList(a), newManifestsShow(a), newManifestsImport(a), newManifestsEval(a))
	})
}

func newManifestsList(a *app) *cobra.Command {
	var filter admin.ManifestFilter
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the manifests, oldest first",
		RunE: func(cmd *cobra.Command, _ []string) error {
			t := newTable(a, []string{"ID", "STATUS", "SERVER", "TOOL", "CLASS", "FOR", "ATTESTED", "EXPIRES"}, func(m review.ManifestState) []string {
				holder, attested := m.IssuedFor.Principal, "yes"
				if m.IssuedFor.RunID != "" {
					holder = "run " + m.IssuedFor.RunID
				}
				if m.Method.ImplementationDigest == manifest.Unattested {
					attested = manifest.Unattested
				}
				return []string{m.ID, string(m.Status), m.Server.Name, m.Method.Name, string(m.Effects.Class), holder, attested, stamp(m.ExpiresAt)}
			})
			t.empty = "There are no manifests. An agent's first sight of a tool opens a review: see `waybill review list`."
			filter.Brief = !a.json
			return t.end(admin.ListManifests.Each(cmd.Context(), a.client, filter, t.add))
		},
	}
	cmd.Flags().StringVar(&filter.Server, "server", "", "only those of the binding with this `NAME`")
	cmd.Flags().StringVar(&filter.Tool, "tool", "", "only those of the tool with this `NAME`")
	return cmd
}

func newManifestsShow(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "show ID",
		Short: "Print a manifest, as YAML that import reads",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			m, err := admin.ShowManifest.Call(cmd.Context(), a.client, args[0])
			if err != nil {
				return err
			}
			text, err := manifest.Format(*m.Manifest)
			if err != nil {
				return err
			}
			return show(a, m, func() {
				a.sayf("# %s; issued by %s at %s: %s", m.Status, m.Issued.Reviewer, stamp(m.Issued.At), cmp.Or(m.Issued.Reason, "no reason was given"))
				a.sayf("%s", block(strings.TrimSuffix(string(text), "\n")))
			})
		},
	}
}

func newManifestsImport(a *app) *cobra.Command {
	var req admin.ImportManifestsRequest
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Issue the manifests in a YAML file, or none of them",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := os.Open(args[0])
			if err != nil {
				return problem.Usage(err)
			}
			defer file.Close()
			if req.File, err = io.ReadAll(io.LimitReader(file, policy.MaxFileBytes+1)); err != nil {
				return problem.Usage(err)
			}
			imported, err := admin.ImportManifests.Call(cmd.Context(), a.client, req)
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			for _, m := range imported {
				err = errors.Join(err, show(a, m, func() {
					a.sayf("Issued %s for %s on %s, until %s.", m.ID, m.Method.Name, m.Server.Name, stamp(m.ExpiresAt))
					for _, warning := range m.Warnings {
						a.notef("warning: %s %s", m.ID, warning)
					}
				}))
			}
			a.warnOfStrayRules(cmd.Context())
			return err
		},
	}
	cmd.Flags().StringVar(&req.Server, "server", "", "the `NAME` of the binding, for manifests that name none")
	cmd.Flags().StringVar(&req.Reason, "reason", "", "the `TEXT` that the log keeps as the reason")
	return cmd
}

func newManifestsEval(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "eval ID",
		Short: "Try each kind of drift on a manifest, without calling the tool",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			results, err := admin.EvaluateManifest.Call(cmd.Context(), a.client, args[0])
			t := newTable(a, []string{"CASE", "EXPECT", "DECISION", "RESULT", "WHY"}, func(e manifest.Evaluation) []string {
				var fields []string
				for _, d := range e.Differences {
					fields = append(fields, d.Field)
				}
				return []string{e.Name, string(e.Expect), string(e.Decision), string(e.Result), cmp.Or(e.Note, strings.Join(fields, ", "))}
			})
			for _, e := range results {
				if e.Result == manifest.Failed {
					err = errors.Join(err, fmt.Errorf("%s gave %s", e.Name, e.Decision))
				}
				err = errors.Join(err, t.add(e))
			}
			return t.end(err)
		},
	}
}

// knownManifests are those to check a policy against. A policy can be checked
// where there is no state folder, so none is created.
func (a *app) knownManifests(ctx context.Context) []review.ManifestState {
	if summary, _ := a.paths.Summary(); len(summary.Bindings) == 0 {
		return nil
	}
	collectSeldom()
	outlines, err := admin.OutlineManifests.Call(ctx, a.client, admin.None{})
	var all []review.ManifestState
	for _, o := range outlines {
		all = append(all, o.Manifests()...)
	}
	if err != nil {
		a.notef("The policy could not be checked against the manifests: %s", err)
	}
	return all
}

// warnOfStrayRules follows the issue of a manifest, which is when a tool's true name becomes known.
func (a *app) warnOfStrayRules(ctx context.Context) {
	collectSeldom()
	warnings, err := admin.StrayRules.Call(ctx, a.client, admin.None{})
	if err != nil {
		a.notef("The policy's tool rules could not be checked: %s", err)
	}
	for _, warning := range warnings {
		a.notef("warning: %s", warning)
	}
}

// sayVoided tells how many manifests a policy voids, if any.
func (a *app) sayVoided(count int) {
	if count > 0 {
		a.sayf("This policy voids %s. A tool with a void manifest is denied until a person approves its renewal.", counted(count, "manifest"))
	}
}
