package admin

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

var errAlone = problem.Hint(errors.New("this node is in no fleet"), "set review.store in the policy to a PostgreSQL URL")

// ListNodes lists the nodes that share this node's store.
var ListNodes = DefineList("fleet/list", listed(func(ctx context.Context, s *review.Service, _ None) ([]review.Node, error) {
	if !s.Store().Shared() {
		return nil, errAlone
	}
	return s.Nodes(ctx)
}))

// FleetKeys lists the verifier keys of this node, and of all that have shared its store.
var FleetKeys = Define("fleet/keys", func(ctx context.Context, n *node.Node, _ None) ([]string, error) {
	reviews, err := n.ReviewWithoutManifests(ctx)
	if err != nil {
		return nil, err
	}
	keys, err := reviews.Keys(ctx)
	return slices.Compact(slices.Sorted(slices.Values(append(keys, n.Log.Keys()...)))), err
})

// A FleetQuery selects one record, or a run's, or else the newest.
type FleetQuery struct {
	review.CopyQuery `json:",embed"`
	// Limit keeps only that many of the newest. Zero keeps all.
	Limit int `json:"limit,omitzero"`
}

// FleetRecords lists, oldest first and each with its proof, the records in this
// node's log together with those that other nodes have copied to the store.
// Intents are left out. It also works on a node that stands alone.
var FleetRecords = DefineList("fleet/records", func(ctx context.Context, n *node.Node, q FleetQuery, send func(receipts.Proven) error) error {
	reviews, err := n.ReviewWithoutManifests(ctx)
	if err != nil {
		return err
	}
	var found []*review.Copy
	here := map[receipts.ID]bool{}
	for proven, err := range n.Log.Prove(ctx, receipts.Query{ID: q.ID, Run: q.Run, Newest: true, Limit: q.Limit}) {
		var r *receipts.Record
		if err == nil {
			r, err = proven.Record()
		}
		if err != nil {
			return err
		}
		found, here[r.ID] = append(found, &review.Copy{Time: r.Time, Proven: proven}), true
	}
	enough, copies := errors.New("enough"), 0
	if err := reviews.Copies(ctx, q.CopyQuery, func(c *review.Copy) error {
		if !here[c.ID] {
			found = append(found, c)
		}
		if copies++; copies == q.Limit {
			return enough
		}
		return nil
	}); err != nil && !errors.Is(err, enough) {
		return err
	}
	slices.SortFunc(found, func(a, b *review.Copy) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Proven.Index, b.Proven.Index))
	})
	if q.Limit > 0 {
		found = found[max(len(found)-q.Limit, 0):]
	}
	for _, c := range found {
		if err := send(c.Proven); err != nil {
			return err
		}
	}
	return nil
})

// An Acknowledgement says that a person has looked into a node's cut log.
type Acknowledgement struct {
	Node   string `json:"node"`
	Reason string `json:"reason,omitzero"`
}

// AcknowledgeCut takes the cut off the fleet's list, and leaves it in this node's log.
var AcknowledgeCut = Define("fleet/acknowledge", withReviews(func(ctx context.Context, s *review.Service, a Acknowledgement) (None, error) {
	return None{}, s.Acknowledge(ctx, act(ctx, a.Reason), a.Node)
}))

// MoveStore moves the embedded store into the database that the policy names.
var MoveStore = Define("fleet/move", func(ctx context.Context, n *node.Node, _ None) (review.Moved, error) {
	if n.Serving() {
		return nil, problem.Hint(errors.New("the store cannot move while the server runs"), "stop it, set review.store in the policy, and run this again")
	}
	config, err := n.ReviewConfig()
	if err != nil {
		return nil, err
	}
	if config.URL == "" {
		return nil, errAlone
	}
	return review.Move(ctx, config)
})
