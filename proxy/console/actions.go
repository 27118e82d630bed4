package console

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/review"
)

// An action does what a form asks, and names the page that shows the result.
type action func(ctx context.Context, form url.Values) (next string, err error)

func (c *console) act(do action) func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, r *http.Request) error {
		if err := r.ParseForm(); err != nil {
			return problem.Usagef("the form cannot be read: %w", err)
		}
		// A decision goes through even if the reviewer closes the tab while it settles.
		next, err := do(context.WithoutCancel(r.Context()), r.Form)
		if err == nil {
			http.Redirect(w, r, next, http.StatusSeeOther)
		}
		return err
	}
}

// number reads a whole number from the query. One that is absent is zero.
func number(r *http.Request, name string) (int64, error) {
	return whole(name, r.URL.Query().Get(name))
}

func whole(name, text string) (int64, error) {
	if text == "" {
		return 0, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, problem.Usagef("%s must be a whole number, not %q", name, text)
	}
	return n, nil
}

func reason(form url.Values) string { return strings.TrimSpace(form.Get("reason")) }

func (c *console) approve(ctx context.Context, form url.Values) (string, error) {
	const longest = 365 * 24 * 60 * 60
	seconds, err := whole("seconds", form.Get("seconds"))
	if err != nil || seconds < 0 || seconds > longest {
		return "", problem.Usagef("an approval lasts a whole number of seconds, and a year at most")
	}
	if strings.TrimSpace(form.Get("alternative")) != "" {
		return "", problem.Hint(problem.Usagef("you named a safer tool, and then chose Approve; nothing was decided"), "choose Reject, or clear that field")
	}
	_, err = collect(ctx, c.node, admin.ApproveReviews, admin.Approval{
		IDs: []string{form.Get("id")}, Reason: reason(form), Seconds: float64(seconds),
		ThisRun: form.Has("this_run"), EffectClass: review.EffectClass(form.Get("class")),
	})
	return c.link("", nil, "id", form.Get("id")), err
}

func (c *console) reject(ctx context.Context, form url.Values) (string, error) {
	_, err := admin.RejectReview.Handle(ctx, c.node, admin.Rejection{ID: form.Get("id"), Reason: reason(form), Alternative: strings.TrimSpace(form.Get("alternative"))})
	return c.link("", nil, "id", form.Get("id")), err
}

func (c *console) revoke(ctx context.Context, form url.Values) (string, error) {
	id, next := form.Get("id"), ""
	if manifest := form.Get("manifest"); manifest != "" {
		id, next = manifest, "manifest"
	}
	_, err := admin.Revoke.Handle(ctx, c.node, admin.Revocation{ID: id, Reason: reason(form)})
	return c.link(next, nil, "id", id), err
}

func (c *console) resolve(ctx context.Context, form url.Values) (string, error) {
	executed, err := strconv.ParseBool(form.Get("executed"))
	if err != nil {
		return "", problem.Usagef("say whether the operation was executed")
	}
	op, err := admin.ResolveOperation.Handle(ctx, c.node, admin.Resolution{Operation: operationIn(form), Executed: executed, Reason: reason(form)})
	return c.operationLink("operation", op.ID, op.Server, op.Principal, op.Tenant), err
}

func (c *console) setHalt(halted bool) action {
	return func(ctx context.Context, form url.Values) (string, error) {
		_, err := admin.Halt.Handle(ctx, c.node, admin.HaltRequest{Halted: halted, Reason: reason(form)})
		return c.link("traffic", nil), err
	}
}
