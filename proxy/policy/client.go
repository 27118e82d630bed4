package policy

import (
	"crypto/sha256"
	"crypto/subtle"
	"crypto/x509"
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/waybill-proxy/waybill/pinning"
)

// LocalPrincipal is who calls from loopback when the policy has no clients,
// and whom a run belongs to unless it names another.
const LocalPrincipal = "local"

// A Client says how a principal is recognised. It has at most one proof: a
// certificate, a runner's credential or an OIDC token. With one, From narrows
// where the proof is accepted. With none, From is enough. With neither, the
// principal is only for runs that are opened on this node.
type Client struct {
	source

	Principal       string         `yaml:"principal,required"`
	Tenant          string         `yaml:"tenant"`
	RoleNames       []Name         `yaml:"roles,blank"`
	From            []netip.Prefix `yaml:"from"`
	CertificateName Host           `yaml:"certificate_name"`
	SPIFFEID        string         `yaml:"spiffe_id"`
	Runner          *SecretFile    `yaml:"runner_credential_file"`
	OIDC            *OIDC          `yaml:"oidc"`
	LearnUntil      time.Time      `yaml:"learn_until"`

	// Roles is RoleNames, sorted.
	Roles []string
}

// OIDC describes the tokens with which a CI job may open a run.
type OIDC struct {
	source

	Issuer   string `yaml:"issuer,required"`
	Audience string `yaml:"audience,required"`
	// Claims must all be in the token, with exactly these values.
	Claims map[string]string `yaml:"claims,required"`
}

func (o *OIDC) validate(*loader) error {
	if origin, _, err := ParseURL(o.Issuer); err != nil || origin.Scheme != HTTPS {
		return o.errorf("issuer", "issuer: %q is not an https URL", o.Issuer)
	}
	if len(o.Claims) == 0 {
		return o.errorf("claims", "claims is empty, which would admit every job of that issuer; name one, such as sub or repository")
	}
	return nil
}

const minRunnerCredential = 16

func (c *Client) validate(*loader) error {
	proofs := 0
	for _, key := range []string{"certificate_name", "spiffe_id", "runner_credential_file", "oidc"} {
		if c.has(key) {
			proofs++
		}
	}
	switch id, err := url.Parse(c.SPIFFEID); {
	case proofs > 1:
		return errors.New("an entry takes one of certificate_name, spiffe_id, runner_credential_file and oidc; repeat the entry for another")
	case c.SPIFFEID != "" && (err != nil || id.Scheme != "spiffe" || id.Host == "" || strings.Contains(c.SPIFFEID, "*")):
		return c.errorf("spiffe_id", "%q is not a SPIFFE id, such as spiffe://example.org/agent", c.SPIFFEID)
	case c.Runner != nil && len(c.Runner.Value) < minRunnerCredential:
		return c.errorf("runner_credential_file", "the credential in %s could be guessed; use %d random characters or more", c.Runner.Abs, minRunnerCredential)
	case c.admitsAnyone() && !c.LearnUntil.IsZero():
		return c.errorf("learn_until", "learning for every source address would make Waybill an open proxy; narrow from")
	}
	for _, role := range c.RoleNames {
		c.Roles = append(c.Roles, string(role))
	}
	slices.Sort(c.Roles)
	return nil
}

func (c *Client) byAddressAlone() bool {
	return c.CertificateName == "" && c.SPIFFEID == "" && c.Runner == nil && c.OIDC == nil
}

// admitsAnyone reports whether the entry's only condition is a range wider than any one network.
func (c *Client) admitsAnyone() bool {
	return c.byAddressAlone() && slices.ContainsFunc(c.From, func(r netip.Prefix) bool { return r.Bits() < 7 })
}

// Admits reports whether addr meets the entry's from, if it has one.
func (c *Client) Admits(addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	return len(c.From) == 0 || slices.ContainsFunc(c.From, func(r netip.Prefix) bool { return r.Contains(addr) })
}

// Caller is the entry's principal, calling from addr.
func (c *Client) Caller(addr netip.Addr) *Caller {
	return &Caller{Principal: c.Principal, Tenant: c.Tenant, Roles: c.Roles, Address: addr.Unmap(), LearnUntil: c.LearnUntil}
}

type clientIndex struct {
	byRange map[netip.Prefix]*Client
	// lengths are the prefix lengths in byRange, longest first.
	lengths []int
	// byProof is keyed by a certificate name, a SPIFFE id or a runner's credential.
	byProof     map[proof]*Client
	byPrincipal map[string][]*Client
}

type proof struct{ key, value string }

