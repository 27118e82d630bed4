package review

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/receipts"
)

// A Contract asks for a manifest: a tool's first, or one in place of another.
type Contract struct {
	// Proposed is the live contract. Its IssuedFor names the caller in full,
	// and its effect class is what the server's hints suggest.
	Proposed Manifest `json:"proposed"`
	// OldManifestID makes the review a renewal.
	OldManifestID string                `json:"old_manifest,omitzero"`
	Differences   []receipts.Difference `json:"differences,omitempty"`
	// Changes says in words what differs.
	Changes []string `json:"requested_change,omitempty"`
	// Audience tells apart a principal's credentials, which may each see another definition.
	Audience uint16 `json:"audience,omitzero"`
	// Superseded counts the unanswered reviews, one after another, whose place this took.
	Superseded int `json:"superseded,omitzero"`
}

// maxSuperseded is how often in a row a review gives way to a newer one, or to the old
// contract. Past it they stay pending, so that replicas which disagree leave a reviewer something to
// answer, and the limit on pending reviews still bounds the store.
const maxSuperseded = 8

// topic is what contract reviews share when they ask about versions of one tool.
func (r *Review) topic() string {
	return digest("topic", r.owner(), r.Server, r.Contract.Proposed.Server.Origin, r.Tool, r.Contract.OldManifestID, strconv.Itoa(int(r.Contract.Audience)))
}

// supersede closes the pending review of the contract that r's tool had before.
func (t *tx) supersede(r *Review) error {
	if id := subjects.get(t, r.topic()); id != nil {
		if old := t.review(*id); old != nil && (old.Status == Pending || old.Status == Closed) {
			next := *r.Contract
			next.Superseded, r.Contract = old.Contract.Superseded+1, &next
			if old.Status == Pending {
				if old.Contract.Superseded >= maxSuperseded {
					return nil
				}
				if err := t.close(old.ID, "the tool changed again, and "+r.ID+" asks about that"); err != nil {
					return err
				}
			}
		}
	}
	subjects.put(t, r.topic(), &r.ID)
	return nil
}

// A Match says that a server showed a caller just what a manifest holds.
type Match struct {
	ManifestID, Principal, Tenant string
	Audience                      uint16
}

// Matched closes the renewal that a drift opened before the server was seen, at
// that time, to match again. Until a review changes, it answers from memory.
func (s *Service) Matched(ctx context.Context, match Match, seen time.Time) error {
	s.mu.RLock()
	m, settled, epoch := s.manifests.byID[match.ManifestID], s.matched[match], s.joinedAt
	s.mu.RUnlock()
	if settled || m == nil {
		return nil
	}
	asked := Review{
		Principal: match.Principal, Tenant: match.Tenant, Server: m.Server.Name, Tool: m.Method.Name,
		Contract: &Contract{Proposed: *m, OldManifestID: m.ID, Audience: match.Audience},
	}
	var renewal *Review
	if err := s.view(ctx, nil, func(t *tx) error {
		if id := subjects.get(t, asked.topic()); id != nil {
			renewal = t.review(*id)
		}
		return nil
	}); err != nil {
		return err
	}
	switch {
	case renewal == nil || renewal.Status != Pending || renewal.Contract.Superseded >= maxSuperseded:
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.joinedAt == epoch && len(s.matched) < maxMatched {
			s.matched[match] = true
		}
	case renewal.OpenedAt.Before(seen):
		return s.CloseReview(ctx, renewal.ID, "the server matches manifest "+m.ID+" again")
	}
	return nil
}

// maxMatched bounds that memory.
const maxMatched = 100_000

// subject leaves out the run, and whatever is not drift.
func (c *Contract) subject() string {
	m := c.Proposed
	m.ID, m.IssuedFor.RunID, m.IssuedFor.TaskID, m.Server.Version, m.Method.Definition = "", "", "", "", nil
	return digest(string(KindContract), c.OldManifestID, string(encode(&m)))
}

// OpenContract opens a contract or renewal review, or joins the one that asks
// the same. That one may be Rejected: a rejection stands until it is revoked or
// no longer kept. Joining again answers from memory.
func (s *Service) OpenContract(ctx context.Context, c Contract) (Review, error) {
	c.Proposed.Effects.Class = cmp.Or(c.Proposed.Effects.Class, Write)
	who := c.Proposed.IssuedFor
	r := Review{
		Kind: KindContract, Server: c.Proposed.Server.Name, Tool: c.Proposed.Method.Name, Contract: &c, Subject: c.subject(),
		Principal: who.Principal, Tenant: who.Tenant, RunID: who.RunID, TaskID: who.TaskID,
	}
	if c.OldManifestID != "" {
		r.Kind = KindRenewal
	}
	return s.ask(ctx, r)
}

// ask opens or joins a review that is not of a call.
func (s *Service) ask(ctx context.Context, r Review) (Review, error) {
	s.mu.RLock()
	joined := s.joined[r.Subject]
	s.mu.RUnlock()
	if joined != nil && s.Now().Before(joined.AnswerBy) {
		return *joined, nil
	}
	j := &job{rule: func(t *tx) (err error) {
		joined, _, err = s.open(t, r, questionLifetime, 0)
		return err
	}}
	if err := s.submit(ctx, j); err != nil {
		return Review{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.joinedAt == j.tx.Epoch {
		s.joined[r.Subject] = joined
	}
	return *joined, nil
}

// A Binding asks for an edit of the policy. Only a reload can grant it.
type Binding struct {
	// Reason is pin_mismatch or binding_expired.
	Reason         receipts.Reason `json:"reason"`
	Origin         string          `json:"origin"`
	BindingVersion int             `json:"binding_version,omitzero"`
	// SeenKey is the pin that the server presented.
	SeenKey   string      `json:"seen_key,omitzero"`
	ReceiptID receipts.ID `json:"receipt_id"`
}

// Denial returns as much of the denial's receipt as it takes to propose an edit.
func (b *Binding) Denial() *receipts.Record {
	return &receipts.Record{
		Kind: receipts.KindReceipt, ID: b.ReceiptID, BoundaryResult: receipts.BoundaryBlocked,
		Reason: b.Reason, RequestedOrigin: b.Origin, TLSSPKISHA256: b.SeenKey,
	}
}

// OpenBinding opens or joins the review for a denial's receipt.
func (s *Service) OpenBinding(ctx context.Context, denied *receipts.Record) (Review, error) {
	b := &Binding{Reason: denied.Reason, Origin: denied.RequestedOrigin, BindingVersion: denied.BindingVersion, SeenKey: denied.TLSSPKISHA256, ReceiptID: denied.ID}
	if b.Reason != denial.PinMismatch.Reason {
		b.SeenKey = ""
	}
	return s.ask(ctx, Review{
		Kind: KindBinding, Server: cmp.Or(denied.Server, b.Origin), Binding: b,
		Principal: denied.Principal, Tenant: denied.Tenant, RunID: denied.RunID, TaskID: denied.TaskID,
		Subject: digest(string(KindBinding), string(b.Reason), b.Origin, b.SeenKey),
	})
}
