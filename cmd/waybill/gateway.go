package main

import (
	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/gateway"
)

func init() {
	registerService(gateway.Service)
	register(func(a *app) *cobra.Command {
		return group("gateway", "Set up the egress node of a subnet", newGatewayRules(a))
	})
}

func newGatewayRules(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "rules",
		Short: "Print the nftables rules for an egress node",
		Long: `Print nftables rules for the policy's gateway section. They bring the subnet's TCP
and DNS to Waybill and drop the rest, and keep it closed while Waybill is down.
The command only prints them.`,
		Example: "  waybill gateway rules | sudo nft -f -",
		RunE: func(*cobra.Command, []string) error {
			p, err := a.client.Config.LoadPolicy()
			if err != nil {
				return err
			}
			rules, err := gateway.Rules(p)
			if err != nil {
				return err
			}
			return show(a, struct {
				Rules string `json:"rules"`
			}{rules}, func() { _, _ = a.out.WriteString(rules) })
		},
	}
}
