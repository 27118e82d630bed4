package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/fixtures/demo"
	"github.com/waybill-proxy/waybill/proxy/console"
	"github.com/waybill-proxy/waybill/proxy/node"
)

func init() { register(newDemo) }

func newDemo(a *app) *cobra.Command {
	var keep, open bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Show requests allowed and stopped, then verify the receipts",
		Long: `Start a node and some servers on loopback, show requests allowed and stopped, then
verify the receipts. It needs no network, and touches neither your policy nor your state.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var options demo.Options
			if open {
				options.Services, options.After = []node.Service{console.Service}, a.keepConsoleOpen
			}
			return a.playDemo(cmd.Context(), options, keep)
		},
	}
	cmd.Flags().BoolVar(&keep, "keep", false, "keep the demo's policy and receipts, and say where")
	cmd.Flags().BoolVar(&open, "console", false, "then leave the web console open on the demo's data")
	return cmd
}

func (a *app) playDemo(ctx context.Context, options demo.Options, keep bool) (err error) {
	ctx, release := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGPIPE)
	defer release()
	if options.Dir, err = os.MkdirTemp("", "waybill-demo-"); err != nil {
		return err
	}
	if !keep {
		defer os.RemoveAll(options.Dir)
	}
	number := 0
	options.Show = func(scene demo.Scene) error {
		number++
		if err := show(a, scene, func() {
			a.sayf("%d. %s", number, scene.Title)
			for _, line := range scene.Lines {
				a.sayf("   %s", line)
			}
			a.sayf("")
		}); err != nil {
			return err
		}
		return a.out.Flush()
	}
	if err := demo.Play(ctx, options); err != nil {
		return err
	}
	if paths := demo.Paths(options.Dir); keep {
		a.notef("The policy is %s. Read the receipts with:\n  waybill --state %s receipts list", paths.Policy, shellWord(paths.State))
	} else if !a.json {
		a.sayf("To try it on a command of your own: waybill learn -- COMMAND")
	}
	return nil
}
