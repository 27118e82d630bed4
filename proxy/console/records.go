package console

import (
	"cmp"
	"fmt"
	"mime"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/packet"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

// browse gives the page of records that r asks for, newest first.
func (c *console) browse(r *http.Request, q receipts.Query) (l listing[*receipts.Record], err error) {
	at := admin.Cursor{Copy: r.FormValue("copy")}
	if at.Index, err = number(r, "before"); err != nil {
		return l, err
	}
	found, err := admin.BrowseRecords.Handle(r.Context(), c.node, admin.RecordQuery{Query: q, After: at})
	if l.Items = found.Records; at != (admin.Cursor{}) {
		l.Pager.First = c.again(r, "before", "", "copy", "")
	}
	if found.Next != nil {
		l.Pager.Next = c.again(r, "before", fmt.Sprint(found.Next.Index), "copy", found.Next.Copy)
	}
	return l, err
}

func (c *console) traffic(w http.ResponseWriter, r *http.Request) error {
	q := receipts.Query{Run: strings.TrimSpace(r.FormValue("run")), Kind: receipts.KindReceipt}
	if text := strings.TrimSpace(r.FormValue("host")); text != "" {
		// What is pasted is often a URL.
		if _, rest, ok := strings.Cut(text, "://"); ok {
			text = rest
		}
		text, _, _ = strings.Cut(text, "/")
		host, _, err := policy.ParseAuthority(text, 443)
		if q.Host = string(host); err != nil {
			q.Host = text
		}
	}
	switch r.FormValue("show") {
	case "blocked":
		q.Kind, q.Blocked = "", true
	case "all":
		q.Kind = ""
	}
	minutes, err := number(r, "minutes")
	if err != nil {
		return err
	}
	if minutes > 0 {
		q.Since = c.node.Now().Add(-time.Duration(min(minutes, 1<<24)) * time.Minute)
	}
	found, err := c.browse(r, q)
	if err != nil {
		return err
	}
	if q.Kind == receipts.KindReceipt {
		found.Items = slices.DeleteFunc(found.Items, func(r *receipts.Record) bool {
			return r.Purpose == receipts.PurposeContractCheck && r.Outcome == receipts.Completed
		})
	}
	return render(c, w, r, frame{Template: "traffic", Title: "Traffic", Section: "traffic", Live: found.Pager.First == ""}, found)
}

func (c *console) decisions(w http.ResponseWriter, r *http.Request) error {
	found, err := c.browse(r, receipts.Query{Kind: receipts.KindReviewDecision})
	if err != nil {
		return err
	}
	return render(c, w, r, frame{Template: "decisions", Title: "Reviews", Section: "reviews", Live: true}, found)
}

func (c *console) record(w http.ResponseWriter, r *http.Request) (err error) {
	id := receipts.ID(strings.TrimSpace(r.FormValue("id")))
	var found []receipts.Proven
	if id != "" {
		if found, err = collect(r.Context(), c.node, admin.FleetRecords, admin.FleetQuery{CopyQuery: review.CopyQuery{ID: id}, Limit: 1}); err != nil {
			return err
		}
	}
	if len(found) == 0 {
		return fmt.Errorf("%w: %q; a request has its receipt once it has ended", receipts.ErrNotFound, id)
	}
	record, err := found[0].Record()
	if err != nil {
		return err
	}
	var op *review.Operation
	if id := record.OperationIdentity; id != nil {
		// A call that was stopped early is in no ledger, and the record can be shown without one.
		op, _ = admin.FindOperation.Handle(r.Context(), c.node, admin.OperationFilter{
			ID: cmp.Or(id.ParentOperationID, id.OperationID), Scope: review.Scope{Server: record.Server, Principal: record.Principal, Tenant: record.Tenant},
		})
	}
	return render(c, w, r, frame{Template: "record", Title: "Record", Section: "traffic"}, struct {
		Record    *receipts.Record
		Operation *review.Operation
		Signed    jsontext.Value
	}{record, op, found[0].JSON})
}

func (c *console) openRuns(r *http.Request) (map[string]bool, error) {
	open := map[string]bool{}
	return open, admin.ListRuns.Handle(r.Context(), c.node, admin.None{}, func(run admin.RunEntry) error {
		open[run.RunID] = true
		return nil
	})
}

type runs struct {
	listing[*receipts.Record]
	Open map[string]bool
}

func (c *console) runs(w http.ResponseWriter, r *http.Request) (err error) {
	var data runs
	if data.listing, err = c.browse(r, receipts.Query{Kind: receipts.KindRunStart}); err != nil {
		return err
	}
	if data.Open, err = c.openRuns(r); err != nil {
		return err
	}
	return render(c, w, r, frame{Template: "runs", Title: "Runs", Section: "runs", Live: true}, data)
}

func (c *console) run(w http.ResponseWriter, r *http.Request) (err error) {
	var data runs
	id := r.FormValue("id")
	if data.listing, err = c.browse(r, receipts.Query{Run: id, Blocked: r.FormValue("blocked") != ""}); err != nil {
		return err
	}
	if id == "" || len(data.Items) == 0 && len(r.URL.Query()) == 1 {
		return fmt.Errorf("records of the run %q: %w", id, review.ErrNotFound)
	}
	slices.Reverse(data.Items)
	if data.Open, err = c.openRuns(r); err != nil {
		return err
	}
	return render(c, w, r, frame{Template: "run", Title: "Run", Section: "runs", Live: true}, data)
}

func (c *console) packet(w http.ResponseWriter, r *http.Request) error {
	format := packet.Format(r.FormValue("format"))
	name := "review-packet." + strings.Replace(string(format), string(packet.Markdown), "md", 1)
	return admin.ReviewPacket.Handle(r.Context(), c.node, admin.PacketRequest{Run: r.FormValue("id"), Format: format}, func(p admin.Piece) error {
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
		_, err := w.Write(p.Data)
		return err
	})
}
