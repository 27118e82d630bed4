package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

func init() { register(newInit) }

func newInit(a *app) *cobra.Command {
	var presets []string
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Create the keys, the log and a commented policy",
		Long:  "Create the keys, the log and a commented policy. Whatever exists already is kept.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			created, err := node.Init(cmd.Context(), a.client.Config, presets)
			if err != nil {
				return err
			}
			return show(a, created, func() {
				verb := map[bool]string{true: "Created", false: "Kept"}
				a.sayf("%s the policy %s", verb[created.NewPolicy], created.Policy)
				a.sayf("%s the keys and the log in %s\n", verb[created.NewState], created.State)
				a.nextSteps(created.Bindings)
			})
		},
	}
	cmd.Flags().StringSliceVar(&presets, "preset", nil, "add the bindings for `NAME,…`: "+strings.Join(policy.Presets(), ", "))
	return cmd
}
