package main

import (
	"cmp"
	_ "embed"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/confine"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/problem"
)

func init() {
	confine.Reenter()
	register(newAppArmor)
}

// confineFlags say how a run's command is confined.
type confineFlags struct {
	unconfined                   bool
	publish, hostPorts, writable []string
}

func (f *confineFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.unconfined, "unconfined", false, "only ask the command to use the proxy; it can then ignore it, and read Waybill's keys")
	flags.StringSliceVar(&f.publish, "publish", nil, "let the host's loopback reach the command's `PORT`, or HOST_PORT:PORT")
	flags.StringSliceVar(&f.hostPorts, "host-port", nil, "let the command's loopback reach the host's `PORT`, or PORT:HOST_PORT, with no receipts")
	flags.StringArrayVar(&f.writable, "writable", nil, "leave `PATH` writable: a start-up file, the folder of the policy or a secret or, for root, any folder")
}

// confined starts a command whose only way out is the proxy.
type confined struct {
	app  *app
	spec confine.Spec
	// remote is set if the run is opened with --server.
	remote bool
	// secrets are the launcher's own, beside the policy's.
	secrets []string
}

func (*confined) confined() bool { return true }

func (f confineFlags) launcher(a *app, remote remoteFlags) (launcher, error) {
	if f.unconfined {
		if len(f.publish)+len(f.hostPorts)+len(f.writable) > 0 {
			return nil, problem.Usagef("--publish, --host-port and --writable have no meaning with --unconfined")
		}
		return unconfined{}, nil
	}
	c := &confined{app: a, remote: remote.server != ""}
	// The user's usual installation and the system's are closed too, when this run uses another.
	installations := []node.Paths{a.paths, {State: "/var/lib/waybill", Policy: "/etc/waybill/policy.yaml"}}
	if usual, err := node.Locate("", ""); err == nil {
		installations = append(installations, usual)
	}
	for _, paths := range installations {
		c.spec.Private, c.spec.Policies = append(c.spec.Private, paths.State), append(c.spec.Policies, paths.Policy)
	}
	var errs [4]error
	c.spec.Publish, errs[0] = parseEach(f.publish, confine.ParseForward)
	c.spec.HostPorts, errs[1] = parseEach(f.hostPorts, confine.ParseForward)
	c.spec.Writable, errs[2] = parseEach(f.writable, existingPath)
	if remote.credentialFile != "" {
		c.secrets, errs[3] = parseEach([]string{remote.credentialFile}, existingPath)
	}
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, problem.Usage(err)
	}
	// A pipe has been read by now, and its name means something else inside.
	c.secrets = slices.DeleteFunc(c.secrets, func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && !info.Mode().IsRegular()
	})
	return c, nil
}

func parseEach[T any](texts []string, parse func(string) (T, error)) (values []T, _ error) {
	for _, text := range texts {
		value, err := parse(text)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

func existingPath(path string) (string, error) {
	if _, err := os.Stat(path); err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// complete returns the spec of args in run, whose settings are as the command sees them.
func (c *confined) complete(args []string, run *openRun) confine.Spec {
	spec := c.spec
	spec.Args, spec.Env = args, run.settings.Environ()
	if run.PolicyFile != "" {
		spec.Policies = append(spec.Policies, run.PolicyFile)
	}
	return spec
}

// checkForwards refuses a way from the command to one of Waybill's own ports.
func checkForwards(forwards []confine.Forward, forwardable func(uint16) bool) error {
	for _, forward := range forwards {
		if !forwardable(forward.To) {
			return problem.Usagef("port %d is one of Waybill's own, and is never forwarded", forward.To)
		}
	}
	return nil
}

// refuseInside keeps a confined command from being told that Waybill has no state.
func refuseInside(cmd *cobra.Command) error {
	if !confine.Inside() || cmd.Name() == "version" {
		return nil
	}
	return problem.Hint(errors.New("this command is not available inside a confined run"), "ask a person to run it outside")
}

//go:embed packaging/apparmor
var appArmorProfile string

func newAppArmor(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "apparmor",
		Short:   "Print the AppArmor profile that lets this binary confine a command",
		Example: "  waybill apparmor | sudo tee /etc/apparmor.d/waybill\n  sudo apparmor_parser -r /etc/apparmor.d/waybill",
		RunE: func(*cobra.Command, []string) error {
			binary, err := os.Executable()
			if err != nil {
				return err
			}
			if strings.ContainsAny(binary, "\"\\*?[]{}^@\n") {
				return problem.Hint(errors.New("AppArmor would read this binary's path as a pattern"), "install it in /usr/local/bin")
			}
			_, err = a.out.WriteString(strings.Replace(appArmorProfile, "/usr/bin/waybill", binary, 1))
			return err
		},
	}
}
