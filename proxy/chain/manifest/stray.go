package manifest

import (
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
)

// StrayRules warns of p's tool rules whose names look misspelt beside the approved manifests.
func StrayRules(all []review.ManifestState, p *policy.Policy) (warnings []*policy.Error) {
	tools := map[string][]string{}
	for _, m := range all {
		if m.Granted() {
			tools[m.Server.Name] = append(tools[m.Server.Name], m.Method.Name)
		}
	}
	for _, b := range p.Bindings {
		if b.MCP != nil {
			warnings = append(warnings, p.StrayRules(b, tools[b.Name()])...)
		}
	}
	return warnings
}
