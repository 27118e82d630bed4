package manifest

import (
	"strings"

	"github.com/waybill-proxy/waybill/proxy/review"
)

// An Outline stands for granted manifests that any policy fits or voids together.
// It holds all that Voided and StrayRules read, in far fewer bytes.
type Outline struct {
	Server         review.ManifestServer  `json:"server"`
	Implementation string                 `json:"implementation_digest"`
	Effects        review.ManifestEffects `json:"effects"`
	PolicyVersion  string                 `json:"policy_version"`
	// Tools has the name of each manifest's tool.
	Tools []string `json:"tools"`
}

// Outlines groups those of all that are granted.
func Outlines(all []review.ManifestState) (outlines []*Outline) {
	type key struct {
		server                                review.ManifestServer
		implementation, may, mustNot, version string
	}
	byKey := map[key]*Outline{}
	for _, m := range all {
		if !m.Granted() {
			continue
		}
		k := key{m.Server, m.Method.ImplementationDigest, strings.Join(m.Effects.MayTrigger, "\x00"), strings.Join(m.Effects.MustNotTrigger, "\x00"), m.Policy.Version}
		if byKey[k] == nil {
			byKey[k] = &Outline{Server: m.Server, Implementation: k.implementation, Effects: m.Effects, PolicyVersion: k.version}
			outlines = append(outlines, byKey[k])
		}
		byKey[k].Tools = append(byKey[k].Tools, m.Method.Name)
	}
	return outlines
}

// Manifests returns as much of each manifest as o holds.
func (o *Outline) Manifests() (all []review.ManifestState) {
	for _, tool := range o.Tools {
		all = append(all, review.ManifestState{Status: review.Approved, Manifest: &review.Manifest{
			Server: o.Server, Method: review.ManifestMethod{Name: tool, ImplementationDigest: o.Implementation},
			Effects: o.Effects, Policy: review.ManifestPolicy{Version: o.PolicyVersion},
		}})
	}
	return all
}
