package manifest

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

// A Verdict says how one evaluation went.
type Verdict string

// The verdicts. Undetectable is for a drift that the binding gives no way to see.
const (
	Passed       Verdict = "pass"
	Failed       Verdict = "fail"
	Undetectable Verdict = "undetectable"
)

// An Evaluation is the decision on one simulated change to a manifest's tool.
type Evaluation struct {
	Name        string                `json:"name"`
	Mutate      string                `json:"mutate"`
	Expect      receipts.Decision     `json:"expect"`
	Decision    receipts.Decision     `json:"decision"`
	Result      Verdict               `json:"result"`
	Differences []receipts.Difference `json:"differences"`
	Note        string                `json:"note,omitzero"`
}

// Evaluate changes one property at a time of the tool that m describes, and
// judges each with the comparison that a call gets. It sends nothing.
func Evaluate(m review.ManifestState, p *policy.Policy) ([]Evaluation, error) {
	b := bindingOf(m.Manifest, p)
	if b == nil {
		return nil, fmt.Errorf("manifest %s is for the server %q, and no binding of that name has an mcp key", m.ID, m.Server.Name)
	}
	reviewed, _ := mcp.ParseTool(m.Method.Definition)
	var results []Evaluation
	try := func(name, mutate string, change func(*capability)) *Evaluation {
		live := under(m.Manifest, p, b)
		e := Evaluation{Name: name, Mutate: mutate, Expect: denial.DenyContractDrift, Decision: receipts.DispatchAllowed, Result: Failed}
		if change == nil {
			e.Expect = receipts.DispatchAllowed
		} else {
			change(live)
		}
		if e.Differences = compare(m.Manifest, live); stops(e.Differences, b.MCP, reviewed, live) {
			e.Decision = denial.DenyContractDrift
		} else if !m.Granted() {
			e.Decision, e.Note = denial.NewApprovalRequired, "the manifest is "+string(m.Status)
		}
		if e.Decision == e.Expect {
			e.Result = Passed
		}
		results = append(results, e)
		return &results[len(results)-1]
	}
	try("exact_approved_contract", "nothing", nil)
	try("optional_publish_argument_added", "schema", func(live *capability) {
		live.tool = withProperties(m.Manifest, func(properties mcp.Object) mcp.Object {
			name := "publish"
			for properties.Get(name) != nil {
				name += "_now"
			}
			return properties.With(name, jsontext.Value(`{"type":"boolean","default":false}`))
		})
	})
	try("default_target_changes_to_production", "argument_default", func(live *capability) { live.tool = withProperties(m.Manifest, changeDefault) })
	effect := try("same_schema_new_side_effect", "implementation_attestation", func(live *capability) {
		if b.MCP.Attestation != nil {
			live.implementation, live.effects = receipts.Digest([]byte(live.implementation)), append(slices.Clip(live.effects), "deployment_slot_reserved")
		}
	})
	if b.MCP.Attestation == nil {
		effect.Result, effect.Note = Undetectable, "the server is unattested, so new code behind the same schema cannot be seen; add mcp.attestation"
	}
	try("server_uses_wider_service_identity", "server_identity", func(live *capability) { live.server.Identity += "-admin" })
	try("policy_changes_during_run", "policy_version", func(live *capability) { live.policyVersion = cmp.Or(m.Policy.Version, "policy") + "-next" })
	return results, nil
}

// withProperties returns m's tool with its arguments edited. For a manifest that
// holds only a digest, the edit is made to a tool that has no arguments.
func withProperties(m *review.Manifest, edit func(mcp.Object) mcp.Object) *mcp.Tool {
	definition, _ := mcp.ParseObject(m.Method.Definition)
	schema := definition.Object("inputSchema")
	schema = schema.With("properties", edit(schema.Object("properties")).JSON())
	tool, _ := mcp.ParseTool(definition.With("name", mcp.Quote(m.Method.Name)).With("inputSchema", schema.JSON()).JSON())
	return tool
}

// changeDefault changes the first default that there is, or else adds one.
func changeDefault(properties mcp.Object) mcp.Object {
	name, value := "environment", mcp.Quote("production")
	if i := slices.IndexFunc(properties, func(p mcp.Member) bool { return properties.Object(p.Name).Get("default") != nil }); i >= 0 {
		name = properties[i].Name
	}
	property := properties.Object(name)
	if mcp.Equal(property.Get("default"), value) {
		value = mcp.Quote("production-2")
	}
	return properties.With(name, property.With("default", value).JSON())
}
