package node

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/policy"
)

// runners recognises those who open runs over the network.
type runners struct {
	mu sync.Mutex
	// issuers were discovered under policy, whose trust and DNS they use.
	policy  *policy.Policy
	issuers map[string]*issuer
}

type issuer struct {
	discover func() (*oidc.Provider, error)
	began    time.Time
}

// issuerKept bounds how long a key that its issuer has withdrawn is still accepted.
const issuerKept, issuerRetry = time.Hour, 5 * time.Second

// identify returns the client that a runner's credential or an OIDC token
// stands for. The error is for the operator, and holds no part of either.
func (r *runners) identify(ctx context.Context, n *Node, p *policy.Policy, from netip.Addr, credential string) (*policy.Caller, error) {
	if caller, ok := p.Runner(from, credential); ok {
		return caller, nil
	}
	err := errors.New("no client has this credential, or its issuer, from this address")
	// The claims count only once Verify has passed. Until then they choose whom to ask.
	claims := unverifiedClaims(credential)
	for _, c := range p.Clients {
		if c.OIDC == nil || !c.Admits(from) || claims["iss"] != c.OIDC.Issuer {
			continue
		}
		if err = matchClaims(c.OIDC.Claims, claims); err != nil {
			continue
		}
		var provider *oidc.Provider
		if provider, err = r.provider(n, p, c.OIDC.Issuer); err != nil {
			continue
		}
		if _, err = provider.Verifier(&oidc.Config{ClientID: c.OIDC.Audience, Now: n.Now}).Verify(ctx, credential); err == nil {
			return c.Caller(from), nil
		}
	}
	return nil, err
}

func (r *runners) provider(n *Node, p *policy.Policy, url string) (*oidc.Provider, error) {
	r.mu.Lock()
	if r.policy != p {
		r.policy, r.issuers = p, map[string]*issuer{}
	}
	is := r.issuers[url]
	if is == nil || n.Now().Sub(is.began) > issuerKept {
		is = &issuer{began: n.Now(), discover: sync.OnceValues(func() (*oidc.Provider, error) {
			return oidc.NewProvider(oidc.ClientContext(n.background, n.HTTPClient()), url)
		})}
		r.issuers[url] = is
	}
	r.mu.Unlock()

	provider, err := is.discover()
	r.mu.Lock()
	defer r.mu.Unlock()
	if soon := n.Now().Add(issuerRetry - issuerKept); err != nil && is.began.After(soon) {
		is.began = soon
	}
	return provider, err
}

// unverifiedClaims returns the top-level claims of a JWT as text. A number or
// a boolean is as it was written.
func unverifiedClaims(token string) map[string]string {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return nil
	}
	var members map[string]jsontext.Value
	if payload, err := base64.RawURLEncoding.DecodeString(parts[1]); err != nil || json.Unmarshal(payload, &members) != nil {
		return nil
	}
	claims := map[string]string{}
	for name, value := range members {
		switch value.Kind() {
		case '"':
			text, _ := jsontext.AppendUnquote(nil, value) // Unmarshal has checked it.
			claims[name] = string(text)
		case '0', 't', 'f':
			claims[name] = string(value)
		}
	}
	return claims
}

func matchClaims(want, have map[string]string) error {
	for name, value := range want {
		if got, ok := have[name]; !ok || got != value {
			return fmt.Errorf("the token's claim %q is not %q", name, value)
		}
	}
	return nil
}
