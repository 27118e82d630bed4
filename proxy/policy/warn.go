package policy

import (
	"strings"
	"time"
)

// expiryNotice is how long before a binding expires that Warnings says so.
const expiryNotice = 14 * 24 * time.Hour

// Warnings lists what loads, but denies traffic or is unlikely to be meant.
func (p *Policy) Warnings(now time.Time) []*Error {
	var warnings []*Error
	warn := func(s source, key, format string, args ...any) {
		e := s.errorf(key, format, args...)
		e.File = p.File
		warnings = append(warnings, e)
	}
	if BeyondLoopback(p.Listen) && len(p.Clients) == 0 {
		warn(p.source, "listen", "listen reaches beyond loopback, but with no clients every other host is refused")
	}
	for _, c := range p.Clients {
		if c.admitsAnyone() {
			warn(c.source, "from", "from is so wide that whoever can reach the proxy is %s", c.Principal)
		}
		if now.Before(c.LearnUntil) {
			warn(c.source, "learn_until", "%s may reach any public address that has no binding until %s", c.Principal, c.LearnUntil.Format(time.RFC3339))
		}
	}
	for _, s := range p.Export {
		if s.exposesSecret() {
			warn(s.source, "url", "the sink %s gets its secret over the network without TLS", s.Name)
		}
	}
	for _, b := range p.Bindings {
		if b.Expired(now) {
			warn(b.source, "expires_at", "the binding %s expired at %s, and denies every request", b.Name(), b.ExpiresAt.Format(time.RFC3339))
		} else if b.Expired(now.Add(expiryNotice)) {
			warn(b.source, "expires_at", "the binding %s expires at %s", b.Name(), b.ExpiresAt.Format(time.RFC3339))
		}
		if b.Route.missing {
			warn(b.source, "proxy_route", "the binding %s needs the route %s, which this node lacks, and denies every request", b.Name(), b.Route.Name)
		}
		if addr, literal := Host(b.Host).Addr(); literal && b.Ranges.Check(addr) != nil {
			warn(b.source, "host", "the binding %s denies every request, because allowed_ip_ranges does not hold its address", b.Name())
		}
		for _, rule := range b.Redirects.Allow {
			if rule.Origin != (Origin{}) && !p.bindsAnyOf(rule.Origin) {
				warn(b.Redirects.source, "allow", "the binding %s may redirect to %s, which has no binding, so the next request is denied; add under bindings: - %s",
					b.Name(), rule, BindingLine(rule.Origin))
			}
		}
	}
	return warnings
}

// bindsAnyOf reports whether a binding covers o or, for a wildcard, a host within it.
func (p *Policy) bindsAnyOf(o Origin) bool {
	if s := p.sites.find(o.Host, o.Port); s != nil {
		return s.first.Scheme == o.Scheme
	}
	if strings.HasPrefix(string(o.Host), "*") {
		for _, b := range p.Bindings {
			if b.Scheme == o.Scheme && b.Port == o.Port && covers(o.Host, Host(b.Host)) {
				return true
			}
		}
	}
	return false
}
