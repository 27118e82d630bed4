package node

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/receipts"
)

// Paths say where a node keeps its state and finds its policy. Both are absolute.
type Paths struct {
	State  string
	Policy string
	// DefaultPolicy is set when nobody named the policy file.
	DefaultPolicy bool
}

// Locate completes the paths that a user gave. An empty one takes its default.
func Locate(state, policy string) (p Paths, err error) {
	p.DefaultPolicy = policy == ""
	if p.State, err = orDefault(state, "XDG_STATE_HOME", ".local/state", "waybill"); err != nil {
		return p, problem.Hint(problem.Usage(err), "name the state folder with --state")
	}
	// Without a home there is no default policy, which only some commands need.
	if p.Policy, err = orDefault(policy, "XDG_CONFIG_HOME", ".config", "waybill/policy.yaml"); err != nil {
		p.Policy = filepath.Join(p.State, "policy.yaml")
	}
	return p, nil
}

func orDefault(given, variable, underHome, name string) (string, error) {
	if given != "" {
		return filepath.Abs(given)
	}
	if base := os.Getenv(variable); filepath.IsAbs(base) {
		return filepath.Join(base, name), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("find your home folder: %w", err)
	}
	return filepath.Abs(filepath.Join(home, underHome, name))
}

// In is the path of a file or folder in the state folder.
func (p Paths) In(name string) string { return filepath.Join(p.State, name) }

// Socket is where a running server answers commands.
func (p Paths) Socket() string { return p.In("admin.sock") }

// Log is the folder of the receipt log.
func (p Paths) Log() string { return p.In("log") }

// CACertificate is the certificate that clients trust.
func (p Paths) CACertificate() string { return p.In(pinning.CAFile) }

// Review is the embedded review store.
func (p Paths) Review() string { return p.In(reviewFile) }

// KeptPolicies is the folder of all the policies that have been in force.
func (p Paths) KeptPolicies() string { return p.In(policiesFolder) }

// KeptPolicy is the copy of a policy that came into force, by its digest.
func (p Paths) KeptPolicy(digest string) string {
	return filepath.Join(p.KeptPolicies(), filepath.Base(receipts.DigestHex(digest)+".yaml"))
}

// ServerLog is where a server that `run` started writes its own log.
func (p Paths) ServerLog() string { return p.In("server.log") }
