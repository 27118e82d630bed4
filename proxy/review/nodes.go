package review

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/waybill-proxy/waybill/receipts"
)

// A Publication is what a node has told the fleet of its log.
type Publication struct {
	// Keys verify its records.
	Keys []string `json:"keys,omitempty"`
	// Checkpoint is its newest.
	Checkpoint *receipts.Checkpoint `json:"checkpoint,omitzero"`
	// Copied is the index before which its shared records are in the store.
	Copied int64 `json:"copied"`
	// Runs are those that have receipts in its log, and no end there yet.
	Runs []string `json:"runs,omitempty"`
	// CutFrom is a checkpoint that it published, and that its log no longer holds.
	CutFrom *receipts.Checkpoint `json:"cut_from,omitzero"`
}

var publications = define[Publication]("publications")

// Publication returns what this node last published.
func (s *Service) Publication(ctx context.Context) (Publication, error) {
	p, err := read(ctx, s, publications, digest(s.config.Node))
	return *cmp.Or(p, new(Publication)), err
}

// PublishLog records this node's newest checkpoint. The first cut stays on
// record until a person acknowledges it.
func (s *Service) PublishLog(ctx context.Context, p Publication) error {
	name := digest(s.config.Node)
	return s.update(ctx, nil, func(t *tx) error {
		if old := publications.get(t, name); old != nil {
			p.CutFrom = cmp.Or(old.CutFrom, p.CutFrom)
		}
		publications.put(t, name, &p)
		return nil
	})
}

// Acknowledge takes a node's cut off the list, and records who did.
func (s *Service) Acknowledge(ctx context.Context, by Act, node string) error {
	return s.update(ctx, nil, func(t *tx) error {
		p := publications.get(t, digest(node))
		if p == nil || p.CutFrom == nil {
			return fmt.Errorf("a cut in the log of node %q: %w", node, ErrNotFound)
		}
		t.record(&receipts.Record{
			Kind: receipts.KindCutAcknowledged, Reviewer: by.Reviewer, ReviewReason: by.Reason,
			Review: &receipts.ReviewEvidence{Node: node, Checkpoint: p.CutFrom.Note},
		})
		p.CutFrom = nil
		publications.put(t, digest(node), p)
		return nil
	})
}

// Presence says whether a node is at work.
type Presence string

// A node is Silent once its heartbeats have stopped, unless it Left in good order.
const (
	Up     Presence = "up"
	Silent Presence = "silent"
	Left   Presence = "left"
)

// A Node is one member of the fleet, as the store knows it.
type Node struct {
	Name     string    `json:"node"`
	Presence Presence  `json:"presence"`
	Started  time.Time `json:"started"`
	Seen     time.Time `json:"seen"`
	Profile  `json:",embed"`
	// PolicyDiffers is true unless it has the policy that most running nodes have.
	PolicyDiffers bool `json:"policy_differs"`
	// Cloned is true if several running processes go by this name.
	Cloned      bool `json:"cloned,omitzero"`
	Publication `json:",embed"`
}

// Nodes lists the fleet by name.
func (s *Service) Nodes(ctx context.Context) (nodes []Node, err error) {
	err = s.view(ctx, nil, func(t *tx) error {
		all := members.under(t, "")
		slices.SortFunc(all, func(a, b row[member]) int { return a.value.Seen.Compare(b.value.Seen) })
		newest, votes := map[string]*member{}, map[string]int{}
		for _, m := range all {
			newest[m.value.Node] = m.value
		}
		for _, name := range slices.Sorted(maps.Keys(newest)) {
			m := newest[name]
			n := Node{Name: name, Presence: m.presence(t.now), Started: m.Started, Seen: m.Seen, Profile: m.Profile}
			n.Publication = *cmp.Or(publications.get(t, digest(name)), new(Publication))
			n.Cloned = slices.ContainsFunc(all, func(other row[member]) bool {
				o := other.value
				return o != m && o.Node == name && o.presence(t.now) == Up && o.Seen.After(m.Started) && m.Seen.After(o.Started)
			})
			if nodes = append(nodes, n); n.Presence == Up {
				votes[n.RulesDigest]++
			}
		}
		for i, n := range nodes {
			for other, count := range votes {
				// With a tie there is no telling which is the fleet's, so both differ.
				nodes[i].PolicyDiffers = nodes[i].PolicyDiffers || other != n.RulesDigest && count >= votes[n.RulesDigest]
			}
		}
		return nil
	})
	return nodes, err
}

func (m *member) presence(now time.Time) Presence {
	switch {
	case m.Left:
		return Left
	case now.Sub(m.Seen) >= leaseLifetime:
		return Silent
	}
	return Up
}

// Keys returns the verifier keys of every node that has ever published.
func (s *Service) Keys(ctx context.Context) (keys []string, err error) {
	err = each(ctx, s, publications, "", func(_ string, p *Publication) error {
		keys = append(keys, p.Keys...)
		return nil
	})
	return keys, err
}
