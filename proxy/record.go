package proxy

import (
	"cmp"
	"context"
	"net/netip"
	"sync"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/receipts"
)

// Records share these, and never change what they point to.
var yes, no = new(true), new(false)

func flag(b bool) *bool {
	if b {
		return yes
	}
	return no
}

func (x *exchange) noteCaller() {
	r, c := x.Record, x.Caller
	r.Principal, r.Tenant, r.RunID, r.TaskID, r.Confined = c.Principal, c.Tenant, c.RunID, c.TaskID, c.Confined
}

func (x *exchange) noteBinding(match policy.Match) {
	r, b := x.Record, match.Binding
	x.path = match.Path
	r.Server, r.BindingVersion, r.Path, r.Enforced = b.Server, b.Version, match.Path, nil
	if b.MCP != nil {
		r.Server = b.Name() // the ledger's name for it, by which a restore finds its operations
	}
	if b.Learned {
		r.Enforced = no
	}
}

func (x *exchange) noteFacts() {
	r, f := x.Record, &x.facts
	r.ResolvedAddresses, r.ConnectedAddress, r.TLSSPKISHA256 = f.Resolved, f.Address, f.Key
	if f.Resolved != nil || x.recorded {
		r.ProxyRoute = x.Binding.Route.Name
	}
}

// recordIntent returns once the log holds, durably, what is about to be sent.
// The Observe hooks run meanwhile, so that their requests share its sync.
func (x *exchange) recordIntent() error {
	// An append that fails may still reach the disk, and then needs its receipt.
	x.recorded = true
	x.noteFacts()
	r := x.Record
	if len(x.Observe) > 0 {
		r = new(*r) // the hooks may change the exchange's own while the log has it
	}
	r.Kind, r.ID, r.ReceiptID = receipts.KindIntent, "", x.id
	intent := x.server.config.Log.Start(r)
	observed := x.consult(x.Observe)
	err := intent.Wait()
	if r.Kind, r.ID, r.ReceiptID = receipts.KindReceipt, x.id, ""; err != nil {
		return x.server.storageFailure(err)
	}
	return observed
}

func (s *Server) storageFailure(err error) *denial.Error {
	if s.denials.firstStorageFailure() {
		s.config.Logger.Error().Err(err).Msg("the receipt log cannot be written, so nothing leaves")
	}
	return denial.StorageUnavailable.Hintf("Waybill cannot write its receipt log to storage, so nothing was sent; free or mend the disk that holds its state folder, and service resumes")
}

// conclude writes the receipt. refusal is nil if the exchange completed.
func (x *exchange) conclude(refusal *denial.Error) {
	if x.settle(refusal) {
		_ = x.file(refusal) // the client is past being told
	}
}

// settle fills in the result, and reports whether it gets a receipt of its own.
func (x *exchange) settle(refusal *denial.Error) bool {
	if x.concluded {
		return false
	}
	x.concluded = true
	if x.parent == nil {
		x.releaseConn()
	}
	x.noteResult(refusal)
	for _, done := range x.Done {
		x.server.safely(func() { done(refusal) })
	}
	if refusal == nil {
		return true
	}
	if !x.recorded && !x.server.denials.admit(x.Record, x.Binding, x.Policy.Limits.DenialsPerSecond) {
		return false
	}
	refusal.ReceiptID = x.id
	if refusal.Cause == denial.PinMismatch || refusal.Cause == denial.BindingExpired {
		// The denial stands whether or not a review could be opened.
		if r, err := x.server.config.Review.OpenBinding(context.Background(), x.Record); err == nil {
			refusal.ReviewID = r.ID
		}
	}
	return true
}

// file hands the receipt to the log. A denial with no intent before it is made
// durable first, so that the id given to the client is never a false one.
func (x *exchange) file(refusal *denial.Error) *denial.Error {
	s, receipt := x.server, x.Record
	if x.parent != nil || refusal != nil {
		receipt = new(*receipt) // it may still be looked at, and the log goes on to change it
	}
	if refusal != nil {
		s.config.Logger.Info().Str("reason", string(refusal.Reason)).Str("origin", receipt.RequestedOrigin).
			Str("principal", receipt.Principal).Str("receipt", string(x.id)).Msg(string(receipt.Outcome))
	}
	if refusal == nil || x.recorded {
		s.config.Log.AppendLater(receipt)
	} else if err := s.config.Log.Append(receipt); err != nil {
		return s.storageFailure(err)
	}
	return nil
}

