package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/waybill-proxy/waybill/proxy/chain/arguments"
	"github.com/waybill-proxy/waybill/proxy/chain/manifest"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/review"
)

// ManifestFilter picks manifests. An empty field picks all.
type ManifestFilter struct {
	Server string `json:"server,omitzero"`
	Tool   string `json:"tool,omitzero"`
	// Brief leaves out who issued each, and on which review.
	Brief bool `json:"brief,omitzero"`
}

// ListManifests lists the manifests that are kept, oldest first, without their definitions.
var ListManifests = DefineList("manifests/list", func(ctx context.Context, n *node.Node, f ManifestFilter, send func(review.ManifestState) error) error {
	reviews, err := n.Review(ctx)
	if err != nil {
		return err
	}
	p, err := n.Policy()
	if err != nil {
		return err
	}
	for _, m := range manifest.MarkVoid(p, reviews.AllManifests()...) {
		if (f.Server == "" || f.Server == m.Server.Name) && (f.Tool == "" || f.Tool == m.Method.Name) {
			brief := *m.Manifest
			brief.Method.Definition, m.Manifest = nil, &brief
			if f.Brief {
				brief.Issued, brief.ReviewID = review.Act{}, ""
			}
			if err := send(m); err != nil {
				return err
			}
		}
	}
	return nil
})

// OutlineManifests gives enough of the manifests to set another policy against them.
var OutlineManifests = Define("manifests/outline", func(ctx context.Context, n *node.Node, _ None) ([]*manifest.Outline, error) {
	reviews, err := n.Review(ctx)
	if err != nil {
		return nil, err
	}
	return manifest.Outlines(reviews.AllManifests()), nil
})

// ShowManifest returns the manifest with this id.
var ShowManifest = Define("manifests/show", func(ctx context.Context, n *node.Node, id string) (review.ManifestState, error) {
	reviews, err := n.ReviewWithoutManifests(ctx)
	if err != nil {
		return review.ManifestState{}, err
	}
	m, ok, err := reviews.FindManifest(ctx, id)
	if err != nil {
		return m, err
	} else if !ok {
		return m, problem.Hint(fmt.Errorf("manifest %q: %w", id, review.ErrNotFound), "`waybill manifests list` shows their ids")
	}
	p, err := n.Policy()
	if err != nil {
		return m, err
	}
	return manifest.MarkVoid(p, m)[0], nil
})

// StrayRules warns of tool rules in the policy in force whose names look misspelt.
var StrayRules = Define("manifests/stray-rules", func(ctx context.Context, n *node.Node, _ None) (warnings []string, _ error) {
	p, err := n.Policy()
	if err != nil || !slices.ContainsFunc(p.Bindings, func(b *policy.Binding) bool { return b.MCP != nil && len(b.MCP.Tools) > 0 }) {
		return nil, err
	}
	reviews, err := n.Review(ctx)
	if err != nil {
		return nil, err
	}
	for _, warning := range manifest.StrayRules(reviews.AllManifests(), p) {
		warnings = append(warnings, warning.Error())
	}
	return warnings, nil
})

// EvaluateManifest tries each kind of drift on the manifest with this id.
var EvaluateManifest = Define("manifests/eval", func(ctx context.Context, n *node.Node, id string) ([]manifest.Evaluation, error) {
	m, err := ShowManifest.Handle(ctx, n, id)
	if err != nil {
		return nil, err
	}
	p, err := n.Policy()
	if err != nil {
		return nil, err
	}
	return manifest.Evaluate(m, p)
})

// ImportManifestsRequest holds a file of manifests.
type ImportManifestsRequest struct {
	File []byte `json:"file"`
	// Server names the binding of the manifests that name none.
	Server string `json:"server,omitzero"`
	Reason string `json:"reason,omitzero"`
}

// An ImportedManifest is one that was issued, and why it may not do what was meant.
type ImportedManifest struct {
	review.Manifest `json:",embed"`
	Warnings        []string `json:"warnings,omitempty"`
}

// ImportManifests issues all of a file's manifests, or none.
var ImportManifests = Define("manifests/import", func(ctx context.Context, n *node.Node, req ImportManifestsRequest) (imported []ImportedManifest, err error) {
	p, err := n.Policy()
	if err != nil {
		return nil, err
	}
	written, err := manifest.ParseFile(req.File, p, req.Server)
	if err != nil {
		return nil, problem.Usage(err)
	}
	reviews, err := n.Review(ctx)
	if err != nil {
		return nil, err
	}
	issued, err := reviews.Import(ctx, act(ctx, req.Reason), written...)
	if err != nil {
		return nil, err
	}
	for _, m := range issued {
		var warnings []string
		for _, doubt := range manifest.Doubts(&m, p) {
			warnings = append(warnings, "covers no call as things stand: "+doubt)
		}
		// A file may forbid an argument ahead of the version that adds it.
		for _, field := range arguments.Absent(m.Method.Definition, slices.AppendSeq(slices.Clip(m.Arguments.Forbidden), maps.Keys(m.Arguments.Allowed))) {
			warnings = append(warnings, fmt.Sprintf("has a rule for the argument %q, which its definition lacks: check the spelling", field))
		}
		imported = append(imported, ImportedManifest{m, warnings})
	}
	return imported, nil
})
