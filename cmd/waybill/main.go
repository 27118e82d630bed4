// Command waybill is an egress proxy for AI agents. It lets a request leave
// only for a destination that was reviewed, and keeps signed proof of it.
package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/problem"
)

func main() { os.Exit(execute(os.Args[1:])) }

// exitStatus ends the program with that status and no further word.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func execute(args []string) int {
	a := newApp()
	root := newRoot(a)
	root.SetArgs(args)
	cmd, err := root.ExecuteC()
	if flushErr := a.out.Flush(); err == nil {
		err = flushErr
	}
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if !a.started {
		err = problem.Hint(problem.Usage(err), "see `%s --help`", cmd.CommandPath())
	}
	shown := problem.From(err)
	a.notef("waybill: %s", block(shown.Message))
	if shown.Hint != "" {
		a.notef("hint: %s", block(shown.Hint))
	}
	return int(shown.Status)
}

type registration struct {
	parent []string
	build  func(*app) *cobra.Command
}

var registered []registration

// register adds a top-level command. Each file of commands calls it in init.
func register(build func(*app) *cobra.Command) { registerUnder("", build) }

// registerUnder adds a command to a group that another file made, such as "receipts".
func registerUnder(parent string, build func(*app) *cobra.Command) {
	registered = append(registered, registration{strings.Fields(parent), build})
}

// group is a command that only holds others.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short}
	cmd.AddCommand(commands...)
	return cmd
}

func newRoot(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "waybill",
		Short: "An egress proxy for AI agents, with signed receipts",
		Long: `Waybill lets an agent's request leave only for a destination that was reviewed,
and keeps signed proof of where it went. To see it work, run "waybill demo".

Exit status: 0 done, 1 refused or not verified, 2 wrong usage or a bad policy.`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.policyFlag, "policy", "", "the policy `FILE` (default $WAYBILL_POLICY, or waybill/policy.yaml in your config folder)")
	flags.StringVar(&a.stateFlag, "state", "", "the state `DIR` (default $WAYBILL_STATE, or waybill in your state folder)")
	flags.BoolVar(&a.json, "json", false, "print JSON Lines")

	slices.SortStableFunc(registered, func(x, y registration) int { return len(x.parent) - len(y.parent) })
	for _, r := range registered {
		parent, rest, err := root.Find(r.parent)
		if err != nil || len(rest) > 0 {
			panic(fmt.Sprint("no command is named ", r.parent))
		}
		parent.AddCommand(r.build(a))
	}
	prepare(a, root)
	return root
}

// prepare makes wrong usage an error throughout the tree under cmd, and lets
// execute tell it from the error of a command that ran.
func prepare(a *app, cmd *cobra.Command) {
	for _, child := range cmd.Commands() {
		prepare(a, child)
	}
	run := cmd.RunE
	if run == nil {
		cmd.Args, cmd.SuggestionsMinimumDistance = cobra.ArbitraryArgs, 2
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return fmt.Errorf("unknown command %q; did you mean %q?", args[0], near[0])
			}
			return fmt.Errorf("unknown command %q", args[0])
		}
		return
	}
	if cmd.Args == nil {
		cmd.Args = cobra.NoArgs
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.within(func() error {
			if err := refuseInside(cmd); err != nil {
				return err
			}
			return run(cmd, args)
		})
	}
}