func (x *exchange) noteResult(refusal *denial.Error) {
	r, written := x.Record, x.written.Load()
	x.noteFacts()
	if r.BodySent = flag(written); written || x.answered {
		r.BytesSent, r.BytesReceived = new(x.sent.Load()), new(x.received.Load())
	}
	if digest := x.body.digest.Load(); digest != nil {
		r.BodySHA256 = *digest
	} else if !written {
		r.BodySHA256 = ""
	}
	if r.Inspection == receipts.Tunnel {
		r.BodySent = nil
	} else if r.RedirectsObserved == nil && r.Inspection != "" {
		r.RedirectsObserved = new(x.hop.Count)
	}

	if refusal == nil {
		// A plugin that answered by itself may have said more exactly what happened.
		r.BoundaryResult = cmp.Or(r.BoundaryResult, receipts.BoundaryPass)
		r.Decision, r.Outcome = cmp.Or(r.Decision, receipts.DispatchAllowed), cmp.Or(r.Outcome, receipts.Completed)
		return
	}
	if written && refusal.Cause == denial.ClientLeft {
		refusal = errClientGone // a part can have left before its call
	}
	r.Decision, r.Reason, r.BoundaryResult, r.Outcome = refusal.Decision, refusal.Reason, receipts.BoundaryBlocked, receipts.Blocked
	if refusal.Decision == receipts.DispatchAllowed {
		r.BoundaryResult, r.Outcome = receipts.BoundaryPass, receipts.Failed
	} else if refusal.Cause == denial.ClientLeft {
		r.BoundaryResult, r.Outcome = "", receipts.Failed // no check refused it, and not all had passed it
	}
	if written && !x.answered {
		r.Outcome = receipts.Unknown
	}
}

// denialCounter keeps a flood of denials from filling the log. Each second,
// those past the limit for one client, reason and binding become one record.
type denialCounter struct {
	mu            sync.Mutex
	tallies       map[denialKey]*tally
	storageFailed bool
}

type denialKey struct {
	address        netip.Addr
	principal, run string
	reason         receipts.Reason
	binding        *policy.Binding
}

type tally struct {
	recorded int
	counted  receipts.Record
}

// admit reports whether r may be recorded singly, and counts it if not.
func (d *denialCounter) admit(r *receipts.Record, binding *policy.Binding, limit int) bool {
	if binding != nil && binding.Learned {
		binding = nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	key := denialKey{r.ClientAddress, r.Principal, r.RunID, r.Reason, binding}
	t := d.tallies[key]
	if t == nil {
		t = &tally{counted: receipts.Record{
			Kind: receipts.KindDenialsCounted, RunID: r.RunID, Principal: r.Principal, Tenant: r.Tenant, ClientAddress: r.ClientAddress,
			Server: r.Server, BindingVersion: r.BindingVersion, RequestedOrigin: r.RequestedOrigin, PolicyDigest: r.PolicyDigest,
			BoundaryResult: r.BoundaryResult, Decision: r.Decision, Reason: r.Reason, Outcome: r.Outcome,
		}}
		if d.tallies == nil {
			d.tallies = map[denialKey]*tally{}
		}
		d.tallies[key] = t
	}
	if t.recorded < limit {
		t.recorded++
		return true
	}
	if t.counted.Count++; t.counted.RequestedOrigin != r.RequestedOrigin {
		t.counted.RequestedOrigin = ""
	}
	return false
}

// firstStorageFailure is true once a second at most.
func (d *denialCounter) firstStorageFailure() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	first := !d.storageFailed
	d.storageFailed = true
	return first
}

// recordCount hands the log what t has counted. The caller holds the counter's
// lock, so that a count is at all times in either the counter or the log.
func (s *Server) recordCount(t *tally) {
	if t.counted.Count > 0 {
		s.config.Log.AppendLater(new(t.counted))
		t.counted.Count = 0
	}
}

// RecordDenialsOf records a run's counted denials now, and not at the end of the second.
func (s *Server) RecordDenialsOf(runID string) {
	d := &s.denials
	d.mu.Lock()
	defer d.mu.Unlock()
	for key, t := range d.tallies {
		if key.run == runID {
			s.recordCount(t)
		}
	}
}

// recordCountedDenials closes the current second.
func (s *Server) recordCountedDenials() {
	d := &s.denials
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, t := range d.tallies {
		s.recordCount(t)
	}
	d.tallies, d.storageFailed = nil, false
}
