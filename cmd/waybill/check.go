package main

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/advice"
	"github.com/waybill-proxy/waybill/proxy/chain/manifest"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/receipts"
)

func init() { register(newCheck) }

func newCheck(a *app) *cobra.Command {
	var (
		method             policy.Method = http.MethodGet
		caller             policy.Caller
		past               receipts.Query
		againstLog, strict bool
	)
	cmd := &cobra.Command{
		Use:   "check [URL]",
		Short: "Validate the policy file, or explain what it would do with a URL",
		Long: `Validate the policy file, and warn of rules that load but deny traffic.

With a URL, explain what would happen to a request for it, and exit 1 if it would
be denied. Nothing is sent, and a host is looked up only if it is bound.
With --against-log, list the past requests that the file would decide otherwise.`,
		Example: "  waybill check\n  waybill check --method POST https://api.example/v1/jobs\n  waybill check --policy next.yaml --against-log --since 7d",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := errors.Join(
				onlyIf(cmd, len(args) == 1, "with a URL", "method", "principal", "tenant"),
				onlyIf(cmd, len(args) == 0, "without a URL", "against-log", "strict"),
				onlyIf(cmd, againstLog, "with --against-log", "since"),
			); err != nil {
				return err
			}
			if len(args) == 1 && namesPolicyFile(args[0]) {
				return problem.Hint(problem.Usagef("check takes a URL, and %s is the name of a policy file", args[0]), "to validate it: waybill check --policy %s", shellWord(args[0]))
			}
			p, err := a.nextPolicy()
			switch {
			case err != nil:
				return err
			case len(args) == 1:
				return a.explain(cmd.Context(), p, caller, string(method), args[0])
			case againstLog:
				return a.replay(cmd.Context(), p, past, strict)
			}
			return a.validate(cmd.Context(), p, strict)
		},
	}
	flags := cmd.Flags()
	flags.Func("method", "the request's `METHOD` (default GET)", func(text string) error { return method.UnmarshalText([]byte(text)) })
	flags.StringVar(&caller.Principal, "principal", "", "the `NAME` of who is calling (default: as for run)")
	flags.StringVar(&caller.Tenant, "tenant", "", "the `NAME` of that principal's tenant")
	flags.BoolVar(&againstLog, "against-log", false, "decide the requests in the log again")
	flags.Func("since", "only requests from this `TIME` on, such as 7d or 2030-01-31", moment(&past.Since))
	flags.BoolVar(&strict, "strict", false, "exit 1 if there is a warning or, with --against-log, a difference")
	return cmd
}

// namesPolicyFile tells a file from a URL, which may be written without its scheme.
func namesPolicyFile(argument string) bool {
	if strings.Contains(argument, "://") || !slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(argument)) {
		return false
	}
	_, err := os.Stat(argument)
	return err == nil || !strings.Contains(argument, "/")
}

// onlyIf refuses flags that would be ignored unless a condition holds.
func onlyIf(cmd *cobra.Command, holds bool, condition string, flags ...string) error {
	for _, flag := range flags {
		if !holds && cmd.Flags().Changed(flag) {
			return problem.Usagef("--%s works only %s", flag, condition)
		}
	}
	return nil
}

func (a *app) validate(ctx context.Context, p *policy.Policy, strict bool) error {
	summary, err := a.paths.Summary()
	if err != nil {
		return err
	}
	manifests := a.knownManifests(ctx)
	report := struct {
		File     string          `json:"policy_file"`
		Version  string          `json:"policy_version,omitzero"`
		Digest   string          `json:"policy_digest"`
		Bindings int             `json:"bindings"`
		Warnings []*policy.Error `json:"warnings"`
		Voided   int             `json:"manifests_voided"`
	}{p.File, p.Version, p.Digest, len(p.Bindings), append(p.Warnings(time.Now()), manifest.StrayRules(manifests, p)...), manifest.Voided(manifests, nil, p)}
	for _, rollback := range policy.Compare(summary, p).Rollbacks {
		rollback.Err.Message += ", or this node will refuse the policy"
		report.Warnings = append(report.Warnings, rollback.Err)
	}
	err = show(a, report, func() {
		for _, warning := range report.Warnings {
			a.sayf("warning: %s", warning)
		}
		a.sayVoided(report.Voided)
		a.sayf("%s is valid: %s, %s.", p.File, counted(report.Bindings, "binding"), counted(len(report.Warnings), "warning"))
	})
	if err == nil && strict && len(report.Warnings) > 0 {
		return exitStatus(1)
	}
	return err
}

