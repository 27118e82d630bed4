package node

import (
	"context"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/chain/arguments"
	"github.com/waybill-proxy/waybill/proxy/chain/authority"
	"github.com/waybill-proxy/waybill/proxy/review"
)

// plugins returns the chain, in the order in which a request meets it.
func (n *Node) plugins(ctx context.Context, reviews *review.Service) ([]chain.Plugin, error) {
	last, err := authority.New(ctx, reviews, n.Logger)
	if err != nil {
		return nil, err
	}
	Provide(n, last)
	return []chain.Plugin{arguments.New(), last}, nil
}
