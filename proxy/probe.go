package proxy

import (
	"context"
	"net/netip"
	"time"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/upstream"
	"github.com/waybill-proxy/waybill/resolver"
)

// An Observation is what one connection to an origin showed.
type Observation struct {
	Addrs   []netip.Addr
	Address netip.Addr
	// Pin is zero unless the origin's own key was seen.
	Pin pinning.Pin
}

var everywhere = resolver.Ranges{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

// Probe connects to origin for a person who is about to write its binding. It
// uses p's resolver, trust and route, allows any address, and sends no request.
func Probe(ctx context.Context, p *policy.Policy, origin policy.Origin) (Observation, error) {
	network, err := newNetwork(p, time.Now)
	if err != nil {
		return Observation{}, err
	}
	binding, caller := &policy.Binding{Scheme: origin.Scheme, Host: string(origin.Host), Port: origin.Port, Ranges: everywhere, Route: p.OwnRoute()}, &policy.Caller{}
	if match, _ := p.Connect(policy.Query{Caller: caller, Origin: origin}); match.Binding != nil && match.Binding.Route != nil {
		binding.Route, binding.ClientCertificate = match.Binding.Route, match.Binding.ClientCertificate
	}
	facts, err := network.Observe(ctx, upstream.Destination{Origin: origin, Binding: binding})
	seen := Observation{Addrs: facts.Resolved, Address: facts.Address}
	if err == nil && facts.Key != "" {
		seen.Pin, err = pinning.ParsePin(facts.Key)
	}
	return seen, err
}
