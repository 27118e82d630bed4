package node

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/chain/manifest"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

// A Preparer gets a service ready for the next policy, or refuses it. It
// changes nothing: apply, which may be nil, is called if every one agreed,
// once the policy is in force.
type Preparer func(next *policy.Policy) (apply func(), err error)

// OnReload has prepare take part in each reload.
func (n *Node) OnReload(prepare Preparer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.preparers = append(n.preparers, prepare)
}

// Fixed makes a reload refuse a change to a key that is read only at start-up.
func (n *Node) Fixed(key string, value func(*policy.Policy) string) {
	n.OnReload(func(next *policy.Policy) (func(), error) {
		if value(next) == value(n.Proxy.Policy()) {
			return nil, nil
		}
		return nil, problem.Hint(problem.Usagef("`%s` has changed, and is read only at start-up", key), "restart the server, or change it back")
	})
}

// Reason says why a policy is being put in force.
type Reason struct {
	Trigger receipts.Trigger
	Actor   string
	// AllowRollback lets a binding change without a higher binding_version.
	AllowRollback bool
}

// Reloaded describes a policy that has come into force.
type Reloaded struct {
	PolicyVersion string                 `json:"policy_version,omitzero"`
	PolicyDigest  string                 `json:"policy_digest"`
	Change        *receipts.PolicyChange `json:"policy_change"`
	Warnings      []string               `json:"warnings,omitempty"`
	// ManifestsVoided counts those that covered calls until now.
	ManifestsVoided int `json:"manifests_voided"`
	// Serving is false if no server runs, so that the policy awaits the next.
	Serving bool `json:"serving"`
}

// Reload reads the policy file again, and returns once all of it is in force.
// After an error, none of it is.
func (n *Node) Reload(why Reason) (Reloaded, error) {
	if !n.Serving() {
		return n.adopt(why)
	}
	n.reloading.Lock()
	defer n.reloading.Unlock()
	result, err := n.reload(why)
	if err == nil {
		n.lastRefusal.Store(nil)
		return result, nil
	}
	refusal := problem.From(fmt.Errorf("%w\nThe policy in force is unchanged", err))
	// The watcher's retries say nothing new.
	if last := n.lastRefusal.Swap(refusal); why.Trigger != receipts.TriggerWatch || last == nil || last.Message != refusal.Message {
		n.Logger.Error().Msg(strings.TrimSpace(refusal.Message + "\n" + refusal.Hint))
	}
	return result, refusal
}

// adopt is a reload with no server to tell.
func (n *Node) adopt(why Reason) (Reloaded, error) {
	p, err := n.load()
	if err != nil {
		return Reloaded{}, err
	}
	change, err := n.compare(p, why)
	if err != nil {
		return Reloaded{}, err
	}
	return Reloaded{PolicyVersion: p.Version, PolicyDigest: p.Digest, Change: change.record, Warnings: n.warnings(p)}, n.commit(change)
}

func (n *Node) reload(why Reason) (Reloaded, error) {
	if n.running.Err() != nil {
		return Reloaded{}, errors.New("the server is stopping")
	}
	next, err := n.Paths.vetted(loadPolicy(n.Paths.Policy))
	if err != nil {
		return Reloaded{}, err
	}
	change, err := n.compare(next, why)
	if err != nil {
		return Reloaded{}, err
	}
	n.mu.Lock()
	preparers := slices.Clone(n.preparers)
	n.mu.Unlock()
	var appliers []func()
	for _, prepare := range preparers {
		apply, err := prepare(next)
		if err != nil {
			return Reloaded{}, err
		}
		if apply != nil {
			appliers = append(appliers, apply)
		}
	}
	// The proxy can refuse only its resolver, and must not once the change is on record.
	if _, err := next.NewResolver(n.Now); err != nil {
		return Reloaded{}, err
	}
	committed := false
	caErr := n.ca.ReloadIf(func(ca pinning.CAStatus) error {
		change.withCA(ca)
		err := n.commit(change)
		committed = err == nil
		return err
	})
	if !committed {
		return Reloaded{}, caErr
	}
	voided := manifest.Voided(n.review.AllManifests(), n.Proxy.Policy(), next)
	if err := n.Proxy.Reload(next); err != nil {
		n.Fail(err)
		return Reloaded{}, err
	}
	for _, apply := range appliers {
		apply()
	}
	warnings := n.announce(next)
	if caErr != nil {
		warning := fmt.Sprintf("the CA goes on as it was, until another reload: %v", caErr)
		n.Logger.Warn().Msg(warning)
		warnings = append(warnings, warning)
	}
	return Reloaded{next.Version, next.Digest, change.record, warnings, voided, true}, nil
}

// announce tells the review store and the operator of the policy in force, and returns its warnings.
func (n *Node) announce(p *policy.Policy) []string {
	n.review.SetPendingLimit(p.Limits.PendingReviews)
	n.review.Publish(review.Profile{PolicyVersion: p.Version, PolicyDigest: p.Digest, RulesDigest: p.RulesDigest()})
	n.closeCoveredReviews(p)
	n.Logger.Info().Str("digest", p.Digest).Int("bindings", len(p.Bindings)).Msg("policy in force")
	warnings := append(n.ca.Warnings(), n.warnings(p)...)
	for _, stray := range manifest.StrayRules(n.review.AllManifests(), p) {
		warnings = append(warnings, stray.Error())
	}
	for _, warning := range warnings {
		n.Logger.Warn().Msg(warning)
	}
	return warnings
}

// warnings are what a person should know of p as it comes into force.
func (n *Node) warnings(p *policy.Policy) (warnings []string) {
	for _, warning := range p.Warnings(n.Now()) {
		warnings = append(warnings, warning.Error())
	}
	return warnings
}
