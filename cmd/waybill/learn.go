package main

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/advice"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/receipts"
)

func init() { register(newLearn) }

func newLearn(a *app) *cobra.Command {
	var (
		run                 = runFlags{learn: true}
		past                receipts.Query
		fromLog, write, yes bool
	)
	cmd := &cobra.Command{
		Use:   "learn [flags] -- COMMAND [ARG…]",
		Short: "Run a command, and print the bindings that it needs",
		Long: `Run a command that may also reach any public address that has no binding, and
print the narrowest bindings for what it did. Existing bindings keep their rules,
and other clients gain nothing. Learn only from a command that you trust for the
length of the run. Unless standard output is a terminal, the command's own goes
to standard error. It exits as the command did.

With --from-log, print the bindings for what learning clients have already done.`,
		Example: "  waybill learn -- npm install\n  waybill learn --write -- make\n  waybill learn --from-log --principal ci-agents",
		Args: func(cmd *cobra.Command, args []string) error {
			if !fromLog {
				return needsCommand(cmd, args)
			}
			if len(args) > 0 {
				return errors.New("--from-log runs no command")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := errors.Join(onlyIf(cmd, fromLog, "with --from-log", "since"), onlyIf(cmd, write, "with --write", "yes")); err != nil {
				return err
			}
			ctx, who := cmd.Context(), run.request
			past.Run = who.RunID
			var ended error
			if !fromLog {
				past.Run, ended = a.runAside(ctx, &run, args)
				if _, ran := errors.AsType[exitStatus](ended); ended != nil && !ran {
					return ended
				}
			}
			p, err := a.lastPolicy()
			if err != nil {
				return err
			}
			learner := advice.NewLearner(p)
			if err := a.eachReceipt(ctx, past, func(r *receipts.Record) {
				if (past.Run != "" || advice.Learned(r)) && matches(who.Principal, r.Principal) && matches(who.Tenant, r.Tenant) && matches(who.TaskID, r.TaskID) {
					learner.Observe(r)
				}
			}); err != nil {
				return err
			}
			for _, remark := range learner.Remarks() {
				a.notef("waybill: %s", remark)
			}
			switch drafts := learner.Drafts(); {
			case len(drafts) == 0:
				a.notef("waybill: there is no new binding to add")
			case write:
				edit, err := advice.Add(p, drafts)
				if err == nil {
					err = a.offer(ctx, edit, yes)
				}
				if err != nil {
					return problem.Hint(err, "`waybill learn --from-log%s --write` offers these bindings again, and --yes agrees in advance", selection(past, who))
				}
			default:
				if err := a.showDrafts(drafts); err != nil {
					return err
				}
				a.notef("waybill: review these, then add them with `waybill learn --from-log%s --write`", selection(past, who))
			}
			return ended
		},
	}
	run.add(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&fromLog, "from-log", false, "read the log, where --run-id, --task, --principal and --tenant select receipts")
	flags.Func("since", "only receipts from this `TIME` on, such as 7d or 2030-01-31", moment(&past.Since))
	flags.BoolVar(&write, "write", false, "offer to add the bindings to the policy file")
	flags.BoolVarP(&yes, "yes", "y", false, "agree to the edit without being asked")
	return cmd
}

func matches(wanted, value string) bool { return wanted == "" || wanted == value }

// selection spells the flags with which --from-log reads the same receipts again.
func selection(past receipts.Query, who node.RunRequest) (flags string) {
	for _, flag := range [][2]string{
		{"run-id", past.Run}, {"task", who.TaskID}, {"principal", who.Principal}, {"tenant", who.Tenant}, {"since", stamp(past.Since)},
	} {
		if name, value := flag[0], flag[1]; value != "" {
			flags += " --" + name + " " + shellWord(value)
		}
	}
	return flags
}

// runAside is runCommand that keeps a file or a pipe on standard output for
// Waybill's own result, so that the command cannot write bindings into it.
func (a *app) runAside(ctx context.Context, flags *runFlags, args []string) (runID string, err error) {
	if stdout := os.Stdout; !a.terminal {
		os.Stdout = os.Stderr
		defer func() { os.Stdout = stdout }()
	}
	return a.runCommand(ctx, flags, args)
}

func (a *app) showDrafts(drafts []*advice.Draft) error {
	if !a.json {
		a.sayf("%s", block(strings.TrimSuffix(advice.YAML(drafts), "\n")))
		return nil
	}
	for _, d := range drafts {
		if err := printJSON(a, d); err != nil {
			return err
		}
	}
	return nil
}
