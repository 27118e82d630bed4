package manifest

import (
	"slices"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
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

// strayRules denies a call that may have lost its rules to a misspelling, or to
// the server's renaming of the tool. A name that the caller is not shown is
// still real if it was reviewed for other callers alone.
func (p *Plugin) strayRules(x *chain.Exchange, o *observation) error {
	name := x.Binding.MCP.MeantFor(x.Call.Name, func(name string) bool {
		return slices.ContainsFunc(o.pages, func(p *page) bool { return p.definitions[name] != nil }) ||
			p.config.Review.GrantedToOthersOnly(x.Caller, x.Binding.Name(), name)
	})
	if name == "" {
		return nil
	}
	return denial.StrayRules.Hintf("the policy has no rules for this tool, but has some for a similar name that the server does not list, so the call was not sent. A person must %s",
		policy.StrayAdvice(name, x.Call.Name))
}
