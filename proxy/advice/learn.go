package advice

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/receipts"
)

// A Learner gathers, from the receipts of learning callers, the bindings under
// which the same traffic would pass.
type Learner struct {
	policy *policy.Policy
	seen   map[policy.Origin]*sighting
	// remarks holds the latest denial, if any, that each speaks of.
	remarks  map[string]receipts.ID
	mostHops int
}

// A sighting is what was asked of one origin.
type sighting struct {
	methods, redirects map[string]bool
	mcpPath            string
	// requested is false for an origin that a redirect named and nobody followed.
	requested, reached, private bool
}

// NewLearner learns what p does not bind yet.
func NewLearner(p *policy.Policy) *Learner {
	return &Learner{policy: p, seen: map[policy.Origin]*sighting{}, remarks: map[string]receipts.ID{}}
}

// Learned reports whether a receipt's request went unenforced, because its caller was learning.
func Learned(r *receipts.Record) bool { return r.Enforced != nil && !*r.Enforced }

// Observe takes one record of a learning caller.
func (l *Learner) Observe(r *receipts.Record) {
	o, _, err := policy.ParseURL(r.RequestedOrigin)
	if r.Kind != receipts.KindReceipt || err != nil {
		return
	}
	switch {
	case r.Reason == denial.AddressNotAllowed.Reason && Learned(r):
		l.remarks[o.String()+" has no public address, and learning reaches only those"] = r.ID
		l.sighting(o).private = true
		return
	case denied(r):
		l.remarks[fmt.Sprintf("%s was denied with %s, which learning does not lift", o, r.Reason)] = r.ID
		return
	case !Learned(r):
		if r.UngovernedMCP != "" {
			l.remarks[o.String()+" speaks MCP, and its binding has no mcp key"] = ""
		}
		return
	}
	s := l.sighting(o)
	s.requested, s.reached = true, s.reached || r.ConnectedAddress.IsValid() || r.Status != 0
	s.mcpPath = cmp.Or(s.mcpPath, r.UngovernedMCP)
	if r.Method != http.MethodConnect {
		s.methods[r.Method] = true
	}
	if r.RedirectsObserved != nil {
		l.mostHops = max(l.mostHops, *r.RedirectsObserved)
	}
	to, _, err := policy.ParseURL(r.ProposedOrigin)
	if err != nil {
		return
	}
	if to == o {
		s.redirects["/"] = true
	} else {
		s.redirects[to.Prefix()] = true
	}
	// A redirect reaches the client only if the request that would follow it is allowed.
	l.sighting(to).methods[policy.MethodAfterRedirect(r.Method, r.Status)] = true
}

func (l *Learner) sighting(o policy.Origin) *sighting {
	if l.seen[o] == nil {
		l.seen[o] = &sighting{methods: map[string]bool{}, redirects: map[string]bool{}}
	}
	return l.seen[o]
}

// Drafts returns one binding for each host and port that was learned, in order.
func (l *Learner) Drafts() []*Draft {
	origins := slices.SortedFunc(maps.Keys(l.seen), func(a, b policy.Origin) int {
		// Of two schemes on one port, https comes first and is the one that is bound.
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Port, b.Port), cmp.Compare(len(b.Scheme), len(a.Scheme)))
	})
	var drafts []*Draft
	for _, o := range origins {
		s := l.seen[o]
		if s.private && !s.reached || len(l.policy.BindingsAt(o.Host, o.Port)) > 0 {
			continue
		}
		if n := len(drafts); n > 0 && drafts[n-1].Host == o.Host && drafts[n-1].Port == o.Port {
			drafts[n-1].Notes = append(drafts[n-1].Notes, fmt.Sprintf("This port was also used as %s, which this binding denies.", o.Scheme))
			continue
		}
		drafts = append(drafts, l.draft(o, s))
	}
	return drafts
}

func (l *Learner) draft(o policy.Origin, s *sighting) *Draft {
	d := newDraft(o)
	switch {
	case !s.requested:
		d.Notes = append(d.Notes, "A redirect pointed here, and was not followed.")
	case !s.reached:
		d.Notes = append(d.Notes, "This was asked for, but never answered.")
	}
	if o.Scheme == policy.TCP {
		d.Notes = append(d.Notes, "A tunnel: Waybill cannot see what passes through it.")
		return d
	}
	for _, method := range slices.Sorted(maps.Keys(s.methods)) {
		if nameable(method) {
			d.Methods = append(d.Methods, method)
		}
	}
	if len(d.Methods) == 0 {
		d.Methods = []string{http.MethodGet}
	}
	if len(s.redirects) > 0 {
		d.Redirects = &DraftRedirects{Allow: slices.Sorted(maps.Keys(s.redirects))}
		if l.mostHops > l.policy.Limits.RedirectHops {
			d.Redirects.MaxHops = l.mostHops
		}
	}
	if s.mcpPath != "" {
		// A session's GET and DELETE come and go between runs, and mcp has its own rules for methods.
		d.MCP, d.Methods = &DraftMCP{}, nil
		if new(policy.PathPrefix).UnmarshalText([]byte(s.mcpPath)) == nil {
			d.MCP.Path = s.mcpPath
		}
		d.Notes = append(d.Notes, "An MCP server: with the mcp key, each of its tools needs a review before its first call.")
	}
	return d
}

// nameable reports whether a policy that lists method would match it.
func nameable(method string) bool {
	var m policy.Method
	return m.UnmarshalText([]byte(method)) == nil && string(m) == method
}

// Remarks lists what would still be denied or ungoverned under the drafts.
func (l *Learner) Remarks() []string {
	remarks := slices.Sorted(maps.Keys(l.remarks))
	for i, text := range remarks {
		if id := l.remarks[text]; id != "" {
			remarks[i] += "; see `waybill allow " + string(id) + "`"
		}
	}
	return remarks
}
