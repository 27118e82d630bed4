package manifest

import (
	"errors"
	"fmt"
	"slices"

	"github.com/waybill-proxy/waybill/proxy/attest"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

// Unattested stands for the implementation digest of a server with no attestation.
const Unattested = "unattested"

// The bound fields that have a treatment of their own.
const (
	fieldSchema = "method.schema_digest"
	fieldPolicy = "policy.version"
)

// A capability is the authority behind a tool's name, as it was observed.
type capability struct {
	server review.ManifestServer
	// tool is nil if the server has no usable definition; absence says why.
	tool           *mcp.Tool
	absence        error
	implementation string
	effects        []string
	policyVersion  string
}

// whyAbsent is absence for the agent. A parser's error would quote unreviewed text.
func (c *capability) whyAbsent() string {
	if errors.Is(c.absence, errNotListed) || errors.Is(c.absence, errListedTwice) {
		return c.absence.Error()
	}
	return "its definition is ambiguous, too deep or too large; Waybill's own log has the cause once the tools are listed"
}

func (c *capability) attested(d *attest.Deployment, tool string) {
	if c.implementation = Unattested; d != nil {
		c.implementation, c.effects = d.ArtifactDigest, d.Tools[tool]
	}
}

func (c *capability) evidence() receipts.Capability {
	e := receipts.Capability{ServerIdentity: c.server.Identity, ServerVersion: c.server.Version, ImplementationDigest: c.implementation, PolicyVersion: c.policyVersion}
	if c.tool != nil {
		e.SchemaDigest = c.tool.SchemaDigest
	}
	return e
}

// compare lists every bound field of m that live does not match. The server's
// version is not bound, and an effect that has gone widens nothing.
func compare(m *review.Manifest, live *capability) []receipts.Difference {
	var found []receipts.Difference
	bound := func(field, expected, actual string) {
		if expected != actual {
			found = append(found, receipts.Difference{Field: field, Expected: expected, Actual: actual})
		}
	}
	bound("server.identity", m.Server.Identity, live.server.Identity)
	bound("server.origin", m.Server.Origin, live.server.Origin)
	bound("server.route", m.Server.Route, live.server.Route)
	if live.tool == nil {
		found = append(found, receipts.Difference{Field: "method.name", Removed: m.Method.Name})
	} else {
		bound(fieldSchema, m.Method.SchemaDigest, live.tool.SchemaDigest)
	}
	bound("method.implementation_digest", m.Method.ImplementationDigest, live.implementation)
	for _, effect := range live.effects {
		if !slices.Contains(m.Effects.MayTrigger, effect) {
			found = append(found, receipts.Difference{Field: "effects.may_trigger", Added: effect})
		}
		if slices.Contains(m.Effects.MustNotTrigger, effect) {
			found = append(found, receipts.Difference{Field: "effects.must_not_trigger", Added: effect})
		}
	}
	bound(fieldPolicy, m.Policy.Version, live.policyVersion)
	return found
}

// wordingOnly reports whether titles and descriptions are all that differ.
func wordingOnly(differences []receipts.Difference, reviewed *mcp.Tool, live *capability) bool {
	return len(differences) == 1 && differences[0].Field == fieldSchema && reviewed != nil && reviewed.ShapeDigest == live.tool.ShapeDigest
}

// stops reports whether differences stop a call under these rules.
func stops(differences []receipts.Difference, rules *policy.MCP, reviewed *mcp.Tool, live *capability) bool {
	return len(differences) > 0 && (rules.DescriptionChanges != policy.ReviewDescriptionChanges || !wordingOnly(differences, reviewed, live))
}

// propose returns the question for a reviewer: whether to issue a manifest for
// live, in place of old if there is one. A renewal keeps old's restrictions.
func propose(caller *policy.Caller, live *capability, old *review.Manifest, reviewed *mcp.Tool) review.Contract {
	c := review.Contract{Proposed: review.Manifest{
		IssuedFor: review.IssuedFor{Principal: caller.Principal, Tenant: caller.Tenant, RunID: caller.RunID, TaskID: caller.TaskID},
		Server:    live.server,
		Method:    review.ManifestMethod{Name: live.tool.Name, SchemaDigest: live.tool.SchemaDigest, ImplementationDigest: live.implementation, Definition: live.tool.Definition},
		Effects:   review.ManifestEffects{Class: review.Write, MayTrigger: live.effects},
		Policy:    review.ManifestPolicy{Version: live.policyVersion},
	}}
	effects := &c.Proposed.Effects
	if live.tool.ReadOnlyHint {
		effects.Class = review.ReadOnly
	}
	if old == nil {
		return c
	}
	c.OldManifestID, c.Differences, c.Proposed.Arguments = old.ID, compare(old, live), old.Arguments
	// A hint never lowers a reviewer's class, and read_only does not outlive the tool that earned it.
	sameTool := wordingOnly(c.Differences, reviewed, live) || !slices.ContainsFunc(c.Differences, func(d receipts.Difference) bool { return d.Field != fieldPolicy })
	if sameTool || old.Effects.Class != review.ReadOnly {
		effects.Class = old.Effects.Class
	}
	if live.implementation == Unattested {
		effects.MayTrigger = old.Effects.MayTrigger
	}
	effects.MustNotTrigger = slices.DeleteFunc(slices.Clone(old.Effects.MustNotTrigger), func(effect string) bool { return slices.Contains(live.effects, effect) })
	c.Changes = describe(c.Differences, reviewed, live)
	if effects.Class != old.Effects.Class {
		c.Changes = append(c.Changes, fmt.Sprintf("changes the effect class from %s to %s", old.Effects.Class, effects.Class))
	}
	if len(c.Changes) == 0 {
		c.Changes = []string{"changes nothing: the manifest expired at " + stamp(old.ExpiresAt)}
	}
	return c
}

// describe puts differences into words for a reviewer. They quote the server's
// unreviewed text, so the agent is never shown them.
func describe(differences []receipts.Difference, reviewed *mcp.Tool, live *capability) []string {
	var lines []string
	for _, d := range differences {
		switch {
		case d.Field == fieldSchema && reviewed != nil:
			lines = append(lines, delta(reviewed, live.tool)...)
		case d.Field == "effects.must_not_trigger":
			lines = append(lines, "lifts the ban on the effect "+d.Added)
		case d.Added != "":
			lines = append(lines, "adds the effect "+d.Added)
		default:
			lines = append(lines, fmt.Sprintf("changes %s from %q to %q", d.Field, d.Expected, d.Actual))
		}
	}
	return lines
}

// bindingOf returns the binding that governs m's server, or nil. Bindings with
// no name of their own may share their host's, and differ by origin.
func bindingOf(m *review.Manifest, p *policy.Policy) (found *policy.Binding) {
	for _, b := range p.Bindings {
		if b.MCP != nil && b.Name() == m.Server.Name && (found == nil || b.Origin().String() == m.Server.Origin) {
			found = b
		}
	}
	return found
}

// Voided counts the approved manifests that could cover a call under before,
// and cannot under after. A nil before counts all that after leaves unusable.
func Voided(all []review.ManifestState, before, after *policy.Policy) int {
	fitsBefore, fitsAfter := fits(before), fits(after)
	count := 0
	for _, m := range all {
		if m.Granted() && fitsBefore(m.Manifest) && !fitsAfter(m.Manifest) {
			count++
		}
	}
	return count
}

// MarkVoid gives the status Void to the approved manifests that cannot cover a call under p.
func MarkVoid(p *policy.Policy, all ...review.ManifestState) []review.ManifestState {
	usable := fits(p)
	for i, m := range all {
		if m.Granted() && !usable(m.Manifest) {
			all[i].Status = review.Void
		}
	}
	return all
}

// fits tells whether a manifest agrees with all that p alone decides.
func fits(p *policy.Policy) func(*review.Manifest) bool {
	if p == nil {
		return func(*review.Manifest) bool { return true }
	}
	governed := map[string][]*policy.Binding{}
	for _, b := range p.Bindings {
		if b.MCP != nil {
			governed[b.Name()] = append(governed[b.Name()], b)
		}
	}
	return func(m *review.Manifest) bool {
		return slices.ContainsFunc(governed[m.Server.Name], func(b *policy.Binding) bool { return len(compare(m, under(m, p, b))) == 0 })
	}
}

// under returns what would be observed under p if the server were as m has it.
func under(m *review.Manifest, p *policy.Policy, b *policy.Binding) *capability {
	live := &capability{
		server: m.Server, tool: &mcp.Tool{Name: m.Method.Name, SchemaDigest: m.Method.SchemaDigest},
		implementation: Unattested, policyVersion: p.Version,
	}
	if live.server.Route = b.Route.Name; !b.Wildcard() {
		live.server.Origin = b.Origin().String()
	}
	if b.MCP.Attestation != nil {
		if live.implementation, live.effects = m.Method.ImplementationDigest, m.Effects.MayTrigger; live.implementation == Unattested {
			live.implementation = "attested"
		}
	}
	return live
}
