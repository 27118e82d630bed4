package manifest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/attest"
	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

// clockSkew is how far ahead of this node's clock a pipeline's may be.
const clockSkew = 5 * time.Minute

// A verification is an envelope under one binding's keys.
type verification struct {
	fingerprint string
	envelope    [sha256.Size]byte
}

// attestation reads the binding's attestation afresh, and returns it if it is
// signed and is about peer. It returns nil for a binding that has none.
func (p *Plugin) attestation(ctx context.Context, x *chain.Exchange, peer chain.PeerFacts) (*attest.Deployment, error) {
	source := x.Binding.MCP.Attestation
	if source == nil {
		return nil, nil
	}
	raw, err := p.readSource(ctx, x.Policy, source)
	if err != nil {
		// The source's path or URL is the operator's business.
		p.config.Logger.Warn().Err(err).Str("server", x.Binding.Name()).Msg("an attestation cannot be read, so calls are denied")
		return nil, denial.AttestationMissing.Hintf("the attestation of %s cannot be read; Waybill's own log has the cause", x.Binding.Name())
	}
	key := verification{x.Binding.Fingerprint, sha256.Sum256(raw)}
	d, ok := p.verified.Get(key)
	if !ok {
		if d, err = attest.Verify(raw, source.Signers); err != nil {
			return nil, denial.AttestationInvalid.Hintf("the attestation of %s is not valid: %v", x.Binding.Name(), err)
		}
		p.verified.Put(key, d, len(raw))
	}
	hasKey := slices.ContainsFunc(d.Keys, func(pin pinning.Pin) bool { return pin.String() == peer.Key })
	switch identity := identityOf(x, peer); {
	case d.Origin != x.Origin.String():
		return nil, denial.AttestationOtherServer.Hintf("the attestation was made for %s, and this call goes to %s", d.Origin, x.Origin)
	case d.ServiceIdentity != identity:
		return nil, denial.AttestationOtherServer.Hintf("the attestation was made for the identity %s, and the server is %s", d.ServiceIdentity, identity)
	case peer.Key != "" && !hasKey:
		return nil, denial.AttestationOtherServer.Hintf("the attestation does not list the server's key, %s; the deploy pipeline must attest it", peer.Key)
	}
	return d, nil
}

// current refuses an attestation outside its time, or older than one already seen.
func (p *Plugin) current(ctx context.Context, x *chain.Exchange, d *attest.Deployment) error {
	if d == nil {
		return nil
	}
	if err := p.inDate(d); err != nil {
		return err
	}
	newest, err := p.config.Review.Advance(ctx, "attestation "+d.Origin+" "+x.Binding.Name(), d.IssuedAt)
	if err == nil && newest.After(d.IssuedAt) {
		return denial.AttestationRolledBack.Hintf("the attestation was issued at %s, and one from %s has been seen; to roll back, attest the old artifact again", stamp(d.IssuedAt), stamp(newest))
	}
	return err
}

func (p *Plugin) inDate(d *attest.Deployment) error {
	if d == nil {
		return nil
	}
	switch now := p.config.Review.Now(); {
	case !now.Before(d.ExpiresAt):
		return denial.AttestationExpired.Hintf("the attestation expired at %s; the deploy pipeline must sign a new one", stamp(d.ExpiresAt))
	case d.IssuedAt.After(now.Add(clockSkew)):
		return denial.AttestationInvalid.Hintf("the attestation is dated %s, which is in the future", stamp(d.IssuedAt))
	}
	return nil
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// identityOf is the server's SPIFFE id or verified name. Without TLS nothing is
// verified, and all that there is to bind is the name that was dialled.
func identityOf(x *chain.Exchange, peer chain.PeerFacts) string {
	return cmp.Or(peer.Identity, string(x.Origin.Host))
}

func (p *Plugin) readSource(ctx context.Context, current *policy.Policy, source *policy.Attestation) ([]byte, error) {
	body, err := p.openSource(ctx, current, source)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	raw, err := io.ReadAll(io.LimitReader(body, attest.MaxBytes+1))
	if len(raw) > attest.MaxBytes {
		return nil, fmt.Errorf("it is larger than %d bytes", attest.MaxBytes)
	}
	return raw, err
}

func (p *Plugin) openSource(ctx context.Context, current *policy.Policy, source *policy.Attestation) (io.ReadCloser, error) {
	if source.URL == nil {
		return os.Open(source.Source.Abs)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, source.URL.String(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Cache-Control", "no-cache")
	resp, err := p.httpClient(current).Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		_ = resp.Body.Close()
		return nil, fmt.Errorf("%s answered with status %d", source.URL.Host, resp.StatusCode)
	}
	return resp.Body, nil
}
