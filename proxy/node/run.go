package node

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/proxy/visible"
)

const (
	maxLabelBytes = 256
	// MaxRunLifetime is the longest that a token can last.
	MaxRunLifetime = 30 * 24 * time.Hour
	// maxRemoteLifetime bounds a run whose process the node cannot watch over.
	maxRemoteLifetime = 24 * time.Hour
)

// A RunRequest asks for a run. Each field has a default.
type RunRequest struct {
	RunID           string `json:"run_id,omitzero"`
	TaskID          string `json:"task_id,omitzero"`
	Principal       string `json:"principal,omitzero"`
	Tenant          string `json:"tenant,omitzero"`
	LifetimeSeconds int64  `json:"lifetime_seconds,omitzero"`
	Confined        bool   `json:"confined,omitzero"`
}

// A LocalRunRequest is a RunRequest from someone who can reach the state folder.
type LocalRunRequest struct {
	RunRequest
	// Learn lets the run reach public addresses that no binding covers.
	Learn bool `json:"learn,omitzero"`
	// Lease, if set, names the Lease with which the run ends.
	Lease string `json:"lease,omitzero"`
}

// An OpenedRun is all that a run's programs need in order to use the proxy.
type OpenedRun struct {
	RunID     string `json:"run_id"`
	Principal string `json:"principal"`
	Tenant    string `json:"tenant,omitzero"`
	Token     string `json:"token"`
	// OpenedAt is by the clock of this node's log.
	OpenedAt  time.Time `json:"opened_at"`
	ExpiresAt time.Time `json:"expires_at"`
	// Trust is PEM: the node's CA, and the policy's own roots for tunnelled hosts.
	Trust string `json:"trust"`
	// Direct are the loopback names that no binding covers, for NO_PROXY.
	Direct []string `json:"direct"`
}

// A LocalRun is an OpenedRun with what only the node's own host may learn.
type LocalRun struct {
	OpenedRun
	// Stopping is set, and nothing else, if the server is on its way out.
	Stopping bool `json:"stopping,omitzero"`
	// Proxy is the proxy's host and port.
	Proxy      string `json:"proxy"`
	PolicyFile string `json:"policy_file"`
	// Notes are for the person who opens the run.
	Notes []string `json:"notes"`
}

// OpenLocalRun opens a run for any principal that the policy knows.
func (n *Node) OpenLocalRun(ctx context.Context, req LocalRunRequest) (LocalRun, error) {
	p, err := n.Policy()
	if err != nil {
		return LocalRun{}, err
	}
	run := LocalRun{Proxy: dialable(p.Listen), PolicyFile: n.Paths.Policy}
	if n.Serving() {
		n.leases.Lock()
		defer n.leases.Unlock()
		if n.running.Err() != nil {
			return LocalRun{Stopping: true}, nil
		}
		run.Proxy = dialable(n.Address("listen"))
		if !n.PolicyFileInForce() {
			run.Notes = append(run.Notes, fmt.Sprintf("%s has changed since it was put in force; `waybill reload` applies it", n.Paths.Policy))
		}
		if n.onDemand && req.Lease == "" {
			run.Notes = append(run.Notes, "this server stops with the last `waybill run`; `waybill serve` starts one that stays")
		}
	} else {
		run.Notes = append(run.Notes, "no server is running; start one with `waybill serve`")
	}

	caller := policy.Caller{Principal: cmp.Or(req.Principal, DefaultPrincipal(p)), Tenant: req.Tenant}
	if req.Learn {
		caller.LearnUntil = n.Now().Add(MaxRunLifetime)
	}
	if run.OpenedRun, err = n.openRun(ctx, p, caller, req.RunRequest, MaxRunLifetime); err != nil || req.Lease == "" {
		return run, err
	}
	return run, n.claimLease(req.Lease, review.TokenHash(run.Token))
}

// DefaultPrincipal is who a request from loopback would be without a run.
func DefaultPrincipal(p *policy.Policy) string {
	if caller, ok := p.Identify(netip.AddrFrom4([4]byte{127, 0, 0, 1}), nil); ok {
		return caller.Principal
	}
	return policy.LocalPrincipal
}

func (n *Node) openRun(ctx context.Context, p *policy.Policy, caller policy.Caller, req RunRequest, maxLifetime time.Duration) (OpenedRun, error) {
	if err := req.check(maxLifetime); err != nil {
		return OpenedRun{}, err
	}
	known, ok := p.ForRun(caller)
	if !ok {
		return OpenedRun{}, problem.Hint(fmt.Errorf("the policy has no client with principal %q and tenant %q", caller.Principal, caller.Tenant),
			"add it under `clients` and reload, or choose another with --principal and --tenant")
	}
	// Roles and a client's leave to learn are read from the policy at each request.
	caller.Tenant, caller.RunID, caller.TaskID, caller.Confined = known.Tenant, req.RunID, req.TaskID, &req.Confined
	ca, err := n.CA()
	if err != nil {
		return OpenedRun{}, err
	}
	reviews, err := n.ReviewWithoutManifests(ctx)
	if err != nil {
		return OpenedRun{}, err
	}
	for _, other := range reviews.Runs() {
		if other.RunID == req.RunID && (other.Principal != caller.Principal || other.Tenant != caller.Tenant) {
			return OpenedRun{}, fmt.Errorf("the run id %q is in use by another principal or tenant", req.RunID)
		}
	}
	token, run, err := reviews.OpenRun(ctx, caller, time.Duration(req.LifetimeSeconds)*time.Second)
	if err != nil {
		return OpenedRun{}, err
	}
	trust := string(ca.PEM())
	for _, roots := range p.Trust {
		for _, root := range roots.Parsed {
			trust += string(pinning.CertificatePEM(root.Raw))
		}
	}
	return OpenedRun{run.RunID, run.Principal, run.Tenant, token, n.Now().UTC(), run.ExpiresAt, trust, directHosts(p)}, nil
}

func (r RunRequest) check(maxLifetime time.Duration) error {
	for _, label := range []string{r.RunID, r.TaskID, r.Principal, r.Tenant} {
		if len(label) > maxLabelBytes {
			return problem.Usagef("a run id, task, principal or tenant takes at most %d bytes, and one has %d", maxLabelBytes, len(label))
		}
		if !utf8.ValidString(label) || visible.Line(label) != label {
			return problem.Usagef("%+q holds a control or invisible character", label)
		}
	}
	if r.LifetimeSeconds < 0 || r.LifetimeSeconds > int64(maxLifetime.Seconds()) {
		return problem.Usagef("this run can last from 1 second to %.0f hours", maxLifetime.Hours())
	}
	return nil
}

// directHosts lets a run reach its own host's servers, unless the policy means to gate them.
func directHosts(p *policy.Policy) []string {
	return slices.DeleteFunc([]string{"localhost", "127.0.0.1", "::1"}, func(host string) bool {
		return slices.ContainsFunc(p.Bindings, func(b *policy.Binding) bool { return b.Host == host })
	})
}

// dialable is the address at which this host reaches a listener.
func dialable(listen string) string {
	host, port, _ := net.SplitHostPort(listen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port)
}

// FinishRun ends the run of a command that has exited, once what it wrote has left.
func (n *Node) FinishRun(ctx context.Context, token string) error {
	reviews, err := n.ReviewWithoutManifests(ctx)
	if err != nil {
		return err
	}
	if n.Serving() {
		n.Proxy.AwaitUploads(ctx, token)
	}
	return reviews.EndRun(context.WithoutCancel(ctx), token)
}
