package console

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/rogpeppe/go-internal/diff"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/proxy/view"
	"github.com/waybill-proxy/waybill/receipts"
)

type inbox struct {
	Queue listing[review.Review]
	// Open is the review that is shown, if any is, and Current its id.
	Open      *admin.ReviewDetail
	Current   string
	Arguments []argument
	Diff      []diffLine
	Parts     []view.Comparison
}

func (c *console) inbox(w http.ResponseWriter, r *http.Request) (err error) {
	var data inbox
	// An agent may be waiting on a call, so calls come first.
	if data.Queue, err = list(c, r, admin.ListReviews, review.Filter{}, func(all []review.Review) []review.Review {
		rank := map[review.Kind]int{review.KindCall: -2, review.KindRenewal: -1}
		slices.SortStableFunc(all, func(a, b review.Review) int { return cmp.Compare(rank[a.Kind], rank[b.Kind]) })
		return all
	}); err != nil {
		return err
	}
	id, queueOnly := r.FormValue("id"), r.FormValue("only") == "queue"
	if id == "" && !queueOnly && len(data.Queue.Items) > 0 {
		id = data.Queue.Items[0].ID
	}
	if data.Current = id; id != "" && !queueOnly {
		d, err := admin.ShowReview.Handle(r.Context(), c.node, id)
		if err != nil {
			return err
		}
		if data.Open = &d; d.OldManifest != nil {
			data.Diff = changes(d.OldManifest.Method.Definition, d.Contract.Proposed.Method.Definition)
			parts := view.Compare(d.OldManifest.Capability(), d.Contract.Proposed.Capability())
			data.Parts = slices.DeleteFunc(parts, func(p view.Comparison) bool { return p.Approved == p.Live })
		} else if d.Call != nil && d.Call.Canonical != nil {
			if data.Arguments, err = arguments(d.Call); err != nil {
				return err
			}
		} else if d.Edit != nil {
			data.Diff = diffLines(d.Edit.Diff)
		}
	}
	return render(c, w, r, frame{Template: "inbox", Title: "Reviews", Section: "reviews", Live: true, Follow: c.again(r, "id", id, "only", "queue")}, data)
}

// An argument is a field as it would be sent, and the steps that made it so.
type argument struct {
	Field string
	Value jsontext.Value
	Steps []receipts.Transformation
}

// arguments takes every value from the canonical request, which is what an approval binds.
func arguments(call *review.Call) (all []argument, err error) {
	var request struct {
		Arguments map[string]jsontext.Value `json:"arguments"`
	}
	if err := json.Unmarshal(call.Canonical, &request, jsontext.PreserveRawStrings(true)); err != nil {
		return nil, err
	}
	steps := map[string][]receipts.Transformation{}
	for field := range request.Arguments {
		steps[field] = nil
	}
	for _, t := range call.Transformations {
		steps[t.Field] = append(steps[t.Field], t)
	}
	for _, field := range slices.Sorted(maps.Keys(steps)) {
		all = append(all, argument{field, request.Arguments[field], steps[field]})
	}
	return all, nil
}

type diffLine struct {
	Text string
	Tone view.Tone
}

// changes compares two definitions, whatever the order of their members.
func changes(before, after jsontext.Value) []diffLine {
	if len(before) == 0 || len(after) == 0 {
		return nil
	}
	lines := func(definition jsontext.Value) []byte {
		if sorted, err := mcp.Canonical(definition); err == nil {
			definition = sorted
		}
		return append(bytes.TrimSpace(view.Indented(definition)), '\n')
	}
	return diffLines(string(diff.Diff("approved", lines(before), "live", lines(after))))
}

// diffLines colours a unified diff, without the names of its files.
func diffLines(unified string) (lines []diffLine) {
	_, hunks, _ := strings.Cut(unified, " @@\n")
	for line := range strings.Lines(hunks) {
		if line[0] == '@' {
			line = " ⋯"
		}
		lines = append(lines, diffLine{line[:1] + " " + strings.TrimSuffix(line[1:], "\n"), map[byte]view.Tone{'+': view.Good, '-': view.Bad}[line[0]]})
	}
	return lines
}

func (c *console) manifests(w http.ResponseWriter, r *http.Request) error {
	wanted, status := strings.ToLower(strings.TrimSpace(r.FormValue("q"))), review.Status(r.FormValue("status"))
	found, err := list(c, r, admin.ListManifests, admin.ManifestFilter{}, func(all []review.ManifestState) []review.ManifestState {
		slices.Reverse(all)
		return slices.DeleteFunc(all, func(m review.ManifestState) bool {
			return cmp.Or(status, m.Status) != m.Status || !strings.Contains(strings.ToLower(m.ID+" "+m.Server.Name+" "+m.Method.Name), wanted)
		})
	})
	if err != nil {
		return err
	}
	return render(c, w, r, frame{Template: "manifests", Title: "Manifests", Section: "manifests"}, found)
}

func (c *console) manifest(w http.ResponseWriter, r *http.Request) error {
	m, err := admin.ShowManifest.Handle(r.Context(), c.node, r.FormValue("id"))
	if err != nil {
		return err
	}
	return render(c, w, r, frame{Template: "manifest", Title: "Manifest", Section: "manifests"}, m)
}

func (c *console) operations(w http.ResponseWriter, r *http.Request) error {
	after, err := number(r, "after")
	if err != nil {
		return err
	}
	data := struct {
		admin.LedgerPage
		Pager pager
	}{}
	if data.LedgerPage, err = admin.BrowseOperations.Handle(r.Context(), c.node, admin.LedgerQuery{Unsettled: r.FormValue("unsettled") != "", After: after}); err != nil {
		return err
	}
	if after != 0 {
		data.Pager.First = c.again(r, "after", "")
	}
	if data.Next != 0 {
		data.Pager.Next = c.again(r, "after", strconv.FormatInt(data.Next, 10))
	}
	return render(c, w, r, frame{Template: "operations", Title: "Operations", Section: "operations", Live: true}, data)
}

func (c *console) operationLink(path, id, server, principal, tenant string) string {
	return c.link(path, nil, "id", id, "server", server, "principal", principal, "tenant", tenant)
}

func operationIn(query url.Values) admin.OperationFilter {
	return admin.OperationFilter{ID: query.Get("id"), Scope: review.Scope{Server: query.Get("server"), Principal: query.Get("principal"), Tenant: query.Get("tenant")}}
}

func (c *console) operation(w http.ResponseWriter, r *http.Request) error {
	op, err := admin.FindOperation.Handle(r.Context(), c.node, operationIn(r.URL.Query()))
	if err != nil {
		return err
	} else if op == nil {
		return fmt.Errorf("operation %q: %w", r.FormValue("id"), review.ErrNotFound)
	}
	return render(c, w, r, frame{Template: "operation", Title: "Operation", Section: "operations"}, op)
}

func (c *console) fleet(w http.ResponseWriter, r *http.Request) error {
	nodes, err := list(c, r, admin.ListNodes, admin.None{}, nil)
	if err != nil {
		return err
	}
	return render(c, w, r, frame{Template: "fleet", Title: "Fleet", Section: "fleet", Live: true}, nodes)
}
