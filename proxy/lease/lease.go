// Package lease is for a worker that commits a tool call's effect some time
// after the server accepted the call, where no proxy can see it.
//
// The server keeps the call's Header and its arguments with the queued job. Just
// before it commits, the worker trades them for a short lease, or for a refusal
// that is final. The package imports nothing else of Waybill's.
package lease

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Header carries the signed reference to its operation on a dispatched call.
const Header = "Waybill-Operation"

// The API's paths. Both take a POST with the worker's bearer token.
const (
	AcquirePath = "/v1/lease"
	ReportPath  = "/v1/report"
)

// A Job is a call that waits for a worker.
type Job struct {
	// Reference is the value of Header.
	Reference string `json:"reference"`
	// Arguments are those that the worker is about to act on, in any spelling.
	Arguments jsontext.Value `json:"arguments"`
}

// A Grant is leave to commit one job, once.
type Grant struct {
	OperationID string `json:"operation_id"`
	Tenant      string `json:"tenant"`
	// ValidForMS counts from when the request was sent, so clocks need not agree.
	ValidForMS int64  `json:"valid_for_ms"`
	ReceiptID  string `json:"receipt_id"`
}

// A Report tells what came of a Grant.
type Report struct {
	Reference string `json:"reference"`
	Committed *bool  `json:"committed"`
}

// A Refusal is final: the worker drops the job, and does not ask again.
type Refusal struct {
	Decision  string `json:"decision"`
	Reason    string `json:"reason"`
	ReceiptID string `json:"receipt_id"`
	ReviewID  string `json:"review_id"`
	Hint      string `json:"hint"`
}

func (r *Refusal) Error() string { return "waybill refused the job: " + r.Reason + ": " + r.Hint }

var (
	// ErrNotCommitted, wrapped in a commit's error, says that nothing changed, so
	// that the job may be leased again.
	ErrNotCommitted = errors.New("nothing was committed")
	// ErrNotReported wraps the failure to report a commit that did take place.
	ErrNotReported = errors.New("the job was committed, but Waybill could not be told")
)

// A Client asks one Waybill, or one fleet, for leases.
type Client struct {
	// URL is the scheme and address of the policy's leases.listen.
	URL   string
	Token string
	// HTTP is http.DefaultClient if nil.
	HTTP *http.Client
}

// Commit runs commit if the job still has its authority, with a context that
// ends when the lease does. Take locks before calling it, and make the write
// obey that context. A *Refusal means that commit did not run and never may.
// If commit fails without ErrNotCommitted, the job gets no second lease.
func (c *Client) Commit(ctx context.Context, job Job, commit func(context.Context, Grant) error) error {
	asked := time.Now()
	var grant Grant
	if err := post(ctx, c, AcquirePath, job, &grant); err != nil {
		return err
	}
	leased, cancel := context.WithDeadline(ctx, asked.Add(time.Duration(grant.ValidForMS)*time.Millisecond))
	defer cancel()
	err := fmt.Errorf("%w: the lease ended before it arrived", ErrNotCommitted)
	if leased.Err() == nil {
		err = commit(leased, grant)
	}
	if err != nil && !errors.Is(err, ErrNotCommitted) {
		return err
	}
	unreported := post(ctx, c, ReportPath, Report{job.Reference, new(err == nil)}, &struct{}{})
	if err == nil && unreported != nil {
		return errors.Join(ErrNotReported, errors.New(unreported.Error()))
	}
	return errors.Join(err, unreported)
}

func post[Request Job | Report, Answer Grant | struct{}](ctx context.Context, c *Client, path string, request Request, answer *Answer) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(c.URL, "/")+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+strings.TrimSpace(c.Token))
	req.Header.Set("Content-Type", "application/json")
	resp, err := cmp.Or(c.HTTP, http.DefaultClient).Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(resp.Body, 1<<20)); err != nil {
		return err
	}
	if resp.StatusCode == http.StatusOK {
		return json.Unmarshal(body, answer)
	}
	if refusal := new(Refusal); resp.StatusCode == http.StatusForbidden && json.Unmarshal(body, refusal) == nil && refusal.Reason != "" {
		return refusal
	}
	return fmt.Errorf("waybill answered %s: %.400s", resp.Status, bytes.TrimSpace(body))
}
