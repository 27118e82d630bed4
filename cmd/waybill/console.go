package main

import (
	"context"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/console"
	"github.com/waybill-proxy/waybill/proxy/node"
)

func init() {
	register(newConsole)
	registerService(console.Service)
}

func newConsole(a *app) *cobra.Command {
	var req console.LinkRequest
	var signOut bool
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Print a one-time link to the web console",
		Long: `Print a link that signs one browser in to the running server's console, under
your name. Unless the policy gives the console a port, this opens one on loopback.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if signOut {
				ended, err := console.SignOutAll.Call(cmd.Context(), a.client.RunningOnly(), admin.None{})
				if err != nil {
					return err
				}
				return show(a, struct {
					Ended int `json:"sessions_ended"`
				}{ended}, func() { a.sayf("Ended %s, and voided every link.", counted(ended, "session")) })
			}
			link, err := console.NewLink.Call(cmd.Context(), a.client.RunningOnly(), req)
			if err != nil {
				return err
			}
			return a.showLink(link)
		},
	}
	cmd.Flags().StringVar(&req.For, "for", "", "make the link for the reviewer with this `NAME`; decisions carry it and yours")
	cmd.Flags().BoolVar(&signOut, "sign-out-all", false, "end every session and void every link instead")
	cmd.MarkFlagsMutuallyExclusive("for", "sign-out-all")
	return cmd
}

func (a *app) showLink(link console.Link) error {
	return show(a, link, func() {
		a.sayf("%s", link.URL)
		a.notef("This signs in one browser as %s, until %s.", link.Reviewer, stamp(link.ExpiresAt))
	})
}

// keepConsoleOpen serves the console and the commands on the demo's node, until a signal.
func (a *app) keepConsoleOpen(ctx context.Context, n *node.Node) error {
	// The scenes also end on SIGPIPE, which any browser that leaves in mid-answer would now raise.
	ctx, release := signal.NotifyContext(context.WithoutCancel(ctx), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer release()
	stop, err := admin.Serve(n)
	if err != nil {
		return err
	}
	defer stop()
	link, err := console.NewLink.Handle(ctx, n, console.LinkRequest{})
	if err == nil {
		err = a.showLink(link)
	}
	if err != nil {
		return err
	}
	a.notef("For another link: waybill --state %s console\nPress Ctrl-C to stop.", shellWord(n.Paths.State))
	<-ctx.Done()
	return nil
}
