package manifest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

// metaManifest is where a caller may name the manifest that it means to use.
const metaManifest = "waybill/manifest_id"

// A check follows one call, and each chunk of it, to dispatch.
type check struct {
	plugin   *Plugin
	x        *chain.Exchange
	manifest *review.Manifest
	surveyed bool
	// latest is the newest evidence, and dispatched says that some part was sent.
	latest     *receipts.CapabilityCheck
	dispatched bool
	deflection *deflection
}

func (c *check) run(ctx context.Context, next chain.Next) (*http.Response, error) {
	x := c.x
	x.Done = append(x.Done, func(*denial.Error) { c.conclude(x, c.dispatched || x.Written()) })
	resp, err := c.dispatch(ctx, next)
	if err == nil || c.deflection == nil || c.dispatched || x.Written() {
		return resp, err
	}
	// The call would have had the same answer, and the client knows what to do with it.
	if resp = c.deflection.response; resp.StatusCode >= http.StatusBadRequest {
		r, cause := x.Record, denial.ContractUnavailable
		r.Decision, r.Reason, r.BoundaryResult, r.Outcome = cause.Decision, cause.Reason, receipts.BoundaryBlocked, receipts.Blocked
	}
	return resp, nil
}

func (c *check) dispatch(ctx context.Context, next chain.Next) (*http.Response, error) {
	x := c.x
	if err := c.prepare(ctx, next); err != nil {
		return nil, err
	}
	if err := x.Call.Tool.CheckParamHeaders(x.Request.Header, x.Call.Arguments); err != nil {
		return nil, denial.MCPHeaderMismatch.Hintf("%v", err)
	}
	m := c.manifest
	x.Call.Grant = &chain.Grant{
		ManifestID: m.ID, EffectClass: string(m.Effects.Class), ReadOnly: m.Effects.Class == review.ReadOnly, MayTrigger: m.Effects.MayTrigger,
		Allowed: m.Arguments.Allowed, Forbidden: m.Arguments.Forbidden, ExpiresAt: m.ExpiresAt,
	}
	if m.Method.ImplementationDigest != Unattested {
		x.Call.Grant.ImplementationDigest = m.Method.ImplementationDigest
	}
	x.Guard(c.guard)
	resp, err := next(ctx, x)
	if !c.surveyed && (denial.UnknownField.In(err) || denial.InvalidArguments.In(err)) {
		// Arguments that miss the reviewed schema may fit one that has drifted.
		if o, unseen := c.plugin.survey(ctx, x, next); unseen == nil {
			if drift := c.judge(ctx, x, o, c.plugin.capability(x, o, x.Call.Name)); denial.ContractDrift.In(drift) {
				return nil, drift
			}
		}
	}
	return resp, err
}

// prepare finds the manifest and the reviewed definition. It asks the server
// first only if it must, or if a person is about to be asked about the call.
func (c *check) prepare(ctx context.Context, next chain.Next) error {
	p, x := c.plugin, c.x
	if err := p.config.Review.Err(); err != nil {
		return err
	}
	named := x.Call.Meta.Text(metaManifest)
	candidates, usable := p.candidates(x, x.Call.Name, named)
	if x.Call.Meta.Get(metaManifest) != nil && (named == "" || len(candidates) == 0) {
		return denial.NoManifest.Hintf("_meta names the manifest %.64q, which does not cover this caller and tool; leave it out to use one that does", named)
	}
	if usable && x.Binding.MCP.Rules(x.Call.Name).Approval != policy.EachCall && agree(candidates) {
		c.manifest = candidates[0]
		if x.Call.Tool = p.reviewed(c.manifest, nil); x.Call.Tool != nil {
			return nil
		}
	}
	c.surveyed = true
	o, err := p.survey(ctx, x, next)
	if err != nil {
		if len(candidates) > 0 {
			c.manifest = candidates[0]
		}
		return c.unobserved(x, err)
	}
	live := p.capability(x, o, x.Call.Name)
	if c.manifest = closest(candidates, live); c.manifest == nil {
		return c.firstSight(ctx, o, live)
	}
	x.Call.Tool = p.reviewed(c.manifest, live)
	return c.judge(ctx, x, o, live)
}

