package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy"
	"github.com/waybill-proxy/waybill/proxy/advice"
	"github.com/waybill-proxy/waybill/proxy/problem"
)

func init() { register(newPin) }

func newPin(a *app) *cobra.Command {
	var next []pinning.Pin
	cmd := &cobra.Command{
		Use:   "pin URL",
		Short: "Connect to a server, and print a binding with its key",
		Long: `Connect to a server through the policy's DNS, trust and route, verify its
certificate, and print a binding that pins its key. No request is sent.`,
		Example: "  waybill pin https://mcp.tools.example\n  waybill pin --next renewal.csr https://mcp.tools.example",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			origin, _, err := advice.ParseURL(args[0])
			if err != nil {
				return problem.Usage(err)
			}
			p, err := a.nextPolicy()
			if err != nil {
				return err
			}
			seen, err := proxy.Probe(cmd.Context(), p, origin)
			if err != nil {
				return err
			}
			draft, err := advice.Pinned(p, origin, seen.Addrs, seen.Pin, next)
			if err != nil {
				return err
			}
			return a.showDrafts([]*advice.Draft{draft})
		},
	}
	cmd.Flags().Func("next", "also pin the key in this PEM `FILE`: a certificate, a certificate request or a public key", func(path string) error {
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		pins, err := pinning.PinsFromPEM(text)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		// The rest of a chain are its issuers, whose keys would admit every server that they sign.
		next = append(next, pins[0])
		return nil
	})
	return cmd
}