func (a *app) explain(ctx context.Context, p *policy.Policy, who policy.Caller, method, address string) error {
	origin, target, err := advice.ParseURL(address)
	if err != nil {
		return problem.Usage(err)
	}
	who.Principal = cmp.Or(who.Principal, node.DefaultPrincipal(p))
	caller, known := p.ForRun(who)
	if !known {
		return problem.Hint(problem.Usagef("the policy's clients have no principal %q in the tenant %q", who.Principal, who.Tenant), "name one with --principal and --tenant")
	}
	e := advice.Explain(ctx, p, policy.Query{Caller: caller, Origin: origin, Method: method, Target: target, Now: time.Now()})
	if e.Decision == receipts.DispatchAllowed && a.halted(ctx) {
		e.Decision, e.Reason, e.Then = denial.Halted.Decision, denial.Halted.Reason, nil
		e.Hint = "the policy allows it, but an operator has stopped all traffic; `waybill resume` lets it go on"
	}
	allowed := e.Decision == receipts.DispatchAllowed
	err = show(a, e, func() {
		request := strings.TrimSpace(e.Method + " " + e.Origin)
		if allowed {
			a.sayf("allowed: %s for %s (%s)", request, e.Principal, e.Decision)
		} else {
			a.sayf("denied: %s for %s (%s, %s)", request, e.Principal, e.Decision, e.Reason)
		}
		if e.Line > 0 {
			a.sayf("  binding:   %s, at %s:%d", e.Binding, p.File, e.Line)
		}
		if len(e.Addresses) > 0 {
			a.sayf("  addresses: %s", e.Addresses)
		}
		for _, step := range e.Then {
			a.sayf("  then:      %s", step)
		}
		if !allowed {
			a.sayf("  hint:      %s", e.Hint)
		}
	})
	if err == nil && !allowed {
		return exitStatus(1)
	}
	return err
}

// halted reports whether the emergency stop is set. It creates no state folder.
func (a *app) halted(ctx context.Context) bool {
	if summary, _ := a.paths.Summary(); len(summary.Bindings) == 0 && !a.paths.ServerRunning() {
		return false
	}
	halted, err := admin.Halted.Call(ctx, a.client, admin.None{})
	if err != nil {
		a.notef("Whether traffic is halted could not be checked: %s", err)
	}
	return halted
}

func (a *app) replay(ctx context.Context, p *policy.Policy, past receipts.Query, strict bool) error {
	replay := advice.NewReplay(p, time.Now())
	if err := a.eachReceipt(ctx, past, replay.Observe); err != nil {
		return err
	}
	t := newTable(a, []string{"COUNT", "PRINCIPAL", "METHOD", "ORIGIN", "PATH", "WAS", "WOULD BE", "LATEST"}, func(d advice.Difference) []string {
		return []string{strconv.Itoa(d.Count), d.Principal, d.Method, d.Origin, d.Path, string(d.Was), string(d.WouldBe), string(d.ReceiptID)}
	})
	differing := 0
	for _, d := range replay.Differences() {
		if err := t.add(d); err != nil {
			return err
		}
		differing += d.Count
	}
	if err := t.end(nil); err != nil {
		return err
	}
	if !a.json {
		a.notef("%d of %s would be decided otherwise.", differing, counted(replay.Requests, "past request"))
	}
	if strict && differing > 0 {
		return exitStatus(1)
	}
	return nil
}

// eachReceipt gives observe the receipts that q selects.
func (a *app) eachReceipt(ctx context.Context, q receipts.Query, observe func(*receipts.Record)) error {
	q.Kind = receipts.KindReceipt
	return admin.ListReceipts.Each(ctx, a.client, q, func(signed jsontext.Value) error {
		var r receipts.Record
		if err := json.Unmarshal(signed, &r); err != nil {
			return err
		}
		observe(&r)
		return nil
	})
}
