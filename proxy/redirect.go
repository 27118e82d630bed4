package proxy

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/proxy/wire"
)

// gateRedirect lets a redirect reach the client only if the binding lists its
// destination. The client follows it, and resumeRedirect knows the next request.
func (x *exchange) gateRedirect(resp *http.Response) error {
	locations := resp.Header["Location"]
	if resp.StatusCode/100 != 3 || resp.StatusCode == http.StatusNotModified || locations == nil {
		return nil
	}
	r, b := x.Record, x.Binding
	hop := review.Hop{From: x.id, Origin: x.Origin.String(), Count: x.hop.Count + 1, Max: min(b.MaxHops, cmp.Or(x.hop.Max, b.MaxHops))}
	r.RedirectsObserved, r.RedirectStatus = &hop.Count, resp.StatusCode

	to, target, ok := x.locate(locations)
	if !ok {
		return x.redirectDenial(denial.RedirectNotAllowed, "%s redirected to a Location that is not one clear http or https URL", x.Origin)
	}
	r.ProposedHost, r.ProposedOrigin, r.ProposedPath = string(to.Host), to.String(), b.RecordPath(target)
	place := to.String()
	if to == x.Origin {
		place = "another of its own paths"
	}
	if !b.AllowsRedirect(x.Origin, to, target) {
		return x.redirectDenial(denial.RedirectNotAllowed, "%s redirected to %s, which binding %s does not list. If that is intended, add to it: redirects: {allow: [%q]}%s",
			x.Origin, place, b.Name(), redirectRule(x.Origin, to, target), x.unbound(to, target, resp.StatusCode))
	}
	if hop.Count > hop.Max {
		return x.redirectDenial(denial.HopLimit, "this is redirect %d in a row, and max_hops allows %d", hop.Count, hop.Max)
	}
	if missing := x.unbound(to, target, resp.StatusCode); missing != "" {
		return x.redirectDenial(denial.RedirectNotAllowed, "%s redirected to %s, which binding %s lists%s", x.Origin, place, b.Name(), missing)
	}
	hop.Crossed, hop.Credentials = x.hop.Crossed || to != x.Origin, x.credentialMarks()
	return x.server.config.Review.PutHop(x.ctx, x.hopKey(to, target), hop)
}

// locate resolves a Location as the client will.
func (x *exchange) locate(locations []string) (to policy.Origin, target string, ok bool) {
	// Some clients take a backslash for a slash, and some drop tabs.
	if beforeQuery, _, _ := strings.Cut(locations[0], "?"); len(locations) > 1 || strings.ContainsAny(beforeQuery, "\\\t") {
		return to, "", false
	}
	base, err := url.Parse(x.Origin.String() + wire.EscapeStray(x.Request.RequestURI))
	if err != nil {
		return to, "", false
	}
	given, err := url.Parse(locations[0])
	if err != nil || given.Host == "" && strings.HasPrefix(locations[0], "//") {
		return to, "", false
	}
	next := base.ResolveReference(given)
	to.Scheme = policy.Scheme(next.Scheme)
	to.Host, to.Port, err = policy.ParseAuthority(next.Host, to.Scheme.DefaultPort())
	return to, next.RequestURI(), err == nil && to.Scheme.DefaultPort() != 0
}

// redirectRule is the entry of redirects.allow that would cover a destination.
// It goes one segment deep at most, since a path can hold a secret.
func redirectRule(from, to policy.Origin, target string) string {
	if from != to {
		return to.Prefix()
	}
	path, _, _ := strings.Cut(target, "?")
	if end := strings.IndexByte(path[1:], '/'); end >= 0 {
		return path[:end+2]
	}
	return path
}

