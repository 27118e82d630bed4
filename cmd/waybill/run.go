package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/clientenv"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/problem"
)

func init() { register(newRun) }

// runFlags say who a run is for, and where it is opened.
type runFlags struct {
	request  node.RunRequest
	lifetime time.Duration
	remote   remoteFlags
	confine  confineFlags
	// learn lets the run reach public addresses that no binding covers.
	learn bool
}

// addIdentity adds the flags of every command that opens a run.
func (f *runFlags) addIdentity(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.request.RunID, "run-id", "", "the run's `ID` in receipts (default: a new one)")
	flags.StringVar(&f.request.TaskID, "task", "", "the `TASK` in receipts")
	flags.StringVar(&f.request.Principal, "principal", "", "the `NAME` of who is calling, from the policy's clients")
	flags.StringVar(&f.request.Tenant, "tenant", "", "the `NAME` of that principal's tenant")
	lifetimeFlag(cmd, &f.lifetime, "the longest `TIME` that the run's token lasts (default 24h; 30d for a command on this host)")
}

// add adds the flags of a command that runs another. Flags after its name are that command's own.
func (f *runFlags) add(cmd *cobra.Command) {
	f.addIdentity(cmd)
	f.confine.add(cmd)
	cmd.Flags().SetInterspersed(false)
}

// asRequest completes the request. A lifetime of zero leaves the choice to the node.
func (f *runFlags) asRequest(defaultLifetime time.Duration) node.RunRequest {
	req := f.request
	req.LifetimeSeconds = int64(cmp.Or(f.lifetime, defaultLifetime) / time.Second)
	return req
}

func newRun(a *app) *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG…]",
		Short: "Run a command behind the proxy",
		Long: `Run a command confined, so that the proxy is its only way out. It uses the running
server, or starts one that lasts as long as any run. The run's token ends with the
command. Waybill's own words, among them a summary of what was allowed and denied,
go to standard error, and it exits as the command did.`,
		Example: "  waybill run --task fix-login -- claude\n  waybill run -- curl https://docs.example/",
		Args:    needsCommand,
		RunE: func(cmd *cobra.Command, args []string) error {
			_, err := a.runCommand(cmd.Context(), &flags, args)
			return err
		},
	}
	flags.add(cmd)
	flags.remote.add(cmd)
	return cmd
}

func needsCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("name a command to run, as in: " + cmd.CommandPath() + " -- curl https://docs.example/")
	}
	return nil
}

// An openRun is a run that this process has opened, here or on another host.
type openRun struct {
	// LocalRun has only OpenedRun set for a run on another host.
	node.LocalRun
	settings clientenv.Settings
	// end voids the token and sums the run up.
	end func(context.Context) (node.Summary, error)
}

// runCommand runs args in a run of their own, and prints its summary. If the
// command ran and did not succeed, the error is its exitStatus.
func (a *app) runCommand(ctx context.Context, flags *runFlags, args []string) (runID string, err error) {
	launcher, err := flags.confine.launcher(a, flags.remote)
	if err != nil {
		return "", err
	}
	flags.request.Confined = launcher.confined()
	var run *openRun
	if flags.remote.server != "" {
		run, err = a.openRemote(ctx, flags, true)
	} else {
		run, err = a.openLeased(ctx, flags)
	}
	if err != nil {
		return "", err
	}
	status, err := launchIn(run, launcher, args)
	if summary, endErr := run.end(ctx); endErr != nil {
		a.notef("waybill: the run %s could not be summed up: %s", run.RunID, block(endErr.Error()))
	} else if err == nil {
		a.showSummary(summary, flags)
		// What confinement stops leaves no receipt, so nothing else would explain it.
		// A status past 128 is a signal, such as Ctrl-C.
		if status != 0 && status <= 128 && launcher.confined() && len(summary.Groups) == 0 && !a.json {
			a.notef("  no request reached Waybill. If the command needed the network, it must use HTTPS_PROXY, or --host-port for this machine's localhost")
		}
	}
	if err != nil {
		shown := problem.From(err)
		shown.Status = max(shown.Status, problem.Status(status))
		return run.RunID, shown
	}
	if status != 0 {
		return run.RunID, status
	}
	return run.RunID, nil
}

// launchIn gives the command its trust files in a folder that lasts as long as it does.
func launchIn(run *openRun, l launcher, args []string) (exitStatus, error) {
	dir, err := os.MkdirTemp("", "waybill-run-")
	if err != nil {
		return 1, err
	}
	defer os.RemoveAll(dir)
	run.settings.TrustDir = dir
	if err := errors.Join(os.Chmod(dir, 0o755), clientenv.WriteTrust(dir, []byte(run.Trust))); err != nil {
		return 1, err
	}
	return l.launch(args, run)
}
