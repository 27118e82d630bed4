package node

import (
	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/review"
)

// plugins returns the chain, in the order in which a request meets it.
func (n *Node) plugins(reviews *review.Service) ([]chain.Plugin, error) {
	return nil, nil
}
