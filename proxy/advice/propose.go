package advice

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/resolver"
)

// ErrCovered means that the policy no longer denies a request for the reason in its receipt.
var ErrCovered = errors.New("the policy file already allows this")

// ErrNeedsPath means that a path was denied, and the receipt does not hold it.
var ErrNeedsPath = errors.New("the receipt does not hold the path, because paths can hold tokens")

// DefaultRenewal is how long an expired binding is renewed for.
const DefaultRenewal = 30 * 24 * time.Hour

// Choices supply what a receipt cannot tell.
type Choices struct {
	Now time.Time
	// Path is the prefix to allow, for a denied path or redirect.
	Path policy.PathPrefix
	// Scheme is that of a new binding, which a refused CONNECT does not show.
	Scheme policy.Scheme
	// Renewal is how long an expired binding is renewed for, and 0 for DefaultRenewal.
	Renewal time.Duration
}

// Propose returns the smallest edit of p that lifts the denial in a receipt.
// The error is ErrCovered if p needs none.
func Propose(p *policy.Policy, r *receipts.Record, c Choices) (*Edit, error) {
	if name, ok := strings.CutPrefix(r.RequestedOrigin, "dns://"); ok && r.Kind == receipts.KindDNSRefusal {
		// A query says nothing of what was to follow, so the usual is proposed.
		request := *r
		request.Kind, request.RequestedOrigin = receipts.KindReceipt, string(cmp.Or(c.Scheme, policy.HTTPS))+"://"+strings.TrimSuffix(name, ":53")
		r = &request
	}
	if r.Kind != receipts.KindReceipt || !denied(r) {
		return nil, fmt.Errorf("%s is not the receipt of a denied request", r.ID)
	}
	o, _, err := policy.ParseURL(r.RequestedOrigin)
	if err != nil || !Editable(r.Reason) {
		return nil, fmt.Errorf("the reason is %s, and %s", r.Reason, cmp.Or(byHand[r.Reason], "no edit of a binding lifts that"))
	}
	e := newEditor(p)
	if r.Reason == denial.NoBinding.Reason {
		o.Scheme = cmp.Or(c.Scheme, o.Scheme)
		return e.bind(o, r)
	}
	m, _ := p.Decide(policy.Query{Origin: o, Method: r.Method, Target: r.Path, Now: c.Now})
	b := m.Binding
	switch {
	case b == nil && r.Reason == denial.AddressNotAllowed.Reason:
		return e.bind(o, r)
	case b == nil:
		return nil, fmt.Errorf("the policy file no longer has a binding for %s", o)
	}
	var summary string
	switch r.Reason {
	case denial.MethodNotAllowed.Reason:
		summary, err = e.allowMethod(b, r.Method)
	case denial.PathNotAllowed.Reason:
		summary, err = e.allowPath(b, o, cmp.Or(string(c.Path), r.Path))
	case denial.AddressNotAllowed.Reason:
		summary, err = e.allowAddresses(b, r.ResolvedAddresses)
	case denial.PinMismatch.Reason:
		summary, err = e.allowKey(b, r.TLSSPKISHA256)
	case denial.BindingExpired.Reason:
		summary, err = e.renew(b, c)
	case denial.RedirectNotAllowed.Reason:
		summary, err = e.allowRedirect(b, o, r.ProposedOrigin, cmp.Or(string(c.Path), r.ProposedPath, "/"))
	}
	if err != nil {
		return nil, err
	}
	return e.finish(summary)
}

// Editable reports whether Propose has an edit for a denial with this reason.
func Editable(reason receipts.Reason) bool { return slices.Contains(editable, reason) }

var editable = []receipts.Reason{
	denial.NoBinding.Reason, denial.MethodNotAllowed.Reason, denial.PathNotAllowed.Reason, denial.AddressNotAllowed.Reason,
	denial.PinMismatch.Reason, denial.BindingExpired.Reason, denial.RedirectNotAllowed.Reason,
}

var byHand = map[receipts.Reason]string{
	denial.RoleRequired.Reason:        "a role opens every binding that names it, so grant it by hand under clients",
	denial.RouteUnavailable.Reason:    "the receipt cannot tell what that route is, so add it by hand under routes",
	denial.BodyClassNotAllowed.Reason: "receipts hold nothing of a body, so add by hand the field or type that the denial's hint named",
	denial.HopLimit.Reason:            "the server may be looping; if it is not, raise max_hops by hand",
	denial.ClientNotAllowed.Reason:    "the receipt cannot tell who that client is, so add it by hand under clients",
}

func denied(r *receipts.Record) bool { return r.BoundaryResult == receipts.BoundaryBlocked }

func (e *editor) bind(o policy.Origin, r *receipts.Record) (*Edit, error) {
	if bound := e.policy.BindingsAt(o.Host, o.Port); len(bound) > 0 {
		if bound[0].Scheme == o.Scheme || r.Method == http.MethodConnect || r.Method == "" {
			return nil, ErrCovered
		}
		return nil, fmt.Errorf("%s is bound as %s on line %d, and a host and port have one scheme", o.Authority(), bound[0].Scheme, bound[0].Line())
	}
	d, summary, err := e.draftFor(o, r.ResolvedAddresses)
	if err != nil {
		return nil, err
	}
	if o.Scheme != policy.TCP && nameable(r.Method) && r.Method != http.MethodConnect {
		d.Methods = []string{r.Method}
	}
	e.add(d)
	return e.finish(summary)
}