func (p *Policy) indexClients() error {
	x := clientIndex{byRange: map[netip.Prefix]*Client{}, byProof: map[proof]*Client{}, byPrincipal: map[string][]*Client{}}
	for _, c := range p.Clients {
		for _, other := range x.byPrincipal[c.Principal] {
			if other.Tenant == c.Tenant && (!slices.Equal(other.Roles, c.Roles) || !other.LearnUntil.Equal(c.LearnUntil)) {
				return c.errorf("principal", "%s is also on line %d, with other roles or learn_until; a principal has one set in a tenant", c.Principal, other.Line())
			}
		}
		x.byPrincipal[c.Principal] = append(x.byPrincipal[c.Principal], c)
		proofs := []proof{{"certificate_name", string(c.CertificateName)}, {"spiffe_id", c.SPIFFEID}}
		if (c.CertificateName != "" || c.SPIFFEID != "") && (p.ListenTLS == nil || len(p.ListenTLS.ClientCAs) == 0) {
			return c.errorf("", "a client known by its certificate needs listen_tls with client_cas")
		}
		if c.Runner != nil {
			proofs = append(proofs, proof{"runner_credential_file", c.Runner.Value})
		}
		for _, pr := range proofs {
			if pr.value == "" {
				continue
			}
			if other := x.byProof[pr]; other != nil {
				return c.errorf(pr.key, "the client on line %d has the same %s", other.Line(), pr.key)
			}
			x.byProof[pr] = c
		}
		if !c.byAddressAlone() {
			continue
		}
		for _, r := range c.From {
			if other := x.byRange[r]; other != nil && other != c {
				return c.errorf("from", "%s already belongs to the client on line %d", r, other.Line())
			}
			x.byRange[r], x.lengths = c, append(x.lengths, r.Bits())
		}
	}
	slices.SortFunc(x.lengths, func(a, b int) int { return b - a })
	x.lengths = slices.Compact(x.lengths)
	p.clients = x
	return nil
}

// Identify names a caller by its verified certificate, which may be nil, or else
// by the narrowest range that holds its address. With no clients in the policy,
// only loopback is known.
func (p *Policy) Identify(addr netip.Addr, cert *x509.Certificate) (*Caller, bool) {
	addr = addr.Unmap().WithZone("")
	if len(p.Clients) == 0 {
		if !addr.IsLoopback() {
			return nil, false
		}
		return &Caller{Principal: LocalPrincipal, Address: addr}, true
	}
	if cert != nil {
		var proofs []proof
		if id, ok := pinning.SPIFFEID(cert); ok {
			proofs = append(proofs, proof{"spiffe_id", id})
		}
		names := cert.DNSNames
		if len(names)+len(cert.URIs) == 0 {
			names = []string{cert.Subject.CommonName}
		}
		for _, name := range names {
			if isASCII(name) {
				proofs = append(proofs, proof{"certificate_name", strings.ToLower(name)})
			}
		}
		for _, pr := range proofs {
			if c := p.clients.byProof[pr]; c != nil && c.Admits(addr) {
				return c.Caller(addr), true
			}
		}
	}
	for _, bits := range p.clients.lengths {
		if r, err := addr.Prefix(bits); err == nil && p.clients.byRange[r] != nil {
			return p.clients.byRange[r].Caller(addr), true
		}
	}
	return nil, false
}

// Runner names the caller that presents a runner's credential from addr.
func (p *Policy) Runner(addr netip.Addr, credential string) (*Caller, bool) {
	presented := sha256.Sum256([]byte(credential))
	for _, c := range p.Clients {
		if c.Runner == nil {
			continue
		}
		if want := sha256.Sum256([]byte(c.Runner.Value)); subtle.ConstantTimeCompare(want[:], presented[:]) == 1 && c.Admits(addr) {
			return c.Caller(addr), true
		}
	}
	return nil, false
}

// ForRun returns a run's caller with the roles that its principal has now, or
// false if the policy no longer knows that principal in that tenant. A run with
// no tenant takes its principal's, if that has just one. A run that was opened
// on this node needs no entry, and has no roles, if the policy has no clients
// or its principal is LocalPrincipal.
func (p *Policy) ForRun(run Caller) (*Caller, bool) {
	entries := p.clients.byPrincipal[run.Principal]
	if run.Tenant == "" && len(entries) > 0 && !slices.ContainsFunc(entries, func(c *Client) bool { return c.Tenant != entries[0].Tenant }) {
		run.Tenant = entries[0].Tenant
	}
	for _, c := range entries {
		if c.Tenant == run.Tenant {
			if run.Roles = c.Roles; c.LearnUntil.After(run.LearnUntil) {
				run.LearnUntil = c.LearnUntil
			}
			return &run, true
		}
	}
	remote := run.Address.IsValid() && !run.Address.Unmap().IsLoopback()
	if remote || len(p.Clients) > 0 && run.Principal != LocalPrincipal {
		return nil, false
	}
	run.Roles = nil
	return &run, true
}

// ClientsNamed returns the entries of a principal, in any tenant.
func (p *Policy) ClientsNamed(principal string) []*Client { return p.clients.byPrincipal[principal] }
