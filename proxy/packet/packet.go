// Package packet assembles the review packet of a run: what its signed records
// prove, and beside that what the review store still holds of it.
package packet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/chain/manifest"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/proxy/visible"
	"github.com/waybill-proxy/waybill/receipts"
)

const version = 1

// A Packet is one run, for a reviewer.
type Packet struct {
	Version  int       `json:"review_packet"`
	Evidence *Evidence `json:",embed"`
	// Requests holds canonical requests as text, by the digest that records give.
	Requests map[string]string `json:"canonical_requests"`
	Context  Context           `json:"unsigned"`
	// Tokens are the records with their proofs. Only JSON has them.
	Tokens []string `json:"signed_records"`

	tally  tally
	proven []receipts.Proven
	// reviews are those that the records name.
	reviews []string
}

// Context is what the packet's maker says, which no signature covers.
type Context struct {
	Made time.Time `json:"made_at"`
	// Fleet says that other nodes' records are here only if they were copied to the store.
	Fleet bool `json:"fleet"`
	// Grants are the manifests and call approvals that were used, as they stand now.
	Grants []Grant `json:"grants"`
}

// A Grant is authority that a person gave.
type Grant struct {
	ID          string             `json:"id"`
	Tool        string             `json:"tool"`
	EffectClass review.EffectClass `json:"effect_class,omitzero"`
	Status      review.Status      `json:"status"`
	By          review.Act         `json:"granted"`
	Until       time.Time          `json:"valid_until"`
}

// New starts the packet of a run. Add its records, oldest first, and then Consult the store.
func New(run string, now time.Time) *Packet {
	t := newTally(run)
	return &Packet{Version: version, Evidence: t.Evidence, Requests: map[string]string{}, Context: Context{Made: now}, tally: t}
}

// Add takes the next record.
func (p *Packet) Add(proven receipts.Proven) error {
	r, err := proven.Record()
	if err != nil {
		return err
	}
	p.tally.add(r)
	p.proven = append(p.proven, proven)
	if r.Review != nil && r.Review.Kind == string(review.KindCall) {
		p.tally.name("review", &p.reviews, r.Review.ID)
	}
	if r.ExecutionAuthority != nil {
		p.tally.name("review", &p.reviews, r.ExecutionAuthority.ApprovalID)
	}
	return nil
}

// Consult adds the grants and the canonical requests that the store still keeps.
func (p *Packet) Consult(ctx context.Context, store *review.Service, inForce *policy.Policy) error {
	p.Context.Fleet = store.Store().Shared()
	var manifests []string
	for _, use := range p.Evidence.Uses {
		p.tally.name("manifest", &manifests, use.Contract.ManifestID)
	}
	for _, id := range manifests {
		if m, ok, err := store.FindManifest(ctx, id); err != nil {
			return err
		} else if ok {
			m = manifest.MarkVoid(inForce, m)[0]
			p.Context.Grants = append(p.Context.Grants, Grant{id, m.Method.Name, m.Effects.Class, m.Status, m.Issued, m.ExpiresAt})
		}
	}
	for _, id := range p.reviews {
		r, err := store.Review(ctx, id)
		if errors.Is(err, review.ErrNotFound) || err == nil && r.Call == nil {
			continue
		} else if err != nil {
			return err
		}
		if r.Call.Canonical != nil {
			p.Requests[r.Call.CanonicalDigest] = string(r.Call.Canonical)
		}
		if r.Decision != nil && !r.ValidUntil.IsZero() {
			p.Context.Grants = append(p.Context.Grants, Grant{id, r.Tool, "", r.Status, *r.Decision, r.ValidUntil})
		}
	}
	return nil
}

// A Format is a form in which a packet is written.
type Format string

// The formats.
const (
	Markdown Format = "markdown"
	HTML     Format = "html"
	JSON     Format = "json"
)

// Writers write a packet in each format.
var Writers = map[Format]func(*Packet, io.Writer) error{Markdown: writeMarkdown, HTML: writeHTML, JSON: writeJSON}

func writeJSON(p *Packet, w io.Writer) error {
	p.Tokens = make([]string, len(p.proven))
	for i, proven := range p.proven {
		p.Tokens[i] = proven.Token()
	}
	text, err := json.Marshal(p, json.Deterministic(true))
	if err == nil {
		_, err = fmt.Fprintln(w, visible.JSON(string(text)))
	}
	return err
}

// Check fails unless a JSON packet says just what follows from its records, and
// holds the requests that its digests name. The caller verifies the records.
func Check(text jsontext.Value) error {
	var head struct {
		Version int `json:"review_packet"`
	}
	if err := json.Unmarshal(text, &head); err == nil && head.Version > version {
		return fmt.Errorf("the packet has format %d, and this version of Waybill reads format %d", head.Version, version)
	}
	var p Packet
	if err := json.Unmarshal(text, &p, json.RejectUnknownMembers(true)); err != nil {
		return fmt.Errorf("it is not a review packet: %w", err)
	}
	if p.Evidence == nil && len(p.Requests) == 0 {
		return nil // It is a list of records, and claims nothing else.
	} else if p.Evidence == nil {
		return errors.New("it is not a review packet: it names no run")
	}
	proved, seen := newTally(p.Evidence.RunID), map[receipts.ID]bool{}
	for _, token := range p.Tokens {
		r, err := receipts.TokenRecord(token)
		if err != nil {
			return err
		}
		if r.RunID != proved.RunID || seen[r.ID] {
			return fmt.Errorf("record %s is repeated, or is of another run", r.ID)
		}
		seen[r.ID] = true
		proved.add(r)
	}
	claimed, claimedErr := canonical(p.Evidence)
	actual, actualErr := canonical(proved.Evidence)
	if err := errors.Join(claimedErr, actualErr); err != nil {
		return err
	}
	if !bytes.Equal(claimed, actual) {
		return errors.New("the packet's summary is not what its signed records say: one or the other was changed")
	}
	for digest, request := range p.Requests {
		if receipts.Digest([]byte(request)) != digest {
			return fmt.Errorf("the canonical request under %q does not have that digest", digest)
		}
	}
	return nil
}

func canonical(e *Evidence) (jsontext.Value, error) {
	text, err := json.Marshal(e)
	if err != nil {
		return nil, err
	}
	return mcp.Canonical(text)
}