// draftFor binds o, with its addresses if they are known and none is public.
func (e *editor) draftFor(o policy.Origin, addrs []netip.Addr) (d *Draft, summary string, err error) {
	if addr, literal := o.Host.Addr(); literal {
		addrs = []netip.Addr{addr}
	} else if len(addrs) == 0 {
		addrs = e.policy.DNS.Hosts[string(o.Host)]
	}
	d, summary = newDraft(o), "bind "+o.String()
	if len(addrs) > 0 && !anyAllowed(nil, addrs) {
		d.Ranges, err = rangesFor(addrs)
		summary += ", which is not a public address"
	}
	return d, summary, err
}

func anyAllowed(ranges resolver.Ranges, addrs []netip.Addr) bool {
	return slices.ContainsFunc(addrs, func(a netip.Addr) bool { return ranges.Check(a) == nil })
}

// metadataServices are where clouds hand out credentials, beside link-local addresses.
var metadataServices = []netip.Addr{netip.MustParseAddr("fd00:ec2::254"), netip.MustParseAddr("100.100.100.200")}

func rangesFor(addrs []netip.Addr) (ranges []string, err error) {
	for _, addr := range addrs {
		if addr = addr.Unmap(); addr.IsLinkLocalUnicast() || addr.IsUnspecified() || addr.IsMulticast() || slices.Contains(metadataServices, addr) {
			return nil, fmt.Errorf("%s is no ordinary server's address, and may hand out this machine's credentials; if you mean it, edit the policy by hand", addr)
		}
		ranges = append(ranges, netip.PrefixFrom(addr, addr.BitLen()).String())
	}
	return ranges, nil
}

func (e *editor) allowMethod(b *policy.Binding, method string) (string, error) {
	if !nameable(method) {
		return "", fmt.Errorf("a policy cannot name the method %q, because its methods are upper case", method)
	}
	if len(b.Methods) == 0 || slices.Contains(b.Methods, policy.Method(method)) {
		return "", ErrCovered
	}
	e.extend(e.open(b), "methods", scalars(b.Methods), []string{scalar(method)})
	return fmt.Sprintf("allow %s on %s", method, b.Name()), nil
}

func (e *editor) allowPath(b *policy.Binding, o policy.Origin, path string) (string, error) {
	if path == "" && len(b.Paths) > 0 {
		return "", ErrNeedsPath
	}
	var prefix policy.PathPrefix
	if err := prefix.UnmarshalText([]byte(cmp.Or(path, "/"))); err != nil {
		return "", err
	}
	if _, refusal := e.policy.Decide(policy.Query{Origin: o, Target: string(prefix)}); refusal == nil || refusal.Cause != denial.PathNotAllowed {
		return "", ErrCovered
	}
	e.extend(e.open(b), "paths", scalars(b.Paths), []string{scalar(string(prefix))})
	return fmt.Sprintf("allow paths under %s on %s", prefix, b.Name()), nil
}

func (e *editor) allowAddresses(b *policy.Binding, addrs []netip.Addr) (string, error) {
	if len(addrs) == 0 {
		return "", errors.New("the receipt holds no address")
	}
	if anyAllowed(b.Ranges, addrs) {
		return "", ErrCovered
	}
	ranges, err := rangesFor(addrs)
	e.extend(e.open(b), "allowed_ip_ranges", scalars(b.Ranges), scalars(ranges))
	summary := fmt.Sprintf("let %s reach %s", b.Name(), flowList(ranges))
	if len(b.Ranges) == 0 {
		summary += " instead of public addresses"
	}
	return summary, err
}

func (e *editor) allowKey(b *policy.Binding, seen string) (string, error) {
	pin, err := pinning.ParsePin(seen)
	if err != nil {
		return "", errors.New("the receipt holds no key")
	}
	if len(b.Pins) == 0 || slices.Contains(b.Pins, pin) {
		return "", ErrCovered
	}
	e.extend(e.open(b), "tls_spki_sha256", scalars(b.Pins), []string{scalar(pin.String())})
	return fmt.Sprintf("trust the key %s for %s; confirm it with the server's owner first", pin, b.Name()), nil
}

func (e *editor) renew(b *policy.Binding, c Choices) (string, error) {
	if !b.Expired(c.Now) {
		return "", ErrCovered
	}
	until := c.Now.Add(cmp.Or(c.Renewal, DefaultRenewal)).UTC().Format(time.RFC3339)
	e.set(e.open(b), "expires_at", until)
	return fmt.Sprintf("renew %s until %s", b.Name(), until), nil
}

func (e *editor) allowRedirect(b *policy.Binding, from policy.Origin, proposed, path string) (string, error) {
	to, _, err := policy.ParseURL(proposed)
	if err != nil {
		return "", errors.New("the redirect did not lead to an http or https URL")
	}
	rule := policy.RedirectRule{}
	if err := rule.Path.UnmarshalText([]byte(path)); err != nil {
		return "", err
	}
	if to != from {
		rule.Origin = to
	}
	var steps []string
	if !b.AllowsRedirect(from, to, path) {
		old, item := scalars(b.Redirects.Allow), scalar(rule.String())
		if _, section := lookup(e.open(b), "redirects"); section != nil && section.Kind == yaml.MappingNode {
			e.extend(section, "allow", old, []string{item})
		} else {
			e.set(e.open(b), "redirects", redirectsValue(append(old, item), b.Redirects.MaxHops))
		}
		steps = append(steps, fmt.Sprintf("let %s redirect to %s", b.Name(), rule))
	}
	if len(e.policy.BindingsAt(to.Host, to.Port)) == 0 {
		d, step, err := e.draftFor(to, nil)
		if err != nil {
			return "", err
		}
		if rule.Path != "/" {
			d.Paths = []string{string(rule.Path)}
		}
		e.add(d)
		steps = append(steps, step)
	}
	if len(steps) == 0 {
		return "", fmt.Errorf("%w redirect; if it is still denied, the binding of %s is the cause", ErrCovered, to)
	}
	return strings.Join(steps, ", and "), nil
}
