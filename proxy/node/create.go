package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/receipts"
)

// LoadPolicy reads the policy file. If nobody named one, it writes the starter
// policy on first use.
func (c Config) LoadPolicy() (*policy.Policy, error) {
	if c.Paths.DefaultPolicy {
		if _, err := writeStarter(c.Paths.Policy, nil); err != nil {
			return nil, err
		}
	}
	return loadPolicy(c.Paths.Policy)
}

func loadPolicy(path string) (*policy.Policy, error) {
	p, err := policy.Load(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = problem.Hint(err, "check the path, or create the file with `waybill init`")
	}
	if err != nil {
		return nil, problem.Usage(err)
	}
	return p, nil
}

// writeStarter writes a policy at path, unless something is there.
func writeStarter(path string, presets []string) (written bool, err error) {
	text, err := policy.Starter(presets)
	if err != nil {
		return false, problem.Usage(err)
	}
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return false, err
	}
	return true, renameio.WriteFile(path, text, 0o644)
}

// Created says what Init had to make.
type Created struct {
	Policy    string `json:"policy"`
	NewPolicy bool   `json:"policy_created"`
	Bindings  int    `json:"bindings"`
	State     string `json:"state"`
	NewState  bool   `json:"state_created"`
}

// Init creates the policy file and the state folder. It keeps what exists.
func Init(ctx context.Context, c Config, presets []string) (created Created, err error) {
	if created.NewPolicy, err = writeStarter(c.Paths.Policy, presets); err != nil {
		return created, err
	}
	if !created.NewPolicy && len(presets) > 0 {
		return created, problem.Hint(fmt.Errorf("%s exists, and init never changes a policy", c.Paths.Policy),
			"write the presets to a new file with --policy, and copy the bindings that you want")
	}
	p, err := loadPolicy(c.Paths.Policy)
	if err != nil {
		return created, err
	}
	created.Policy, created.State, created.Bindings = c.Paths.Policy, c.Paths.State, len(p.Bindings)
	err = c.AwaitTurn(ctx, func() error {
		if last, err := readApplied(c.Paths); err != nil || last.Format != 0 {
			return err
		}
		n, err := open(c, forInit)
		if err != nil {
			return err
		}
		created.NewState = true
		_, err = n.CA()
		return errors.Join(err, n.Close())
	})
	return created, err
}

// create makes what a new state folder lacks. The state file comes last, so
// the next attempt finishes one that was cut short.
func (n *Node) create(p *policy.Policy, options receipts.Options, deliberate bool) error {
	if address := exposed(p); address != "" && !deliberate {
		return problem.Hint(fmt.Errorf("%s holds no keys and no log, and the policy listens beyond loopback, on %s", n.Paths.State, address),
			"if this node has run before, its volume is missing; if it is new, run `waybill init`")
	}
	if err := pinning.CreateCA(n.Paths.State); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	log, err := receipts.Open(n.Paths.Log(), options)
	if errors.Is(err, receipts.ErrNoLog) {
		err = receipts.Create(n.Paths.Log(), options)
	} else if err == nil {
		err = log.Close()
	}
	if err != nil {
		return err
	}
	n.applied = applied{Format: stateFormat, File: n.Paths.Policy, SharedStore: p.Review.Store != ""}
	if !deliberate {
		n.Logger.Info().Msgf("created a new CA, signing key and log in %s", n.Paths.State)
	}
	return n.applied.write(n.Paths, func() error { return nil })
}

// exposed returns a proxy port of p that other hosts could reach, or "".
func exposed(p *policy.Policy) string {
	addresses := []string{p.Listen}
	if p.ListenTLS != nil {
		addresses = append(addresses, p.ListenTLS.Address)
	}
	if p.Gateway.Listen != "" {
		addresses = append(addresses, p.Gateway.Listen)
	}
	if i := slices.IndexFunc(addresses, policy.BeyondLoopback); i >= 0 {
		return addresses[i]
	}
	return ""
}
