// Package authority decides whether a canonical call may take effect now.
//
// It keeps two questions apart. The ledger says whether an operation has
// happened; an approval, the policy and the halt switch say whether it may. Both
// are asked after every wait, and again for each chunk of a batch and for each
// worker that commits behind the server.
package authority

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/rs/zerolog"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/lease"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/receipts/quickjson"
)

// A Plugin is the last in the chain, and comes after the arguments plugin.
type Plugin struct {
	review  *review.Service
	inForce func() *policy.Policy
	logger  zerolog.Logger
	signer  signer
	queues  queues
	// batches holds the operationKey of each batch that this node is sending.
	batches sync.Map
	// writes holds, by scope and effect hash, the writes with neither id nor
	// approval that are on their way. The ledger sees neither one that waits for
	// its turn nor a batch between chunks as in flight.
	writes sync.Map
}

type operationKey struct {
	review.Scope
	id string
}

// New returns the plugin. inForce gives the current policy.
func New(ctx context.Context, service *review.Service, inForce func() *policy.Policy, logger zerolog.Logger) (*Plugin, error) {
	key, err := service.Secret(ctx, "operation-references")
	return &Plugin{review: service, inForce: inForce, logger: logger, signer: newSigner(key), queues: queues{turns: map[string]chan struct{}{}}}, err
}

var errNotCanonical = errors.New("a call reached the authority plugin with arguments other than its canonical ones")

// GovernsMCP implements chain.Governor.
func (*Plugin) GovernsMCP() {}

// Handle implements chain.Plugin.
func (p *Plugin) Handle(ctx context.Context, x *chain.Exchange, next chain.Next) (*http.Response, error) {
	if x.RPC == nil || x.RPC.Message == nil {
		return next(ctx, x)
	}
	x.Request.Header.Del(lease.Header)
	if x.Call == nil {
		if err := p.followTask(ctx, x); err != nil {
			return nil, err
		}
		return next(ctx, x)
	}
	if x.Call.Canonical == nil || !bytes.Equal(x.Call.Arguments, x.Call.Canonical.Arguments) {
		return nil, errNotCanonical
	}

	c := &call{Plugin: p, x: x, rules: x.Binding.MCP.Rules(x.Call.Name), scope: scopeOf(x), committed: new(false)}
	x.Done = append(x.Done, c.close)
	if err := c.identify(ctx); err != nil {
		return nil, err
	}
	if c.needsApproval() {
		if err := c.authorize(ctx); err != nil {
			return nil, err
		}
	}
	if !c.named && c.approval.ID == "" && c.op.ID != "" && c.op.State == "" {
		if twin, taken := p.writes.LoadOrStore(operationKey{c.scope, c.effectHash}, c.op.ID); taken {
			return nil, c.duplicate(ctx, review.Operation{Scope: c.scope, ID: twin.(string), EffectHash: c.effectHash, State: review.Sending})
		}
		c.holdsEffect = true
	}
	send := c.sendWhole
	if c.chunked() {
		send = c.sendChunks
	}
	resp, err := send(ctx, next)
	if err != nil {
		return nil, c.explain(ctx, err)
	}
	return resp, nil
}

func scopeOf(x *chain.Exchange) review.Scope {
	return review.Scope{Tenant: x.Caller.Tenant, Principal: x.Caller.Principal, Server: x.Binding.Name()}
}

// A call is one client's request for an effect.
type call struct {
	*Plugin
	x     *chain.Exchange
	rules *policy.Tool
	scope review.Scope

	effectHash string
	// count is how many records the call touches. records is set for a batch.
	count   int
	records []jsontext.Value

	// named says that the caller chose the operation's id.
	named bool
	// op is as the ledger last had it. Its State is empty before the first claim,
	// and its ID is empty for a call that the ledger does not cover.
	op     review.Operation
	status receipts.DuplicateStatus
	// approval is the one that the call is sent under, or that it has lost.
	approval approval
	// holdsEffect says that the call has an entry in writes.
	holdsEffect bool
	// blocker is the operation that a claim found in its way.
	blocker *review.Operation

	// sent says that some part of the call may have left, and committed whether
	// it took effect; nil if that is not known.
	sent      bool
	committed *bool
	// checked is the last check of the newest leg, if that leg got so far.
	checked check
}

// An approval is as much of a review as a call keeps.
type approval struct {
	ID         string
	ValidUntil time.Time
}

func approvalOf(r *review.Review) approval { return approval{r.ID, r.ValidUntil} }

type check struct {
	at            time.Time
	policyVersion string
}

func (c *call) needsApproval() bool {
	return c.rules.Approval == policy.EachCall || len(c.x.Call.Canonical.Defaulted) > 0
}

func (c *call) releaseEffect() {
	if c.holdsEffect {
		c.holdsEffect = false
		c.writes.Delete(operationKey{c.scope, c.effectHash})
	}
}

func (c *call) authority() review.Authority {
	return review.Authority{ManifestID: c.x.Call.Grant.ManifestID, ApprovalID: c.approval.ID}
}

// measure finds the call's effect hash and its records.
func (c *call) measure() error {
	canonical := c.x.Call.Canonical
	effect := quickjson.AppendQuote(append(make([]byte, 0, 256), `{"arguments_digest":`...), canonical.ArgumentsDigest)
	effect = quickjson.AppendQuote(append(effect, `,"tenant":`...), c.scope.Tenant)
	effect = quickjson.AppendQuote(append(effect, `,"tool":`...), c.x.Call.Name)
	c.effectHash = receipts.Digest(append(effect, '}'))
	c.count, c.records = 1, nil
	batch := c.rules.Batch
	if batch == nil {
		return nil
	}
	members, err := mcp.ParseObject(canonical.Arguments)
	if err != nil {
		return err
	}
	records, err := mcp.ParseArray(members.Get(batch.Argument))
	switch c.count = len(records); {
	case err != nil:
		return denial.InvalidArguments.Hintf("the policy sends this tool's records in chunks, so the argument %q must be an array of them", batch.Argument)
	case batch.MaxRecords > 0 && c.count > batch.MaxRecords:
		return denial.TooManyRecords.Hintf("the call names %d records, and batch.max_records allows %d", c.count, batch.MaxRecords)
	}
	c.records = records
	return nil
}

// chunked is also true for the rest of a batch whose chunk size a reload has raised.
func (c *call) chunked() bool {
	return c.rules.Batch != nil && (c.count > c.rules.Batch.ChunkSize || c.op.Committed > 0)
}

// explain adds to a denial from the last checks what the caller needs next:
// the outcome of the operation that was first, or a fresh review.
func (c *call) explain(ctx context.Context, err error) error {
	if c.blocker != nil {
		return c.duplicate(ctx, *c.blocker)
	}
	if lost := denial.From(err); c.approval.ID != "" && lost.ReviewID == "" &&
		(lost.Cause == denial.ApprovalExpired || lost.Cause == denial.ApprovalRevoked || lost.Cause == denial.ApprovalSpent) {
		earlier, listErr := c.reviews(ctx)
		if listErr != nil {
			return err
		}
		return c.ask(ctx, lost, earlier)
	}
	return err
}
