package console

import (
	"cmp"
	"context"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/proxy/view"
)

// A frame is what surrounds every page.
type frame struct {
	Template, Title string
	// Section is the entry of the menu that the page belongs to.
	Section string
	// Live pages keep themselves up to date.
	Live bool
	// Follow is where they get their news, if that is not their own address.
	Follow string
	Code   int

	// render sets the rest.
	Reviewer, Node string
	Status         admin.ServerStatus
	Waiting        int
	Fleet          bool
}

type page[T any] struct {
	Frame frame
	Query url.Values
	Data  T
}

func render[T any](c *console, w http.ResponseWriter, r *http.Request, f frame, data T) (err error) {
	ctx := r.Context()
	if f.Status, err = admin.Status.Handle(ctx, c.node, admin.None{}); err != nil {
		return err
	}
	// If the store is away, the status says so, and this node's log can still be read.
	f.Waiting, _ = admin.CountReviews.Handle(ctx, c.node, admin.None{})
	f.Reviewer, f.Node, f.Fleet = admin.Actor(ctx), c.node.Log.Status().Node, c.node.Proxy.Policy().Review.Store != ""
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	return view.Render(coded{w, cmp.Or(f.Code, http.StatusOK)}, c.templates, f.Template, page[T]{f, r.URL.Query(), data})
}

// coded sends its status with the one write of a page that rendered in full.
type coded struct {
	w    http.ResponseWriter
	code int
}

func (c coded) Write(p []byte) (int, error) {
	c.w.WriteHeader(c.code)
	return c.w.Write(p)
}

func (c *console) parseTemplates() (*template.Template, error) {
	return view.Templates().Funcs(template.FuncMap{
		"to": func(path string, pairs ...any) string {
			texts := make([]string, len(pairs))
			for i, value := range pairs {
				texts[i] = fmt.Sprint(value)
			}
			return c.link(path, nil, texts...)
		},
		"toOperation": c.operationLink,
		"yes":         func(b *bool) string { return map[bool]string{true: "Yes", false: "No"}[*b] },
		"fields":      strings.Fields,
		"ago":         func(t time.Time) string { return ago(c.node.Now().Sub(t)) },
		"clock":       func(t time.Time) string { return t.UTC().Format("Jan 2, 15:04:05") },
		"classes":     func() []review.EffectClass { return review.EffectClasses },
	}).ParseFS(files, "pages/*.html")
}

// link is the address of a page, with query changed by pairs of name and value.
// Ids go in the query, as agents choose some of them and a path would not keep every one.
func (c *console) link(path string, query url.Values, pairs ...string) string {
	if query == nil {
		query = url.Values{}
	}
	for i := 0; i < len(pairs); i += 2 {
		if query.Del(pairs[i]); pairs[i+1] != "" {
			query.Set(pairs[i], pairs[i+1])
		}
	}
	return c.root + path + view.Prefixed("?", query.Encode())
}

// again is the address of r's page with other values.
func (c *console) again(r *http.Request, pairs ...string) string {
	return c.link(r.URL.Path[1:], r.URL.Query(), pairs...)
}

func ago(d time.Duration) string {
	switch {
	case d < time.Minute:
		return "just now"
	case d < time.Hour:
		return fmt.Sprintf("%d min ago", int(d.Minutes()))
	case d < 48*time.Hour:
		return fmt.Sprintf("%d h ago", int(d.Hours()))
	}
	return fmt.Sprintf("%d days ago", int(d.Hours()/24))
}

// A pager links to the neighbours of a page. An empty link is not shown.
type pager struct{ First, Next string }

// A listing is one page of a list.
type listing[T any] struct {
	Items []T
	Total int
	Pager pager
}

// list keeps the page that r asks for, of a list that an endpoint gives whole.
func list[Request, Item any](c *console, r *http.Request, endpoint *admin.List[Request, Item], req Request, arrange func([]Item) []Item) (l listing[Item], err error) {
	skip, err := number(r, "after")
	if err != nil {
		return l, err
	}
	all, err := collect(r.Context(), c.node, endpoint, req)
	if arrange != nil {
		all = arrange(all)
	}
	from := int(min(max(skip, 0), int64(len(all))))
	l.Items, l.Total = all[from:min(from+admin.PageSize, len(all))], len(all)
	if skip > 0 {
		l.Pager.First = c.again(r, "after", "", "id", "")
	}
	if from+admin.PageSize < len(all) {
		l.Pager.Next = c.again(r, "after", fmt.Sprint(from+admin.PageSize), "id", "")
	}
	return l, err
}

func collect[Request, Item any](ctx context.Context, n *node.Node, endpoint *admin.List[Request, Item], req Request) (all []Item, err error) {
	err = endpoint.Handle(ctx, n, req, func(item Item) error {
		all = append(all, item)
		return nil
	})
	return all, err
}
