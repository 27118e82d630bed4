package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/receipts"
)

func init() { register(newServe) }

var services []node.Service

// registerService adds a part of the running server. Files call it in init.
func registerService(service node.Service) { services = append(services, service) }

func newServe(a *app) *cobra.Command {
	var options node.ServeOptions
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the proxy",
		Long: `Run the proxy, on the ports that the policy names. On first use it creates the
keys, the log and a commented policy that allows nothing.

SIGHUP reloads the policy. SIGTERM or SIGINT lets open requests finish, for up to
limits.drain_seconds; a second one cuts them.`,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.serve(cmd.Context(), options) },
	}
	cmd.Flags().BoolVar(&options.Watch, "watch", false, "reload when the policy file, or a file that it names, changes")
	cmd.Flags().BoolVar(&options.AllowRollback, "allow-rollback", false, rollbackHelp)
	cmd.Flags().BoolVar(&options.OnDemand, "on-demand", false, "stop with the last run")
	cmd.Flag("on-demand").Hidden = true
	return cmd
}

const rollbackHelp = "accept bindings that changed without a higher binding_version, and record it"

func (a *app) serve(ctx context.Context, options node.ServeOptions) error {
	paceCollector()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	// A reader of the output that leaves must not end the server.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	running, release := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT)
	defer release()

	options.Services, options.Actor = services, admin.Self()
	n, err := node.Start(running, node.Config{Paths: a.paths, Logger: a.logger()}, options)
	if err != nil {
		if options.OnDemand && errors.Is(err, node.ErrBusy) {
			return printJSON(a, startReport{}) // Another run was quicker.
		} else if options.OnDemand {
			_ = printJSON(a, startReport{Error: problem.From(err)}) // It is in the server's log too.
		}
		return err
	}
	stopAdmin, err := admin.Serve(n)
	if err != nil {
		return errors.Join(err, n.Shutdown(ctx, func() {}))
	}
	n.Go(func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case <-hangups:
				_, _ = n.Reload(node.Reason{Trigger: receipts.TriggerSignal}) // Reload logs its error.
			}
		}
	})
	if err = a.greet(ctx, n); err == nil {
		err = n.Wait(running)
	}

	draining, release := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT)
	defer release()
	n.Logger.Info().Int("open_requests", n.Proxy.Stats().Exchanges).Msg("stopping")
	return errors.Join(err, n.Shutdown(draining, stopAdmin))
}

// greet says that the server is ready, and what to do next.
func (a *app) greet(ctx context.Context, n *node.Node) error {
	s, err := admin.Status.Handle(ctx, n, admin.None{})
	if err != nil {
		return err
	}
	err = show(a, s, func() {
		a.showStatus(s)
		a.sayf("")
		a.nextSteps(s.Bindings)
	})
	_ = a.out.Flush() // The proxy works without it.
	return err
}

// nextSteps prints commands that can be pasted as they are.
func (a *app) nextSteps(bindings int) {
	waybill := shellWord(os.Args[0])
	if a.policyFlag != "" {
		waybill += " --policy " + shellWord(a.paths.Policy)
	}
	if a.stateFlag != "" {
		waybill += " --state " + shellWord(a.paths.State)
	}
	a.sayf("Next:")
	if bindings == 0 {
		a.sayf("  %s demo                 # see it work, with no network", waybill)
		a.sayf("  %s learn -- COMMAND     # print the bindings that a command needs", waybill)
		a.sayf("  %s reload               # once you have added them to the policy", waybill)
	}
	a.sayf("  %s run -- COMMAND       # run a command behind the proxy", waybill)
	a.sayf("  %s receipts list        # see what was allowed and denied", waybill)
}
