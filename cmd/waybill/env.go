package main

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/clientenv"
	"github.com/waybill-proxy/waybill/proxy/node"
)

func init() { register(newEnv) }

func newEnv(a *app) *cobra.Command {
	var flags runFlags
	var trustDir string
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Open a run and print its variables for eval",
		Long: `Open a run and print its variables for a POSIX shell, or with --json as one object.
Nothing is confined: the variables ask programs to use the proxy. The run lasts
until it expires, or until "waybill runs end".`,
		Example: `  eval "$(waybill env --task fix-login)"`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			run, err := a.openUnleased(cmd, &flags)
			if err != nil {
				return err
			}
			if run.settings.TrustDir, err = a.lastingTrustDir(trustDir, flags.remote.server); err != nil {
				return err
			}
			if err := clientenv.WriteTrust(run.settings.TrustDir, []byte(run.Trust)); err != nil {
				return err
			}
			variables := run.settings.Variables()
			return show(a, variables, func() {
				for _, name := range slices.Sorted(maps.Keys(variables)) {
					fmt.Fprintf(a.out, "export %s=%s\n", name, shellWord(variables[name]))
				}
			})
		},
	}
	flags.addIdentity(cmd)
	flags.remote.add(cmd)
	cmd.Flags().StringVar(&trustDir, "trust-dir", "", "write the CA bundles to `DIR`, for a program that runs as another user")
	return cmd
}

func (a *app) openUnleased(cmd *cobra.Command, flags *runFlags) (run *openRun, err error) {
	if flags.remote.server != "" {
		return a.openRemote(cmd.Context(), flags, false)
	}
	req := flags.asRequest(0)
	err = a.client.Config.AwaitTurn(cmd.Context(), func() error {
		run, err = a.openLocal(cmd.Context(), a.client, node.LocalRunRequest{RunRequest: req})
		return err
	})
	return run, err
}

// lastingTrustDir is where the files that the variables name outlast this process.
func (a *app) lastingTrustDir(chosen, server string) (string, error) {
	switch {
	case chosen != "":
		return filepath.Abs(chosen)
	case server == "":
		return a.paths.In("trust"), nil
	}
	cache, err := os.UserCacheDir()
	name := sha256.Sum256([]byte(server))
	return filepath.Join(cache, "waybill", fmt.Sprintf("trust-%x", name[:8])), err
}
