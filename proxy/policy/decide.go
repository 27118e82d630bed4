package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/waybill-proxy/waybill/proxy/denial"
)

// A Query asks whether a caller may reach a destination.
type Query struct {
	Caller *Caller
	Origin Origin
	// Target is the request target as it came, in origin form and with its query.
	Method, Target string
	Now            time.Time
}

// A Match is the rule that decided a query.
type Match struct {
	// Binding is set with a denial too, if the host and port have one.
	Binding *Binding
	// Path is what the receipt may record of the target.
	Path string
}

// Connect decides on a stream to the query's host and port, whatever its scheme.
// For a tunnel that is the whole verdict. For an inspected binding it says only
// that the host is bound, and Decide judges each request inside.
func (p *Policy) Connect(q Query) (Match, *denial.Error) {
	s := p.sites.find(q.Origin.Host, q.Origin.Port)
	if s == nil {
		return p.unbound(q, "")
	}
	if s.first.Tunnel() {
		return Match{Binding: s.first}, s.first.admits(q)
	}
	return Match{Binding: s.first}, nil
}

// Decide gives the policy's verdict on one request. It allocates nothing when
// a binding allows an ordinary one.
func (p *Policy) Decide(q Query) (Match, *denial.Error) {
	s := p.sites.find(q.Origin.Host, q.Origin.Port)
	if s == nil {
		return p.unbound(q, q.Origin.Scheme)
	}
	if s.first.Scheme != q.Origin.Scheme {
		return Match{Binding: s.first}, denial.NoBinding.Hintf("%s is bound as %s, not %s; use that, or change the binding's scheme",
			q.Origin.Authority(), s.first.Scheme, q.Origin.Scheme)
	}
	rule, fault := s.match(q.Target)
	b := rule.binding
	m := Match{b, b.recordPath(q.Target, rule.prefix)}
	if fault == pathUnlisted {
		return m, denial.PathNotAllowed.Hintf("no binding for %s covers this path; to allow it, add %s to paths in the binding %s",
			q.Origin.Authority(), suggestPrefix(q.Target), b.Name())
	}
	if fault == pathAmbiguous {
		return m, denial.PathNotAllowed.Hintf("a server could read this path as one under other rules, because of a dot segment, " +
			"an escape, its case or its slashes; send the path in its plain form")
	}
	if err := b.admits(q); err != nil {
		return m, err
	}
	if len(b.Methods) > 0 && !slices.Contains(b.Methods, Method(q.Method)) {
		return m, denial.MethodNotAllowed.Hintf("the binding %s does not allow %.40s; to allow it, write methods: [%s, %.40[2]s]",
			b.Name(), q.Method, join(b.Methods))
	}
	return m, nil
}

// admits checks what holds for every use of the binding.
func (b *Binding) admits(q Query) *denial.Error {
	switch {
	case q.Caller == nil:
		return denial.ClientNotAllowed.Hintf("the caller is not known")
	case len(b.Roles) > 0 && !slices.ContainsFunc(b.Roles, func(role Name) bool { return slices.Contains(q.Caller.Roles, string(role)) }):
		return denial.RoleRequired.Hintf("the binding %s needs one of the roles [%s], which %s lacks; to grant one, add it to roles in that principal's clients entry",
			b.Name(), join(b.Roles), q.Caller.Principal)
	case b.Route.missing:
		return denial.RouteUnavailable.Hintf("the binding %s is approved for the route %s, which this node lacks; add it under routes, or use a node that has it",
			b.Name(), b.Route.Name)
	case b.Expired(q.Now):
		return denial.BindingExpired.Hintf("the binding %s expired at %s; to renew it, review it and set a later expires_at",
			b.Name(), b.ExpiresAt.Format(time.RFC3339))
	}
	return nil
}

// Expired reports whether the binding has run out. With no clock, one that can has.
func (b *Binding) Expired(now time.Time) bool {
	return !b.ExpiresAt.IsZero() && (now.IsZero() || !now.Before(b.ExpiresAt))
}

// Learning reports whether the caller may reach public addresses that no binding covers.
func (c *Caller) Learning(now time.Time) bool {
	return c != nil && !now.IsZero() && now.Before(c.LearnUntil)
}

// unbound decides where no binding does. known is the scheme, if that is more than a guess.
func (p *Policy) unbound(q Query, known Scheme) (Match, *denial.Error) {
	o, learning := q.Origin, q.Caller.Learning(q.Now)
	if learning && !p.ownRoute.NamesOnly {
		o.Scheme = known
		return Match{Binding: &Binding{
			Scheme: o.Scheme, Host: string(o.Host), Port: o.Port, Inspect: o.Scheme != TCP,
			Route: p.ownRoute, MaxHops: learnedHops, Learned: true,
			Fingerprint: "learned " + o.String() + " " + p.ownRoute.digest() + p.trustDigest,
		}}, nil
	}
	why := ""
	if learning {
		why = " (learning is off on a names_only route, where addresses cannot be checked)"
	} else if known == "" && o.Scheme != TCP && o.Port != o.Scheme.DefaultPort() {
		why = " (which needs scheme: tcp if it does not speak HTTP)"
	}
	return Match{}, denial.NoBinding.Hintf("no binding covers %s%s; to allow it, add under bindings: - %s", o.Authority(), why, BindingLine(o))
}

// RefuseAddress is the denial of an address of o that the binding's ranges refused, and why they did.
func (b *Binding) RefuseAddress(o Origin, address netip.Addr, why error) *denial.Error {
	only := netip.PrefixFrom(address, address.BitLen()).String()
	if !b.Learned {
		return denial.AddressNotAllowed.Hintf("%s resolves to an address that binding %s does not allow: %v. If that is intended, add %s to its allowed_ip_ranges",
			o.Host, b.Name(), why, only)
	}
	// The policy does not hold a learned binding, so there is none to edit.
	if address.Is6() {
		only = strconv.Quote(only)
	}
	return denial.AddressNotAllowed.Hintf("no binding covers %s, and learning reaches only public addresses: %v. If that is intended, add under bindings: - {%s, allowed_ip_ranges: [%s]}",
		o.Authority(), why, bindingKeys(o), only)
}

// learnedHops is as many redirects as the most patient common client follows.
const learnedHops = 30

// BindingLine writes the shortest binding for an origin whose scheme may be unknown.
func BindingLine(o Origin) string { return "{" + bindingKeys(o) + "}" }

func bindingKeys(o Origin) string {
	line := "host: " + string(o.Host)
	if strings.ContainsAny(string(o.Host), ":*") {
		line = "host: " + strconv.Quote(string(o.Host))
	}
	o.Scheme = cmp.Or(o.Scheme, HTTPS)
	if o.Scheme != HTTPS {
		line += ", scheme: " + string(o.Scheme)
	}
	if o.Port != o.Scheme.DefaultPort() {
		line += fmt.Sprintf(", port: %d", o.Port)
	}
	return line
}

// suggestPrefix is the first segment of a target, for a hint.
func suggestPrefix(target string) string {
	path, _, _ := strings.Cut(pathOf(target), "#")
	return fmt.Sprintf("%.100q", firstSegments(path, 1))
}

func join[S ~string](items []S) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = string(item)
	}
	return strings.Join(words, ", ")
}
