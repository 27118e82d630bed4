// Package manifest is the plugin that holds each tool to the contract that a
// person reviewed. Before every call it compares the manifest with what the
// peer that will get the call says now, and it shows the model only reviewed
// definitions.
package manifest

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/waybill-proxy/waybill/proxy/attest"
	"github.com/waybill-proxy/waybill/proxy/bounded"
	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
)

// Config is what the plugin needs.
type Config struct {
	Review *review.Service
	// Client returns a client for attestation sources, under the policy in force.
	Client func() *http.Client
	Logger zerolog.Logger
}

// A Plugin comes after the MCP gate, and sets Call.Tool and Call.Grant.
type Plugin struct {
	config    Config
	catalogue *catalogue

	starting     sync.Mutex
	observations bounded.Map[viewpoint, *observation]
	verified     bounded.Map[verification, *attest.Deployment]
	// versions holds what each server last said of itself in a handshake.
	versions bounded.Map[policy.Origin, string]
	// drifted holds when each server last showed a change in a list that a client
	// asked for. No observation from before then is reused.
	drifted bounded.Map[policy.Origin, time.Time]

	clientMu  sync.Mutex
	client    *http.Client
	clientFor *policy.Policy
}

// New returns the plugin.
func New(c Config) *Plugin {
	const maxServers = 100_000
	p := &Plugin{config: c, catalogue: newCatalogue()}
	p.observations.Limit, p.verified.Limit, p.versions.Limit, p.drifted.Limit = cacheBytes, cacheBytes, maxServers, maxServers
	return p
}

// GovernsMCP implements chain.Governor.
func (*Plugin) GovernsMCP() {}

// Handle implements chain.Plugin.
func (p *Plugin) Handle(ctx context.Context, x *chain.Exchange, next chain.Next) (*http.Response, error) {
	if x.RPC == nil {
		return next(ctx, x)
	}
	l := &lister{plugin: p, ctx: ctx, x: x}
	notePeer(x, &l.peer)
	x.RPC.Rewrite = append(x.RPC.Rewrite, l.rewrite)
	switch {
	case x.Call != nil:
		return (&check{plugin: p, x: x}).run(ctx, next)
	case x.RPC.Listens(x.Request):
		return p.listen(ctx, x, next)
	}
	return next(ctx, x)
}

// httpClient keeps one client, and so its connections, for each policy.
func (p *Plugin) httpClient(current *policy.Policy) *http.Client {
	p.clientMu.Lock()
	defer p.clientMu.Unlock()
	if p.clientFor != current {
		p.client, p.clientFor = p.config.Client(), current
	}
	return p.client
}

// candidates returns the caller's manifests for a tool: those that could cover
// a call now, or if there are none, those that a renewal would replace.
func (p *Plugin) candidates(x *chain.Exchange, tool, named string) (list []*review.Manifest, usable bool) {
	all := slices.DeleteFunc(p.config.Review.Manifests(x.Caller, x.Binding.Name(), tool), func(m *review.Manifest) bool {
		// Only a named server can move. Otherwise another origin is another server.
		return named != "" && m.ID != named || (x.Binding.Server == "" || x.Binding.Wildcard()) && m.Server.Origin != x.Record.RequestedOrigin
	})
	now := p.config.Review.Now()
	for _, m := range all {
		if now.Before(m.ExpiresAt) && m.Policy.Version == x.Policy.Version {
			list = append(list, m)
		}
	}
	if list == nil {
		return all, false
	}
	// A manifest that was issued for this run is the narrower one, and so it rules.
	if own := slices.DeleteFunc(slices.Clone(list), func(m *review.Manifest) bool { return m.IssuedFor.RunID == "" }); len(own) > 0 {
		return own, true
	}
	return list, true
}

// closest returns the newest manifest that live matches, or else the newest.
// One principal's credentials may each see another definition of a tool.
func closest(candidates []*review.Manifest, live *capability) *review.Manifest {
	if len(candidates) == 0 {
		return nil
	}
	return candidates[max(0, slices.IndexFunc(candidates, func(m *review.Manifest) bool { return len(compare(m, live)) == 0 }))]
}

// reviewed returns the definition that m was issued for. A manifest that holds
// only a digest has one only while live, which may be nil, has that digest.
func (p *Plugin) reviewed(m *review.Manifest, live *capability) *mcp.Tool {
	if m.Method.Definition != nil {
		tool, _ := p.catalogue.tool(m.Method.Definition)
		return tool
	}
	if live != nil && live.tool != nil && live.tool.SchemaDigest == m.Method.SchemaDigest {
		tool, _ := p.catalogue.tool(live.tool.Contract) // The digest covers nothing else.
		return tool
	}
	return nil
}

// ask opens or joins the review of live, as a first manifest or in place of old.
func (p *Plugin) ask(ctx context.Context, x *chain.Exchange, live *capability, old *review.Manifest) (review.Review, error) {
	var reviewed *mcp.Tool
	if old != nil {
		reviewed = p.reviewed(old, live)
	}
	contract := propose(x.Caller, live, old, reviewed)
	contract.Audience = audienceOf(x.Request)
	return p.config.Review.OpenContract(ctx, contract)
}

// matched withdraws the renewal of m, if the server has gone back to it.
func (p *Plugin) matched(ctx context.Context, x *chain.Exchange, m *review.Manifest, o *observation) {
	match := review.Match{ManifestID: m.ID, Principal: x.Caller.Principal, Tenant: x.Caller.Tenant, Audience: o.audience}
	if err := p.config.Review.Matched(ctx, match, o.at); err != nil {
		p.config.Logger.Warn().Err(err).Str("server", x.Binding.Name()).Msg("a renewal may stay pending, though the server matches its manifest")
	}
}
