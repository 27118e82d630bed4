package node

import (
	"context"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/chain/arguments"
	"github.com/waybill-proxy/waybill/proxy/chain/authority"
	"github.com/waybill-proxy/waybill/proxy/chain/manifest"
	"github.com/waybill-proxy/waybill/proxy/chain/mcpgate"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
)

var added []chain.Plugin

// AddPlugin puts a plugin of one's own in every node's chain. Call it from init.
// It meets a tool call once the arguments are canonical, and before any person
// is asked to approve it.
func AddPlugin(p chain.Plugin) { added = append(added, p) }

// plugins returns the chain, in the order in which a request meets it.
func (n *Node) plugins(ctx context.Context, reviews *review.Service) ([]chain.Plugin, error) {
	last, err := authority.New(ctx, reviews, func() *policy.Policy { return n.Proxy.Policy() }, n.Logger)
	if err != nil {
		return nil, err
	}
	Provide(n, last)
	builtIn := []chain.Plugin{
		mcpgate.New(reviews.Owners()),
		manifest.New(manifest.Config{Review: reviews, Client: n.HTTPClient, Logger: n.Logger}),
		arguments.New(),
		mcpgate.BodyClasses{},
	}
	return append(append(builtIn, added...), last), nil
}
