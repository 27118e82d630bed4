package packet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/waybill-proxy/waybill/proxy/view"
	"github.com/waybill-proxy/waybill/receipts"
)

// A section is a part of the packet as people read it, in Markdown or HTML.
// Title and Note are Waybill's own words. All else may be an agent's or a server's.
type section struct {
	Title, Subject, Note string
	// Minor sections belong to the last one that is not.
	Minor bool
	Facts []view.Fact
	Head  []string
	Rows  [][]string
	// Receipt, if set, has its route drawn where that can be done.
	Receipt *receipts.Record
}

func (s *section) fact(label, value string) {
	if value != "" {
		s.Facts = append(s.Facts, view.Fact{Label: label, Value: value})
	}
}

func table[T any](title, note, empty string, head []string, items []T, cells func(T) []string) section {
	s := section{Title: title, Note: note, Head: head}
	for _, item := range items {
		s.Rows = append(s.Rows, cells(item))
	}
	if len(items) == 0 {
		s.Note = empty
	}
	return s
}

var confinementNotes = map[Confinement]string{
	Confined:       "The run was confined, so Waybill was its only way to the network, apart from any port forwarded to it.",
	Unconfined:     "The run was not confined. Traffic that ignored the proxy is not in this packet.",
	PartlyConfined: "Only some of the commands under this run id were confined. Traffic that ignored the proxy is not in this packet.",
	NotRecorded:    "No record says whether the run was confined. Traffic that ignored the proxy is not in this packet.",
}

func (p *Packet) sections() []section {
	e := p.Evidence
	run := section{Title: "Run", Note: confinementNotes[e.Confinement]}
	if !e.Ended {
		run.Note += " The run has not ended, so more may follow."
	}
	if p.Context.Fleet {
		run.Note += " From other nodes of the fleet it has what they have copied to the store, which for a long run is not all of the ungoverned traffic."
	}
	run.fact("Task", view.List(e.Tasks))
	run.fact("Principal", view.List(e.Principals))
	run.fact("From", view.Stamp(e.From))
	run.fact("Until", view.Stamp(e.Until))
	run.fact("Confinement", string(e.Confinement))
	run.fact("Requests", fmt.Sprintf("%d allowed, %d denied, %d failed or unknown", e.Allowed, e.Denied, e.Failed))
	if e.Unenforced > 0 {
		run.fact("Passed only for learning", fmt.Sprint(e.Unenforced))
	}
	run.fact("Nodes", view.List(e.Nodes))
	run.fact("Signed records", fmt.Sprint(e.Records))
	run.fact("Packet made", view.Stamp(p.Context.Made))

	all := []section{
		run,
		table("Denials", "", "Nothing was denied.", []string{"Count", "Tool or origin", "Decision", "Reason", "First record"}, e.Denials, func(d *Denial) []string {
			return []string{fmt.Sprint(d.Count), cmp.Or(d.Refusal.Tool, d.Refusal.Origin), string(d.Refusal.Decision), string(d.Refusal.Reason), string(d.First)}
		}),
		table("Effects reported", "Waybill does not see inside a server. Each row is what someone told it.", "No effect was reported.",
			[]string{"Time", "Tool", "Operation", "Report", "By", "Progress"}, e.Effects, func(f *Effect) []string {
				return []string{view.Stamp(f.Time), f.Tool, f.OperationID, string(f.State), f.By, f.Progress}
			}),
		{Title: "Approved and live contracts", Note: fmt.Sprintf("Calls of governed tools: %d.", len(e.Calls))},
	}
	for _, use := range e.Uses {
		all = append(all, useSection(use))
	}
	all = append(all,
		table("Authority", "The manifests and call approvals behind the run, as they stood when the packet was made.", "The review store holds no grant that the run used.",
			[]string{"Grant", "Tool", "Effect class", "Status", "Given by", "Reason", "Valid until"}, p.Context.Grants, func(g Grant) []string {
				return []string{g.ID, g.Tool, string(g.EffectClass), string(g.Status), g.By.Reviewer, g.By.Reason, view.Stamp(g.Until)}
			}),
		table("Decisions", "", "Nothing that the run asked for was decided.", []string{"Time", "Verdict", "Of", "Tool", "By", "Reason"}, e.Decisions, func(r *receipts.Record) []string {
			of := view.Phrase(" ", r.Review.Kind, cmp.Or(r.Review.ID, r.Review.ManifestID, r.Review.OperationID))
			return []string{view.Stamp(r.Time), string(r.Review.Verdict), of, cmp.Or(r.Tool, r.Server), r.Reviewer, view.Phrase("; use ", r.ReviewReason, r.Review.Alternative)}
		}),
		table("Routes taken", "These include the requests that Waybill made for the run, such as contract checks and chunks.", "No request got as far as an address.",
			[]string{"Result", "Origin", "DNS", "Address", "Key", "Way out", "Requests"}, e.Routes, func(r *Route) []string {
				w, address, counts := r.Way, "", fmt.Sprintf("%d, of which %d sent", r.Requests, r.BodySent)
				if w.Address.IsValid() {
					address = w.Address.String()
				}
				if w.ProposedHost != "" {
					counts += ", redirected to " + w.ProposedHost
				}
				return []string{w.Result, w.Origin, view.List(r.Resolved), address, w.Key, view.Phrase(", ", w.ProxyRoute, string(w.Inspection)), counts}
			}),
		table("Policy in force", "", "No request was judged.", []string{"First used", "Version", "Digest"}, e.Policies, func(p *Policy) []string {
			return []string{view.Stamp(p.First), p.Version, p.Digest}
		}),
	)
	if len(e.Calls) > 0 {
		all = append(all, section{Title: "Calls", Note: "Records hold the values of boundary fields only. A reviewed call shows its whole canonical request while the review store keeps it."})
	}
	shown := map[string]int{}
	for i, r := range e.Calls {
		all = append(all, p.callSection(i+1, r, shown))
	}
	return all
}

