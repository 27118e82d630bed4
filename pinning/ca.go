package pinning

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// DefaultLeafLife is how long a certificate shown to clients is valid.
	DefaultLeafLife = 24 * time.Hour

	minLeafLife   = 2 * time.Second // certificates count whole seconds
	clockSkew     = time.Hour
	endsSoon      = 30 * 24 * time.Hour
	maxLeaves     = 4096
	maxCommonName = 64
)

// CAOptions adjusts LoadCA. The zero value uses the CA in the folder.
type CAOptions struct {
	// CertFile and KeyFile name a CA that is managed elsewhere, in PEM.
	// CertFile holds the key's certificate, its chain if it is an
	// intermediate, and any other roots that clients should trust.
	CertFile, KeyFile string
	LeafLife          time.Duration
	Now               func() time.Time
}

// A CA signs the certificates that clients see on intercepted connections. It
// is safe for concurrent use.
type CA struct {
	dir     string
	options CAOptions
	reload  sync.Mutex
	issuer  atomic.Pointer[issuer]
}

// An issuer is one loaded state of a CA, with the leaves that it has signed.
type issuer struct {
	*authority
	status CAStatus
	bundle []byte
	// All leaves share a key that never leaves memory, so a new one costs only
	// a signature.
	leafKey *ecdsa.PrivateKey

	mu     sync.RWMutex
	leaves map[string]cachedLeaf
}

type cachedLeaf struct {
	cert        *tls.Certificate
	from, renew time.Time
}

// CAStatus describes a CA and how far a rotation has come.
type CAStatus struct {
	Signing  *x509.Certificate
	Next     *x509.Certificate   // staged: trusted, not yet signing
	Previous *x509.Certificate   // switched from: trusted until retired
	Trusted  []*x509.Certificate // what ca.pem holds
	Ends     time.Time           // when the first certificate in Signing's chain does
}

// LoadCA opens the CA and brings ca.pem in dir up to date. A CA outside its
// validity period is an error; so is a missing one, matching fs.ErrNotExist.
func LoadCA(dir string, o CAOptions) (*CA, error) {
	if o.Now == nil {
		o.Now = time.Now
	}
	if o.LeafLife = cmp.Or(o.LeafLife, DefaultLeafLife); o.LeafLife < minLeafLife {
		return nil, fmt.Errorf("a leaf life of %s is too short: the least is %s", o.LeafLife, minLeafLife)
	}
	if (o.CertFile == "") != (o.KeyFile == "") {
		return nil, errors.New("a supplied CA needs both a certificate file and a key file")
	}
	ca := &CA{dir: dir, options: o}
	if err := ca.Reload(); err != nil {
		return nil, err
	}
	return ca, nil
}

// Reload reads the CA's files again, after RotateCA or a change to supplied
// files. After an error the CA goes on as it was.
func (ca *CA) Reload() error { return ca.ReloadIf(func(CAStatus) error { return nil }) }

// ReloadIf is Reload, with accept asked about what was read before any of it is used.
func (ca *CA) ReloadIf(accept func(CAStatus) error) error {
	ca.reload.Lock()
	defer ca.reload.Unlock()
	set, err := ca.read()
	if err != nil {
		return err
	}
	if err := set.signing.validAt(ca.options.Now()); err != nil {
		return err
	}
	leafKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	if err := accept(set.status()); err != nil {
		return err
	}
	if _, err := set.publish(ca.dir); err != nil {
		return err
	}
	ca.issuer.Store(&issuer{authority: set.signing, status: set.status(), bundle: set.bundle(), leafKey: leafKey, leaves: map[string]cachedLeaf{}})
	return nil
}

func (ca *CA) read() (*authorities, error) {
	if ca.options.CertFile != "" {
		return readSupplied(ca.options.CertFile, ca.options.KeyFile)
	}
	return readStore(ca.dir)
}

// PEM returns the certificates that clients must trust: the contents of ca.pem.
func (ca *CA) PEM() []byte { return ca.issuer.Load().bundle }

// Status describes the CA as last loaded.
func (ca *CA) Status() CAStatus { return ca.issuer.Load().status }

// Warnings returns what an operator should put right before clients fail.
func (ca *CA) Warnings() []string {
	var warnings []string
	status := ca.Status()
	if status.Ends.Sub(ca.options.Now()) < endsSoon {
		warnings = append(warnings, fmt.Sprintf("the CA is valid only until %s: rotate it", date(status.Ends)))
	}
	if status.Signing.KeyUsage == 0 || len(status.Signing.SubjectKeyId) == 0 {
		warnings = append(warnings, "the CA's certificate lacks a key usage or a subject key identifier: strict clients such as Python 3.13 will refuse it")
	}
	return warnings
}

// Leaf returns a server certificate for a canonical host name or IP address.
// It is cached until half of its life has passed. Callers must not change it.
func (ca *CA) Leaf(host string) (*tls.Certificate, error) {
	is, now := ca.issuer.Load(), ca.options.Now()
	is.mu.RLock()
	leaf, ok := is.leaves[host]
	is.mu.RUnlock()
	if ok && now.Before(leaf.renew) && !now.Before(leaf.from) {
		return leaf.cert, nil
	}
	host = strings.Clone(host) // it may be a slice of a whole request head
	leaf, err := is.sign(host, now, ca.options.LeafLife)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate for %q: %w", host, err)
	}
	is.mu.Lock()
	defer is.mu.Unlock()
	if !ok && len(is.leaves) >= maxLeaves {
		for victim := range is.leaves { // a random one
			delete(is.leaves, victim)
			break
		}
	}
	is.leaves[host] = leaf
	return leaf.cert, nil
}

func (is *issuer) sign(host string, now time.Time, life time.Duration) (cachedLeaf, error) {
	if err := is.validAt(now); err != nil {
		return cachedLeaf{}, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Waybill"}},
		NotBefore:             now.Add(-clockSkew).Truncate(time.Second),
		NotAfter:              now.Add(min(life, is.ends().Sub(now))).Truncate(time.Second),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else if host != "" {
		template.DNSNames = []string{host}
	} else {
		return cachedLeaf{}, errors.New("the name is empty")
	}
	if len(host) <= maxCommonName {
		template.Subject.CommonName = host
	}
	der, err := x509.CreateCertificate(rand.Reader, template, is.chain[0], is.leafKey.Public(), is.key)
	if err != nil {
		return cachedLeaf{}, err
	}
	parsed, err := x509.ParseCertificate(der)
	if err != nil {
		return cachedLeaf{}, err
	}
	cert := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: is.leafKey, Leaf: parsed}
	for _, link := range is.chain {
		if !selfIssued(link) { // clients have the root already
			cert.Certificate = append(cert.Certificate, link.Raw)
		}
	}
	// Derived from NotAfter, renew has no monotonic reading, so time spent
	// suspended counts towards it.
	return cachedLeaf{cert, parsed.NotBefore, parsed.NotAfter.Add(-parsed.NotAfter.Sub(now) / 2)}, nil
}
