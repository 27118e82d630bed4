// Package arguments turns a tool call into one canonical request with nothing
// implicit, before anything is decided about it. The bytes that are hashed are
// the bytes that the server gets. docs/arguments.md publishes the rule.
package arguments

import (
	"context"
	"net/http"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/mcp"
)

const maxCachedSchemas = 4096

// A Plugin normalises the arguments of every governed call. It comes after the
// manifest plugin, whose reviewed schema it reads.
type Plugin struct {
	mu      sync.RWMutex
	schemas map[string]cached
}

type cached struct {
	schema *Schema
	err    error
}

// New returns the plugin.
func New() *Plugin { return &Plugin{schemas: map[string]cached{}} }

// GovernsMCP implements chain.Governor.
func (*Plugin) GovernsMCP() {}

// Handle implements chain.Plugin.
func (p *Plugin) Handle(ctx context.Context, x *chain.Exchange, next chain.Next) (*http.Response, error) {
	call := x.Call
	if call == nil {
		return next(ctx, x)
	}
	rules := x.Binding.MCP.Rules(call.Name)
	schema, err := p.schema(call.Tool)
	if err != nil {
		return nil, unusable(err)
	}
	contract := &Contract{
		Tool: call.Name, Schema: schema, SchemaDigest: call.Tool.SchemaDigest, AdapterVersion: rules.AdapterVersion,
		Rules: rules.Arguments, Allowed: call.Grant.Allowed, Forbidden: call.Grant.Forbidden,
		Reserve: x.Reserve, Room: min(x.Policy.Limits.InspectedBytesPerPrincipal, x.Policy.Limits.InspectedBytes),
	}
	x.Done = append(x.Done, func(*denial.Error) { RecordDispatch(x.Record, x.Written()) })
	if err := contract.bind(ctx, x, call.Arguments); err != nil {
		return nil, err
	}
	return next(ctx, x)
}

func (p *Plugin) schema(tool *mcp.Tool) (*Schema, error) {
	p.mu.RLock()
	entry, ok := p.schemas[tool.SchemaDigest]
	p.mu.RUnlock()
	if !ok {
		entry.schema, entry.err = Compile(tool.InputSchema)
		p.mu.Lock()
		defer p.mu.Unlock()
		if len(p.schemas) >= maxCachedSchemas {
			clear(p.schemas)
		}
		p.schemas[tool.SchemaDigest] = entry
	}
	return entry.schema, entry.err
}

// bind makes x carry the canonical request for input, and its receipt explain it.
func (c *Contract) bind(ctx context.Context, x *chain.Exchange, input jsontext.Value) error {
	r, err := c.Normalize(input, through(ctx, x.Gate))
	evidence := c.evidence(r)
	evidence.RunID, evidence.ToolCallID = x.Caller.RunID, string(x.Record.ID)
	if x.Record.ArgumentBinding = &evidence; err != nil {
		return err
	}
	for _, rule := range c.Rules {
		if rule.Lookup != nil {
			r.Rebuild = func(ctx context.Context) error { return c.bind(ctx, x, input) }
		}
	}
	x.Call.Canonical = r
	x.SetArguments(r.Arguments)
	return nil
}