// agree reports whether the manifests all bind the same server and contract.
func agree(list []*review.Manifest) bool {
	return !slices.ContainsFunc(list[1:], func(m *review.Manifest) bool {
		a, b := m.Capability(), list[0].Capability()
		a.ServerVersion = b.ServerVersion
		return a != b || m.Server.Origin != list[0].Server.Origin || m.Server.Route != list[0].Server.Route
	})
}

func (c *check) firstSight(ctx context.Context, o *observation, live *capability) error {
	x := c.x
	if err := c.plugin.current(ctx, x, o.deployment); err != nil {
		return err
	}
	c.note(live, nil, denial.NewApprovalRequired)
	if live.tool == nil {
		return denial.NoManifest.Hintf("the tool %.128q has no manifest, and cannot be reviewed: %s", x.Call.Name, live.whyAbsent())
	}
	return c.refer(ctx, x, live, denial.NoManifest.Hintf("the tool %.128q has no approved manifest", x.Call.Name))
}

// guard adds the live check to the call, or to one chunk of it.
func (c *check) guard(x *chain.Exchange) {
	var o *observation
	var live *capability
	var reuse time.Duration
	if x.Call.Grant.ReadOnly {
		reuse = x.Binding.MCP.ReadOnlyReuse
	}
	look := func(ctx context.Context, peer chain.Peer, reuse time.Duration) (err error) {
		if o, err = c.plugin.observe(ctx, x, peer, reuse); err != nil {
			return c.unobserved(x, err)
		}
		live = c.plugin.capability(x, o, x.Call.Name)
		return nil
	}
	if reuse == 0 {
		x.Observe = append(x.Observe, func(ctx context.Context, peer chain.Peer) error { return look(ctx, peer, 0) })
	}
	x.Confirm = append(x.Confirm, func(ctx context.Context, peer chain.Peer) error {
		if reuse > 0 {
			err := look(ctx, peer, reuse)
			// An older observation may let a call through, but only a fresh one stops it.
			if err == nil && (stops(compare(c.manifest, live), x.Binding.MCP, x.Call.Tool, live) || c.plugin.current(ctx, x, o.deployment) != nil) {
				err = look(ctx, peer, 0)
			}
			if err != nil {
				return err
			}
		}
		if len(o.pages) > 1 || o.pages[0].weight() > lightPage {
			x.Sent = append(x.Sent, func() { o = nil }) // a slow call must not hold a large list
		}
		return cmp.Or(c.judge(ctx, x, o, live), c.withdrawn(x.Caller))
	})
	x.Recheck = append(x.Recheck, func(ctx context.Context, caller *policy.Caller, current *policy.Policy) error {
		if err := c.plugin.config.Review.Err(); err != nil {
			return err
		}
		if now := c.plugin.config.Review.Now(); !now.Before(c.manifest.ExpiresAt) || current.Version != live.policyVersion {
			live.policyVersion = current.Version
			if err := c.judge(ctx, x, o, live); err != nil {
				return err
			}
		}
		return cmp.Or(c.withdrawn(caller), c.plugin.inDate(o.deployment))
	})
	if x != c.x {
		x.Done = append(x.Done, func(*denial.Error) {
			c.dispatched = c.dispatched || x.Written()
			c.conclude(x, x.Written())
		})
	}
}

// withdrawn denies a call whose manifest has ceased to cover it while it waited.
func (c *check) withdrawn(caller *policy.Caller) error {
	if state, _ := c.plugin.config.Review.Manifest(c.manifest.ID); state.Status != review.Approved || !c.manifest.Covers(caller) {
		return denial.ManifestRevoked.Hintf("manifest %s ceased to cover this caller while the call waited; send the call again to learn what it needs now", c.manifest.ID)
	}
	return nil
}

// unobserved notes why the server could not be observed, and returns err.
func (c *check) unobserved(x *chain.Exchange, err error) error {
	c.deflection, _ = errors.AsType[*deflection](err)
	if refusal := denial.From(err); refusal.Decision == denial.DenyContractDrift && c.manifest != nil {
		c.latest = &receipts.CapabilityCheck{
			ManifestID: c.manifest.ID, CheckedAt: c.plugin.config.Review.Now(), Approved: c.manifest.Capability(),
			Live:        receipts.Capability{PolicyVersion: x.Policy.Version},
			Differences: []receipts.Difference{{Field: "attestation", Actual: string(refusal.Reason)}}, Decision: refusal.Decision,
		}
	}
	return err
}