func useSection(use *Use) section {
	c := use.Contract
	s := section{Title: "Tool", Subject: c.Tool, Minor: true, Head: []string{"Part", "Approved", "Live", "Result"}}
	s.fact("Server", c.Server)
	s.fact("Manifest", cmp.Or(c.ManifestID, "none checked"))
	s.fact("Dispatches", fmt.Sprint(use.Dispatches))
	s.fact("Denied calls", fmt.Sprint(use.DeniedCalls))
	s.fact("Denied for", view.List(use.DenialReasons))
	s.fact("External effects verified", cmp.Or(view.List(use.Verified), "none"))
	if c.Live == (receipts.Capability{}) {
		s.Note = "These calls ended before the live contract was observed."
	}
	for _, part := range view.Compare(c.Approved, c.Live) {
		if part.Approved+part.Live != "" {
			s.Rows = append(s.Rows, []string{part.Label, part.Approved, part.Live, part.Result()})
		}
	}
	for _, d := range use.Differences {
		s.fact("Difference", view.Phrase(" ", d.Field, view.Prefixed("adds ", d.Added), view.Prefixed("removes ", d.Removed)))
	}
	return s
}

// callSection shows a canonical request only once. shown has the call that did.
func (p *Packet) callSection(number int, r *receipts.Record, shown map[string]int) section {
	s := section{Title: fmt.Sprintf("Call %d:", number), Subject: r.Tool, Minor: true, Receipt: r, Head: []string{"Argument", "Source", "Input", "Output"}}
	s.fact("Time", view.Stamp(r.Time))
	s.fact("Receipt", string(r.ID))
	s.fact("Result", view.Phrase(", ", view.Status(r), string(r.Decision), string(r.Reason)))
	s.fact("Dispatched", fmt.Sprint(view.Dispatched(r)))
	s.Facts = append(s.Facts, view.Authority(r)...)
	b := r.ArgumentBinding
	if b == nil {
		return s
	}
	s.fact("Adapter", b.AdapterVersion)
	s.fact("Input digest", b.InputDigest)
	s.fact("Canonical digest", b.CanonicalDigest)
	for _, field := range slices.Sorted(maps.Keys(b.Boundary)) {
		s.fact("Boundary", field+" = "+string(b.Boundary[field]))
	}
	if earlier := shown[b.CanonicalDigest]; earlier > 0 {
		s.fact("Canonical request", fmt.Sprint("as in call ", earlier))
	} else if request := p.Requests[b.CanonicalDigest]; request != "" {
		shown[b.CanonicalDigest] = number
		s.fact("Canonical request", request)
	}
	for _, t := range b.Transformations {
		s.Rows = append(s.Rows, []string{t.Field, view.Phrase(" ", string(t.Action), t.Alias), string(t.Input), string(t.Output)})
	}
	return s
}
