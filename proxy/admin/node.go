package admin

import (
	"context"
	"os"
	"time"

	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

// ServerStatus describes a running server.
type ServerStatus struct {
	Ready         bool           `json:"ready"`
	PID           int            `json:"pid"`
	Listen        string         `json:"listen"`
	OnDemand      bool           `json:"on_demand,omitzero"`
	PolicyFile    string         `json:"policy_file"`
	PolicyVersion string         `json:"policy_version,omitzero"`
	PolicyDigest  string         `json:"policy_digest"`
	PolicyEdited  bool           `json:"policy_edited,omitzero"`
	Bindings      int            `json:"bindings"`
	CACertificate string         `json:"ca_certificate"`
	CAEnds        time.Time      `json:"ca_ends"`
	Halt          *review.Act    `json:"halt,omitzero"`
	Connections   int            `json:"connections"`
	Runs          int            `json:"runs"`
	Health        []node.Finding `json:"health"`
}

// Status describes the running server.
var Status = Define("status", func(ctx context.Context, n *node.Node, _ None) (ServerStatus, error) {
	if !n.Serving() {
		return ServerStatus{}, ErrNoServer
	}
	reviews, err := n.ReviewWithoutManifests(ctx)
	if err != nil {
		return ServerStatus{}, err
	}
	ca, err := n.CA()
	if err != nil {
		return ServerStatus{}, err
	}
	p := n.Proxy.Policy()
	s := ServerStatus{
		Ready: true, PID: os.Getpid(), Listen: n.Address("listen"), OnDemand: n.OnDemand(),
		PolicyFile: n.Paths.Policy, PolicyVersion: p.Version, PolicyDigest: p.Digest, PolicyEdited: !n.PolicyFileInForce(), Bindings: len(p.Bindings),
		CACertificate: n.Paths.CACertificate(), CAEnds: ca.Status().Ends,
		Halt: reviews.HaltOrder(), Connections: n.Proxy.Stats().Connections, Runs: len(reviews.Runs()), Health: n.Health(),
	}
	for _, f := range s.Health {
		s.Ready = s.Ready && (f.Problem == "" || !f.Vital)
	}
	return s, nil
})

// A NamedPolicy is the policy file that a command was told to use, or empty.
type NamedPolicy string

// NamedPolicy is for requests that must not act under any other policy.
func (c *Client) NamedPolicy() NamedPolicy {
	if c.Config.Paths.DefaultPolicy {
		return ""
	}
	return NamedPolicy(c.Config.Paths.Policy)
}

func (named NamedPolicy) check(n *node.Node) error {
	theirs, _ := os.Stat(string(named))
	ours, _ := os.Stat(n.Paths.Policy)
	if named == "" || string(named) == n.Paths.Policy || os.SameFile(theirs, ours) {
		return nil
	}
	return problem.Hint(problem.Usagef("the running server uses the policy %s, not %s", n.Paths.Policy, named),
		"name that policy, stop the server, or use another state folder with --state")
}

// ReloadRequest asks for the policy file to be read again.
type ReloadRequest struct {
	Policy        NamedPolicy `json:"policy,omitzero"`
	AllowRollback bool        `json:"allow_rollback,omitzero"`
}

// Reload returns once the policy file is in force.
var Reload = Define("reload", func(ctx context.Context, n *node.Node, req ReloadRequest) (node.Reloaded, error) {
	if err := req.Policy.check(n); err != nil {
		return node.Reloaded{}, err
	}
	return n.Reload(node.Reason{Trigger: receipts.TriggerReload, Actor: Actor(ctx), AllowRollback: req.AllowRollback})
})

// HaltRequest sets the emergency stop, or lifts it.
type HaltRequest struct {
	Halted bool   `json:"halted"`
	Reason string `json:"reason,omitzero"`
}

// HaltResult is the state of the emergency stop.
type HaltResult struct {
	Halted bool `json:"halted"`
	// Changed is false if it was so already.
	Changed bool `json:"changed"`
	// Serving is false if no server runs on this state folder.
	Serving bool `json:"serving"`
}

// Halted reports whether the emergency stop is set.
var Halted = Define("halted", func(ctx context.Context, n *node.Node, _ None) (bool, error) {
	reviews, err := n.ReviewWithoutManifests(ctx)
	return err == nil && reviews.HaltOrder() != nil, err
})

// Halt returns once traffic has stopped, or may go on.
var Halt = Define("halt", func(ctx context.Context, n *node.Node, req HaltRequest) (HaltResult, error) {
	const maxReason = 4096
	if len(req.Reason) > maxReason {
		return HaltResult{}, problem.Usagef("a reason takes at most %d bytes", maxReason)
	}
	reviews, err := n.ReviewWithoutManifests(ctx)
	if err != nil {
		return HaltResult{}, err
	}
	result, set := HaltResult{req.Halted, req.Halted != (reviews.HaltOrder() != nil), n.Serving()}, reviews.Resume
	if req.Halted {
		set = reviews.Halt
	}
	return result, set(ctx, act(ctx, req.Reason))
})
