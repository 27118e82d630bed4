package main

import (
	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/admin"
)

func init() {
	register(func(a *app) *cobra.Command { return group("ca", "Manage the CA that intercepts TLS", newCARotate(a)) })
}

func newCARotate(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "rotate [stage|switch|retire]",
		Short: "Replace the CA in three steps, with no moment in which clients distrust it",
		Long: `Replace the CA in three steps. A running server follows each at once.

  stage    make the next CA and add it to ca.pem (the default)
  switch   sign with it, once every client has the new ca.pem
  retire   remove the previous CA and destroy its key`,
		Args:      cobra.MatchAll(cobra.MaximumNArgs(1), cobra.OnlyValidArgs),
		ValidArgs: []string{string(pinning.Stage), string(pinning.Switch), string(pinning.Retire)},
		RunE: func(cmd *cobra.Command, args []string) error {
			step := pinning.Stage
			if len(args) > 0 {
				step = pinning.RotationStep(args[0])
			}
			r, err := admin.RotateCA.Call(cmd.Context(), a.client, admin.RotateCARequest{Step: step})
			if err != nil {
				return err
			}
			return show(a, r, func() {
				switch step {
				case pinning.Stage:
					a.sayf("%s now also holds the next CA, %s.", a.paths.CACertificate(), r.Next)
					a.sayf("Once clients have that file and older runs have ended, run `waybill ca rotate switch`.")
				case pinning.Switch:
					a.sayf("%s now signs. Finish with `waybill ca rotate retire`.", r.Signing)
				case pinning.Retire:
					a.sayf("The previous CA is gone. Give clients %s again, so that they stop trusting it.", a.paths.CACertificate())
				}
			})
		},
	}
}
