package node

import (
	"errors"

	"github.com/waybill-proxy/waybill/proxy/advice"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
)

// ReviewConfig says where this node's review store is. A broken policy is an
// error only for a node that was last in a fleet.
func (n *Node) ReviewConfig() (review.Config, error) {
	config := review.Config{Path: n.Paths.Review(), Log: n.Log, Node: n.Log.Status().Node, Serving: n.Serving(), Logger: n.Logger, Now: n.Now}
	if p, err := n.load(); err == nil {
		config.URL, config.Roots, config.Outage = p.Review.Store, p.Roots, p.Review.Outage
	} else if n.applied.SharedStore {
		return config, err
	}
	return config, nil
}

// closeCoveredReviews closes the binding reviews that p has answered.
func (n *Node) closeCoveredReviews(p *policy.Policy) {
	pending, err := n.review.Reviews(n.background, review.Filter{Kind: review.KindBinding})
	for _, r := range pending {
		o, _, unreadable := policy.ParseURL(r.Binding.Origin)
		_, noEdit := advice.Propose(p, r.Binding.Denial(), advice.Choices{Now: n.Now()})
		if errors.Is(noEdit, advice.ErrCovered) {
			err = errors.Join(err, n.review.CloseReview(n.background, r.ID, "covered by the policy "+p.Digest))
		} else if unreadable == nil && len(p.BindingsAt(o.Host, o.Port)) == 0 {
			err = errors.Join(err, n.review.CloseReview(n.background, r.ID, "not bound in the policy "+p.Digest))
		}
	}
	if err != nil {
		n.Logger.Warn().Err(err).Msg("could not close the binding reviews that this policy covers; the next reload will")
	}
}