// unbound says why the request that follows a redirect would be denied, if it would.
func (x *exchange) unbound(to policy.Origin, target string, status int) string {
	q := x.grant.query
	q.Origin, q.Target, q.Now = to, target, x.server.config.Now()
	q.Method = policy.MethodAfterRedirect(q.Method, status)
	p := x.server.Policy()
	match, refusal := p.Connect(q)
	if refusal == nil && !match.Binding.Tunnel() {
		_, refusal = p.Decide(q)
	}
	if refusal == nil {
		return ""
	}
	return ". The destination must pass the gate too, and does not: " + refusal.Hint
}

// redirectDenial describes a redirect that was stopped. request_sent speaks of
// the proposed host.
func (x *exchange) redirectDenial(cause denial.Cause, format string, args ...any) *denial.Error {
	return denial.With(cause.Hintf(format, args...), struct {
		Error          string `json:"error"`
		ApprovedHost   string `json:"approved_host"`
		RedirectStatus int    `json:"redirect_status"`
		ProposedHost   string `json:"proposed_host,omitzero"`
		BindingVersion int    `json:"binding_version,omitzero"`
		RequestSent    bool   `json:"request_sent"`
	}{"mcp_transport_boundary_changed", string(x.Origin.Host), x.Record.RedirectStatus, x.Record.ProposedHost, x.Binding.Version, false})
}

// hopKey names one caller's request for one URL, however it is escaped.
func (x *exchange) hopKey(origin policy.Origin, target string) [sha256.Size]byte {
	plain, err := url.PathUnescape(target)
	if err != nil {
		plain, _ = url.PathUnescape(wire.EscapeStray(target))
	}
	c := x.Caller
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %q %s%s", c.Principal, c.Tenant, c.RunID, origin, plain))
}

// resumeRedirect counts a request that follows a redirect as a hop, and takes
// from it the credentials that were meant for another origin.
func (x *exchange) resumeRedirect() error {
	if !x.Policy.RedirectTarget(x.Origin) && !x.Caller.Learning(x.grant.query.Now) {
		return nil
	}
	hop, found, err := x.server.config.Review.TakeHop(x.ctx, x.hopKey(x.Origin, x.Request.RequestURI))
	if denial.StoreUnavailable.In(err) && !x.hasCredential() {
		// There is nothing to strip, and no further hop can be allowed until the store is back.
		return nil
	}
	if err != nil || !found {
		return err
	}
	x.hop, x.Record.RedirectedFrom = hop, hop.From
	for name, values := range x.Request.Header {
		if slices.ContainsFunc(values, func(value string) bool {
			return slices.Contains(hop.Credentials, mark("", name, value)) && !slices.Contains(hop.Credentials, mark(x.Origin.String(), name, value))
		}) {
			delete(x.Request.Header, name)
		}
	}
	return nil
}

func (x *exchange) hasCredential() bool {
	return x.Binding.Credential != nil || slices.ContainsFunc(slices.Collect(maps.Keys(x.Request.Header)), holdsCredential)
}

// credentialMarks returns two digests for each credential seen on the way so
// far: one that says it is a credential, and one that says whose.
func (x *exchange) credentialMarks() [][sha256.Size]byte {
	marks := slices.Clone(x.hop.Credentials)
	for name, values := range x.Request.Header {
		if !holdsCredential(name) {
			continue
		}
		for _, value := range values {
			if owned := mark(x.Origin.String(), name, value); !slices.Contains(marks, owned) && len(marks) < maxMarks {
				marks = append(marks, mark("", name, value), owned)
			}
		}
	}
	return marks
}

const maxMarks = 128

func mark(origin, name, value string) [sha256.Size]byte {
	return sha256.Sum256([]byte(origin + "\n" + name + "\n" + value))
}

// holdsCredential goes by the name, since each API has a header of its own.
func holdsCredential(name string) bool {
	name = strings.ToLower(name)
	return name != "idempotency-key" && !strings.HasPrefix(name, "sec-websocket-") &&
		slices.ContainsFunc([]string{"auth", "cookie", "key", "token", "secret", "session", "password", "credential"},
			func(word string) bool { return strings.Contains(name, word) })
}
