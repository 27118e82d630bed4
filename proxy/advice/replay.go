package advice

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/receipts"
)

// A Verdict is Allowed, Undecided, Unenforced or the reason for a denial.
type Verdict string

// The verdicts that are not a denial.
const (
	Allowed Verdict = "allowed"
	// Undecided means that the verdict depends on more of the path than was recorded.
	Undecided Verdict = "depends_on_path"
	// Unenforced is a request that passed because its caller was learning.
	Unenforced Verdict = "not_enforced"
)

// A Difference is a kind of past request that a policy would decide otherwise.
type Difference struct {
	Request
	Count int `json:"count"`
	// ReceiptID is the latest such request.
	ReceiptID receipts.ID `json:"receipt_id"`
}

// A Request is what the receipts in one Difference share.
type Request struct {
	Principal string  `json:"principal,omitzero"`
	Method    string  `json:"method,omitzero"`
	Origin    string  `json:"requested_origin"`
	Path      string  `json:"path,omitzero"`
	Was       Verdict `json:"was"`
	WouldBe   Verdict `json:"would_be"`
}

// Paths may all differ, so past maxByPath differences the new ones share otherPaths.
const maxByPath, otherPaths = 10_000, "*"

// A Replay decides past requests again under one policy, with learning off.
type Replay struct {
	// Requests counts those that were decided again.
	Requests int

	policy      *policy.Policy
	now         time.Time
	differences map[Request]Difference
}

// NewReplay decides as p would at the moment now.
func NewReplay(p *policy.Policy, now time.Time) *Replay {
	return &Replay{policy: p, now: now, differences: map[Request]Difference{}}
}

// replayable are the denials whose cause is all in the receipt.
var replayable = append([]receipts.Reason{
	denial.ClientNotAllowed.Reason, denial.RoleRequired.Reason, denial.RouteUnavailable.Reason,
	denial.HopLimit.Reason, denial.BodyClassNotAllowed.Reason,
}, editable...)

// Observe takes one record of the log.
func (y *Replay) Observe(r *receipts.Record) {
	o, _, err := policy.ParseURL(r.RequestedOrigin)
	if r.Kind != receipts.KindReceipt || r.Purpose != "" || err != nil || denied(r) && !slices.Contains(replayable, r.Reason) {
		return
	}
	// A client that was known, and then was not, lost its run or its certificate on the way.
	if r.Reason == denial.ClientNotAllowed.Reason && r.Principal != "" {
		return
	}
	y.Requests++
	was := Allowed
	if denied(r) {
		was = Verdict(r.Reason)
	} else if Learned(r) {
		was = Unenforced
	}
	// A recorded path may be only the start of the request's, so each longer prefix is tried too.
	would := y.decide(r, o, r.Path)
	for _, b := range y.policy.BindingsAt(o.Host, o.Port) {
		for _, prefix := range b.Paths {
			if len(prefix) > len(r.Path) && strings.HasPrefix(string(prefix), strings.TrimSuffix(r.Path, "/")+"/") &&
				(y.decide(r, o, string(prefix)) == Allowed) != (would == Allowed) {
				would = Undecided
				break
			}
		}
		if would == Undecided {
			break
		}
	}
	same := denied(r) == (would != Allowed)
	if would == Undecided {
		same = r.PolicyDigest == y.policy.Digest
	}
	if !same {
		key := Request{r.Principal, r.Method, r.RequestedOrigin, r.Path, was, would}
		if _, listed := y.differences[key]; !listed && key.Path != "" && len(y.differences) >= maxByPath {
			key.Path = otherPaths
		}
		y.differences[key] = Difference{key, y.differences[key].Count + 1, r.ID}
	}
}

func (y *Replay) decide(r *receipts.Record, o policy.Origin, path string) Verdict {
	caller := y.caller(r)
	if caller == nil {
		return Verdict(denial.ClientNotAllowed.Reason)
	}
	caller.LearnUntil = time.Time{}
	q := policy.Query{Caller: caller, Origin: o, Method: r.Method, Target: path, Now: y.now}
	decide := y.policy.Decide
	if r.Method == http.MethodConnect || r.Method == "" {
		decide = y.policy.Connect
	}
	m, refusal := decide(q)
	if refusal != nil {
		return Verdict(refusal.Reason)
	}
	b := m.Binding
	pin, noKey := pinning.ParsePin(r.TLSSPKISHA256)
	to, _, noRedirect := policy.ParseURL(r.ProposedOrigin)
	var cause denial.Cause
	switch {
	case r.Inspection == receipts.Tunnel && o.Scheme == policy.TCP && !b.Tunnel():
		cause = denial.NoBinding
	case len(r.ResolvedAddresses) > 0 && !b.Route.NamesOnly && !anyAllowed(b.Ranges, r.ResolvedAddresses):
		cause = denial.AddressNotAllowed
	case noKey == nil && len(b.Pins) > 0 && !slices.Contains(b.Pins, pin) && (denied(r) || r.PolicyDigest != y.policy.Digest):
		cause = denial.PinMismatch
	case r.Reason == denial.BodyClassNotAllowed.Reason && b.HasBodyRules():
		cause = denial.BodyClassNotAllowed
	case b.Tunnel():
	case noRedirect != nil && r.Reason == denial.RedirectNotAllowed.Reason, noRedirect == nil && !y.redirects(r, b, o, to):
		cause = denial.RedirectNotAllowed
	case noRedirect == nil && r.RedirectsObserved != nil && *r.RedirectsObserved > b.MaxHops:
		cause = denial.HopLimit
	}
	return cmp.Or(Verdict(cause.Reason), Allowed)
}

// redirects reports whether b would let the receipt's redirect through. One that
// passed, to a path that was not recorded, is taken to match a rule for its origin.
func (y *Replay) redirects(r *receipts.Record, b *policy.Binding, from, to policy.Origin) bool {
	if len(y.policy.BindingsAt(to.Host, to.Port)) == 0 {
		return false
	}
	return b.AllowsRedirect(from, to, r.ProposedPath) || !denied(r) && slices.ContainsFunc(b.Redirects.Allow, func(rule policy.RedirectRule) bool {
		return strings.HasPrefix(string(rule.Path), r.ProposedPath) && b.AllowsRedirect(from, to, string(rule.Path))
	})
}

// caller is who the policy would take the receipt's client for.
func (y *Replay) caller(r *receipts.Record) *policy.Caller {
	byCertificate := slices.ContainsFunc(y.policy.ClientsNamed(r.Principal), func(c *policy.Client) bool {
		return (c.CertificateName != "" || c.SPIFFEID != "") && c.Admits(r.ClientAddress)
	})
	if r.RunID != "" || byCertificate {
		caller, _ := y.policy.ForRun(policy.Caller{Principal: r.Principal, Tenant: r.Tenant})
		return caller
	}
	caller, _ := y.policy.Identify(r.ClientAddress, nil)
	return caller
}

// Differences lists what would be decided otherwise, by origin.
func (y *Replay) Differences() []Difference {
	return slices.SortedFunc(maps.Values(y.differences), func(a, b Difference) int {
		return cmp.Or(cmp.Compare(a.Origin, b.Origin), cmp.Compare(a.Path, b.Path), cmp.Compare(a.Method, b.Method), cmp.Compare(a.ReceiptID, b.ReceiptID))
	})
}
