package main

import (
	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/admin"
)

func init() {
	register(func(a *app) *cobra.Command {
		return newHalt(a, true, "halt", "Stop all traffic and cut open streams, until resume")
	})
	register(func(a *app) *cobra.Command { return newHalt(a, false, "resume", "Let traffic go on after a halt") })
}

func newHalt(a *app, halted bool, use, short string) *cobra.Command {
	req := admin.HaltRequest{Halted: halted}
	cmd := &cobra.Command{
		Use:   use,
		Short: short,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r, err := admin.Halt.Call(cmd.Context(), a.client, req)
			if err != nil {
				return err
			}
			a.noteIfIdle(r.Serving)
			return show(a, r, func() {
				switch {
				case r.Halted:
					a.sayf("Halted. Nothing leaves until `waybill resume`, even after a restart.")
				case r.Changed:
					a.sayf("Resumed.")
				default:
					a.sayf("Traffic was not halted.")
				}
			})
		},
	}
	cmd.Flags().StringVar(&req.Reason, "reason", "", "`TEXT` for the log")
	return cmd
}
