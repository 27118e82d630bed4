package advice

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/resolver"
)

// An Explanation is what a policy would do with a request, short of connecting.
type Explanation struct {
	Origin    string            `json:"requested_origin"`
	Method    string            `json:"method,omitzero"`
	Principal string            `json:"principal"`
	Decision  receipts.Decision `json:"decision"`
	Reason    receipts.Reason   `json:"reason,omitzero"`
	Hint      string            `json:"hint,omitzero"`
	// Binding and Line name the binding that decided, if one did.
	Binding   string       `json:"binding,omitzero"`
	Line      int          `json:"line,omitzero"`
	Route     string       `json:"proxy_route,omitzero"`
	Addresses []netip.Addr `json:"resolved_addresses,omitzero"`
	// Then lists what is checked or done only once the request is made.
	Then []string `json:"then,omitzero"`
}

// lookupTime bounds the wait for DNS, without which the rest can still be told.
const lookupTime = 3 * time.Second

// Explain decides on q. It looks the host up only if a binding allows the request.
func Explain(ctx context.Context, p *policy.Policy, q policy.Query) Explanation {
	e := Explanation{Origin: q.Origin.String(), Principal: q.Caller.Principal, Decision: receipts.DispatchAllowed}
	if q.Origin.Scheme != policy.TCP {
		e.Method = q.Method
	}
	m, refusal := p.Decide(q)
	if b := m.Binding; b != nil && refusal != nil {
		e.Binding, e.Line = b.Name(), b.Line()
	} else if b != nil {
		e.Binding, e.Line, e.Route, e.Then = b.Name(), b.Line(), b.Route.Name, laterChecks(b)
		if !b.Route.NamesOnly {
			refusal = e.checkAddresses(ctx, p, b, q.Origin)
		}
	}
	if refusal != nil {
		e.Decision, e.Reason, e.Hint, e.Then = refusal.Decision, refusal.Reason, refusal.Hint, nil
	}
	return e
}

func (e *Explanation) checkAddresses(ctx context.Context, p *policy.Policy, b *policy.Binding, o policy.Origin) *denial.Error {
	ctx, cancel := context.WithTimeout(ctx, lookupTime)
	defer cancel()
	var answer resolver.Answer
	r, err := p.NewResolver(time.Now)
	if err == nil {
		answer, err = r.Resolve(ctx, string(o.Host), 0)
	}
	if err != nil {
		e.Then = append(e.Then, fmt.Sprintf("its address must be allowed, and could not be looked up now: %v", err))
		return nil
	}
	if e.Addresses = answer.Addrs; anyAllowed(b.Ranges, answer.Addrs) {
		return nil
	}
	return b.RefuseAddress(o, answer.Addrs[0], b.Ranges.Check(answer.Addrs[0]))
}

func laterChecks(b *policy.Binding) (then []string) {
	add := func(applies bool, format string, args ...any) {
		if applies {
			then = append(then, fmt.Sprintf(format, args...))
		}
	}
	add(b.Learned, "nothing is enforced but a public address, because this caller is learning")
	add(b.Tunnel(), "it passes as a tunnel, which Waybill does not read")
	add(b.Route.Parent != nil, "it leaves through the parent %s", b.Route.ParentURL)
	add(len(b.Pins) > 0, "the server's key must be one of %s", flowList(scalars(b.Pins)))
	add(b.HasBodyRules(), "a body must belong to %s", flowList(scalars(b.BodyClasses)))
	add(b.MCP != nil, "it is governed as MCP: only the endpoint and OAuth paths are open, and each tool needs a manifest")
	if b.Credential != nil {
		add(true, "Waybill adds the %s header", b.Credential.Header)
	}
	if !b.Tunnel() && !b.Learned {
		add(len(b.Redirects.Allow) == 0, "a redirect is denied")
		add(len(b.Redirects.Allow) > 0, "up to %d redirects may lead to %s", b.MaxHops, flowList(scalars(b.Redirects.Allow)))
	}
	add(!b.ExpiresAt.IsZero(), "the binding expires at %s", b.ExpiresAt.Format(time.RFC3339))
	return then
}

// ParseURL reads a URL as a person types it, where a bare host means https.
func ParseURL(text string) (policy.Origin, string, error) {
	if scheme, _, ok := strings.Cut(text, "://"); !ok || strings.ContainsAny(scheme, "/?") {
		text = "https://" + text
	}
	return policy.ParseURL(text)
}