// judge compares the manifest with live, and returns the denial if there is one.
func (c *check) judge(ctx context.Context, x *chain.Exchange, o *observation, live *capability) error {
	p, m := c.plugin, c.manifest
	if err := p.current(ctx, x, o.deployment); err != nil {
		return c.unobserved(x, err)
	}
	differences := compare(m, live)
	if stops(differences, x.Binding.MCP, x.Call.Tool, live) {
		c.note(live, differences, denial.DenyContractDrift)
		return c.drift(ctx, x, live, differences)
	}
	if c.note(live, differences, receipts.DispatchAllowed); !c.latest.CheckedAt.Before(m.ExpiresAt) {
		c.latest.Decision = denial.NewApprovalRequired
		return c.refer(ctx, x, live, denial.ManifestExpired.Hintf("manifest %s expired at %s", m.ID, stamp(m.ExpiresAt)))
	}
	if err := p.strayRules(x, o); err != nil {
		c.latest.Decision = denial.DispatchBlocked
		return err
	}
	if !o.left.IsZero() && o.left.Before(x.Departed) {
		c.latest.ObservedAt = o.at
	}
	if len(differences) == 0 {
		p.matched(ctx, x, m, o)
	} else if _, err := p.ask(ctx, x, live, m); err != nil {
		p.config.Logger.Warn().Err(err).Str("server", x.Binding.Name()).Msg("no review could be opened for a change of wording")
	}
	return nil
}

func (c *check) drift(ctx context.Context, x *chain.Exchange, live *capability, differences []receipts.Difference) error {
	var fields []string
	for _, d := range differences {
		fields = append(fields, d.Field)
	}
	refusal := denial.With(denial.ContractDrift.Hintf("the tool %q is no longer what was approved in manifest %s (%s), so the call was not sent",
		c.manifest.Method.Name, c.manifest.ID, strings.Join(slices.Compact(fields), ", ")), struct {
		ManifestID  string                `json:"manifest_id"`
		Differences []receipts.Difference `json:"differences"`
		Dispatched  bool                  `json:"dispatched"`
	}{c.manifest.ID, differences, c.dispatched})
	if live.tool == nil {
		refusal.Hint += ": " + live.whyAbsent()
		return refusal
	}
	return c.refer(ctx, x, live, refusal)
}

// refer opens or joins the review that could lift refusal, and says where it stands.
func (c *check) refer(ctx context.Context, x *chain.Exchange, live *capability, refusal *denial.Error) error {
	r, err := c.plugin.ask(ctx, x, live, c.manifest)
	if err != nil {
		refusal.Hint += ". No review could be opened: " + denial.From(err).Hint
		return errors.Join(refusal, err)
	}
	switch refusal.ReviewID = r.ID; {
	case r.Status != review.Rejected:
		refusal.Hint += fmt.Sprintf(". A person must decide; they can start with `waybill review show %s`", r.ID)
	case r.Alternative != "":
		refusal.Hint += fmt.Sprintf(". A reviewer rejected it, and chose the tool %q as a safer way", r.Alternative)
		return denial.With(refusal, map[string]map[string]string{"safer_alternative": {"method": r.Alternative}})
	default:
		refusal.Hint += ". A reviewer rejected it, so do not try again"
	}
	return refusal
}

func (c *check) note(live *capability, differences []receipts.Difference, decision receipts.Decision) {
	c.latest = &receipts.CapabilityCheck{CheckedAt: c.plugin.config.Review.Now(), Live: live.evidence(), Differences: differences, Decision: decision}
	if c.manifest != nil {
		c.latest.ManifestID, c.latest.Approved = c.manifest.ID, c.manifest.Capability()
	}
}

// conclude puts the newest evidence in x's receipt.
func (c *check) conclude(x *chain.Exchange, dispatched bool) {
	evidence := c.latest
	if evidence == nil {
		return
	}
	if x != c.x {
		evidence = new(*evidence) // the whole call may end with the same
	}
	evidence.Dispatched, x.Record.CapabilityCheck = dispatched, evidence
}
