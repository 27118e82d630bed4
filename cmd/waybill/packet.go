package main

import (
	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/packet"
	"github.com/waybill-proxy/waybill/proxy/problem"
)

func init() { registerUnder("review", newReviewPacket) }

func newReviewPacket(a *app) *cobra.Command {
	var req admin.PacketRequest
	cmd := &cobra.Command{
		Use:   "packet RUN",
		Short: "Print all that a reviewer needs to know of a run",
		Long: `Print a run's contracts, arguments, authority, routes, denials and effects.
The JSON form holds the signed records, and "waybill receipts verify" checks it.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if req.Run = args[0]; a.json {
				if cmd.Flag("format").Changed && req.Format != packet.JSON {
					return problem.Usagef("--json and --format %s disagree", req.Format)
				}
				req.Format = packet.JSON
			} else if req.Format == "md" {
				req.Format = packet.Markdown
			}
			return admin.ReviewPacket.Each(cmd.Context(), a.client, req, func(p admin.Piece) error {
				_, err := a.out.Write(p.Data)
				return err
			})
		},
	}
	cmd.Flags().StringVar((*string)(&req.Format), "format", string(packet.Markdown), "the `FORMAT`: markdown, html or json")
	return cmd
}
