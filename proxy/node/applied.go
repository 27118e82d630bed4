package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"

	"github.com/go-json-experiment/json"
	"github.com/google/renameio/v2"

	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/receipts/durable"
)

const (
	stateFile   = "state.json"
	stateFormat = 1
)

// applied is the state file: what is remembered of the policy last in force.
// Its Format is 0 until the state folder has been created.
type applied struct {
	Format int `json:"format"`
	// File is the policy that commands read when they are not told of one.
	File   string `json:"policy_file"`
	Digest string `json:"policy_digest,omitzero"`
	// SharedStore says that the embedded review store is not the one in use.
	SharedStore bool           `json:"shared_store,omitzero"`
	Summary     policy.Summary `json:"summary"`
	// SuppliedCA holds the pins of the supplied CA that was last recorded: its own, then those of ca.pem.
	SuppliedCA []string `json:"supplied_ca,omitempty"`
}

func readApplied(p Paths) (a applied, err error) {
	text, err := os.ReadFile(p.In(stateFile))
	if errors.Is(err, fs.ErrNotExist) {
		return a, nil
	} else if err != nil {
		return a, err
	}
	switch err = json.Unmarshal(text, &a); {
	case a.Format > stateFormat:
		return a, problem.Hint(fmt.Errorf("%s has format %d, and this Waybill reads only %d", p.In(stateFile), a.Format, stateFormat), "upgrade Waybill")
	case err != nil || a.Format == 0:
		return a, problem.Hint(errors.Join(fmt.Errorf("%s is damaged", p.In(stateFile)), err),
			"restore it from a backup, or remove it and run `waybill init`, which keeps the keys and the log but forgets past binding versions")
	}
	return a, nil
}

// write replaces the state file, if before succeeds once only a rename is left.
func (a applied) write(p Paths, before func() error) error {
	file, err := renameio.NewPendingFile(p.In(stateFile), renameio.WithPermissions(0o600), renameio.WithTempDir(p.State))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }() // It does nothing after the rename.
	if err := errors.Join(json.MarshalWrite(file, a, json.Deterministic(true)), file.Sync()); err != nil {
		return err
	}
	if err := before(); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return durable.SyncFolder(p.State)
}

// Summary is what the state folder remembers of the policies that have been in force.
func (p Paths) Summary() (policy.Summary, error) {
	a, err := readApplied(p)
	return a.Summary, err
}

// LastSource is the text of the policy that was last in force, or nil.
func (p Paths) LastSource() []byte {
	last, _ := readApplied(p) // With no digest, there is no copy.
	text, _ := os.ReadFile(p.KeptPolicy(last.Digest))
	return text
}

// LastInForce points p at the policy file that was last in force in the state
// folder, unless somebody named one.
func (p Paths) LastInForce() (Paths, error) {
	last, err := readApplied(p)
	if err != nil {
		return p, err
	}
	// Falling back from a fleet's policy would halt or approve in the wrong store.
	if _, err := os.Stat(last.File); p.DefaultPolicy && (err == nil || last.SharedStore) {
		p.Policy, p.DefaultPolicy = last.File, false
	}
	return p, nil
}

// A change is a policy that has passed the binding_version rule.
type change struct {
	policy  *policy.Policy
	record  *receipts.PolicyChange
	next    applied
	differs bool
	// ca is set if the CA changes with it.
	ca *receipts.CAChange
}

func (n *Node) compare(p *policy.Policy, why Reason) (change, error) {
	c := policy.Compare(n.applied.Summary, p)
	var faults []error
	var rolledBack []string
	for _, r := range c.Rollbacks {
		faults, rolledBack = append(faults, r.Err), append(rolledBack, r.Binding)
	}
	if len(faults) > 0 && !why.AllowRollback {
		return change{}, problem.Hint(problem.Usage(errors.Join(faults...)), "to go back on purpose, use `waybill reload --allow-rollback`, which is recorded")
	}
	record := &receipts.PolicyChange{Trigger: why.Trigger, Actor: why.Actor, PreviousDigest: n.applied.Digest, Settings: c.Sections}
	shorten := func(names []string) []string {
		const maxNames = 100
		record.Unlisted += max(0, len(names)-maxNames)
		return names[:min(len(names), maxNames)]
	}
	record.Added, record.Removed, record.Changed, record.Rollback = shorten(c.Added), shorten(c.Removed), shorten(c.Changed), shorten(rolledBack)
	next := applied{stateFormat, n.Paths.Policy, p.Digest, p.Review.Store != "", c.Next, n.applied.SuppliedCA}
	return change{policy: p, record: record, next: next, differs: !reflect.DeepEqual(next, n.applied)}, nil
}

// commit keeps the policy and records the change, before anything is sent under it.
func (n *Node) commit(c change) error {
	kept := n.Paths.KeptPolicy(c.policy.Digest)
	err := durable.MakeFolder(n.Paths.KeptPolicies())
	if err == nil {
		err = renameio.WriteFile(kept, c.policy.Source, 0o600, renameio.WithTempDir(n.Paths.State))
	}
	if err == nil {
		err = durable.SyncFolder(n.Paths.KeptPolicies())
	}
	if err == nil {
		err = c.next.write(n.Paths, func() error {
			if c.ca != nil {
				if err := n.recordCA(*c.ca); err != nil {
					return err
				}
			}
			return n.Log.Append(&receipts.Record{Kind: receipts.KindPolicyChange, PolicyVersion: c.policy.Version, PolicyDigest: c.policy.Digest, PolicyChange: c.record})
		})
	}
	if err != nil {
		return fmt.Errorf("record the policy: %w", err)
	}
	n.applied = c.next
	return nil
}
