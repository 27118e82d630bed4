package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/review"
)

func init() {
	register(func(a *app) *cobra.Command {
		return group("operations", "Read the ledger of effects, and settle those in doubt",
			newOperationsList(a), newOperationsShow(a), newOperationsResolve(a))
	})
}

func scopeFlags(cmd *cobra.Command, scope *review.Scope) *cobra.Command {
	cmd.Flags().StringVar(&scope.Server, "server", "", "of the server with this `NAME`")
	cmd.Flags().StringVar(&scope.Principal, "principal", "", "of the principal with this `NAME`")
	cmd.Flags().StringVar(&scope.Tenant, "tenant", "", "of the tenant with this `NAME`")
	return cmd
}

func newOperationsList(a *app) *cobra.Command {
	var filter admin.OperationFilter
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List operations, in the order of their last change",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := oneOf("status", filter.State, review.States); err != nil {
				return err
			}
			t := newTable(a, []string{"ID", "STATE", "SERVER", "TOOL", "PRINCIPAL", "UPDATED", "RECORDS"}, func(op review.Operation) []string {
				return []string{op.ID, string(op.State), op.Server, op.Tool, who(op.Principal, op.Tenant), stamp(op.UpdatedAt), progress(op.Committed, op.InFlight, op.Records)}
			})
			t.empty = "The ledger holds no such operation."
			return t.end(admin.ListOperations.Each(cmd.Context(), a.client, filter, t.add))
		},
	}
	// Not --state, which names the state folder.
	cmd.Flags().StringVar((*string)(&filter.State), "status", "", fmt.Sprintf("in this `STATE`: one of %v", review.States))
	cmd.Flags().StringVar(&filter.RunID, "run", "", "last attempted by the run with this `ID`")
	return scopeFlags(cmd, &filter.Scope)
}

func newOperationsShow(a *app) *cobra.Command {
	var filter admin.OperationFilter
	return scopeFlags(&cobra.Command{
		Use:   "show ID",
		Short: "Show an operation, its attempts and its first outcome",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			filter.ID = args[0]
			op, err := admin.ShowOperation.Call(cmd.Context(), a.client, filter)
			if err != nil {
				return err
			}
			return show(a, op, func() { a.printOperation(op) })
		},
	}, &filter.Scope)
}

func (a *app) printOperation(op review.Operation) {
	a.sayf("%s: %s", op.ID, op.State)
	a.fact("Server", op.Server)
	a.fact("Tool", op.Tool)
	a.fact("Principal", who(op.Principal, op.Tenant))
	a.fact("Run", op.Caller.RunID)
	a.fact("Effect", op.EffectHash)
	a.fact("Manifest", op.ManifestID)
	a.fact("Approval", op.ApprovalID)
	a.fact("Records", progress(op.Committed, op.InFlight, op.Records))
	a.fact("Updated", stamp(op.UpdatedAt))
	a.fact("Resolved", describeAct(op.Resolution))
	a.printAttempts(op.Attempts)
	a.document("First outcome", op.Result)
	if op.Retired {
		a.sayf("  It is retired: no more is kept than it takes to refuse its id.")
	}
	if op.State == review.Unknown {
		a.sayf("\nFind out from the server whether it ran, and record that with\n`waybill operations resolve`, with --executed or --not-executed.")
	}
}

func newOperationsResolve(a *app) *cobra.Command {
	var r admin.Resolution
	var notExecuted bool
	cmd := &cobra.Command{
		Use:   "resolve ID --executed|--not-executed",
		Short: "Record whether an operation in doubt was executed",
		Long: `Record whether an operation in doubt was executed.
An operation that was not executed may be sent again, under the authority that
holds then. For a batch, the answer is about the chunk that was in flight.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if r.Operation.ID = args[0]; r.Executed == notExecuted {
				return problem.Usagef("say what you found, with --executed or --not-executed")
			}
			op, err := admin.ResolveOperation.Call(cmd.Context(), a.client, r)
			if err != nil {
				return err
			}
			return show(a, op, func() { a.printOperation(op) })
		},
	}
	cmd.Flags().BoolVar(&r.Executed, "executed", false, "the effect happened")
	cmd.Flags().BoolVar(&notExecuted, "not-executed", false, "the effect did not happen, and will not")
	reasonFlag(cmd, &r.Reason)
	return scopeFlags(cmd, &r.Operation.Scope)
}
