package proxy

import (
	"net/netip"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/receipts"
)

// A NameGate decides which DNS queries of one door's clients are answered.
type NameGate struct {
	Server *Server
	// Token, if set, is the run to which every query belongs.
	Token string
	// all bounds the records of all clients together, since a query's source can be forged.
	all allowance
}

// nameRefusalsInAll is how many clients' worth of refusals a NameGate records singly.
const nameRefusalsInAll = 10

// Admit reports whether the client at address may have an answer for host,
// which is empty if the query named none, and records a refusal.
func (g *NameGate) Admit(address netip.Addr, host policy.Host, bound bool) bool {
	s := g.Server
	p := s.Policy()
	caller, refusal := s.identify(s.draining, p, credentials{address: address, token: g.Token})
	if refusal == nil && (bound || host != "" && caller.Learning(s.config.Now())) {
		return true
	}
	cause := denial.NoBinding
	r := &receipts.Record{
		Kind: receipts.KindDNSRefusal, ClientAddress: address, PolicyVersion: p.Version, PolicyDigest: p.Digest,
		BoundaryResult: receipts.BoundaryBlocked, Outcome: receipts.Blocked,
	}
	if refusal != nil {
		cause = refusal.Cause
	} else {
		r.Principal, r.Tenant, r.RunID, r.TaskID, r.Confined = caller.Principal, caller.Tenant, caller.RunID, caller.TaskID, caller.Confined
	}
	r.Decision, r.Reason = cause.Decision, cause.Reason
	if host != "" {
		r.RequestedOrigin = policy.Origin{Scheme: "dns", Host: host, Port: 53}.String()
	}
	limit := p.Limits.DenialsPerSecond
	all := g.all.of(nameRefusalsInAll * limit)
	if all.Tokens() < 1 {
		r.ClientAddress, limit = netip.Addr{}, 0
	}
	if s.denials.admit(r, lookups, limit) {
		all.Allow()
		s.config.Log.AppendLater(r)
	}
	return false
}

// lookups stands for a binding, so that refused queries are counted apart from requests.
var lookups = new(policy.Binding)

// ReservedPorts returns the ports of Waybill's own listeners.
func (s *Server) ReservedPorts() []uint16 { return s.own.Ports() }
