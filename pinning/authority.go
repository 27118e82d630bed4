package pinning

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

const caYears = 10

// An authority is a signing key with its certificate.
type authority struct {
	key    crypto.PrivateKey
	chain  []*x509.Certificate // the key's certificate, then its issuers
	others []*x509.Certificate // came in the same file, and are not on the chain
}

// generate returns the certificate and key of a new root, in PEM.
func generate(now time.Time) (string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", err
	}
	template := &x509.Certificate{
		// Clients find an issuer by name, so no two roots may share one.
		Subject:               pkix.Name{Organization: []string{"Waybill"}, CommonName: "Waybill CA " + rand.Text()[:10]},
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.AddDate(caYears, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return "", err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return "", err
	}
	return string(CertificatePEM(certDER)) + string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})), nil
}

// parseAuthority reads a key and certificates from PEM, in any order.
func parseAuthority(data []byte) (*authority, error) {
	blocks, err := decodePEM(data)
	if err != nil {
		return nil, err
	}
	var (
		a      authority
		keyPEM []byte
	)
	for _, block := range blocks {
		switch {
		case block.Type == "ENCRYPTED PRIVATE KEY" || block.Headers["DEK-Info"] != "":
			return nil, errors.New("the key is encrypted: decrypt it with `openssl pkey`")
		case strings.HasSuffix(block.Type, "PRIVATE KEY"):
			keyPEM = pem.EncodeToMemory(block)
		case block.Type == pemCertificate:
			cert, err := x509.ParseCertificate(block.Bytes)
			if err != nil {
				return nil, err
			}
			if !slices.ContainsFunc(a.others, cert.Equal) {
				a.others = append(a.others, cert)
			}
		}
	}
	if keyPEM == nil || len(a.others) == 0 {
		return nil, errors.New("want a certificate and a private key in PEM form")
	}
	// Of two certificates for one key, the renewed one is meant.
	slices.SortStableFunc(a.others, func(x, y *x509.Certificate) int { return y.NotAfter.Compare(x.NotAfter) })
	if !a.extend(func(cert *x509.Certificate) bool {
		var pair tls.Certificate
		pair, err = tls.X509KeyPair(CertificatePEM(cert.Raw), keyPEM)
		a.key = pair.PrivateKey
		return err == nil
	}) {
		return nil, fmt.Errorf("the key belongs to none of the certificates: %w", err)
	}
	if own := a.chain[0]; !own.IsCA || own.KeyUsage != 0 && own.KeyUsage&x509.KeyUsageCertSign == 0 {
		return nil, fmt.Errorf("%q is not allowed to sign certificates", own.Subject)
	}
	for a.extend(func(cert *x509.Certificate) bool { return signedBy(a.root(), cert) }) {
	}
	return &a, nil
}

// extend moves the first certificate that fits from others to the chain.
func (a *authority) extend(fits func(*x509.Certificate) bool) bool {
	i := slices.IndexFunc(a.others, fits)
	if i >= 0 {
		a.chain = append(a.chain, a.others[i])
		a.others = slices.Delete(a.others, i, i+1)
	}
	return i >= 0
}

// signedBy is false for a root, so that a chain ends there.
func signedBy(child, parent *x509.Certificate) bool {
	return !selfIssued(child) && bytes.Equal(child.RawIssuer, parent.RawSubject) && child.CheckSignatureFrom(parent) == nil
}

func selfIssued(cert *x509.Certificate) bool { return bytes.Equal(cert.RawIssuer, cert.RawSubject) }

// root is what clients must trust: the top of as much chain as was supplied.
func (a *authority) root() *x509.Certificate { return a.chain[len(a.chain)-1] }

func (a *authority) ends() time.Time {
	return slices.MinFunc(a.chain, func(x, y *x509.Certificate) int { return x.NotAfter.Compare(y.NotAfter) }).NotAfter
}

func (a *authority) validAt(now time.Time) error {
	for _, cert := range a.chain {
		if !now.Before(cert.NotAfter) {
			return fmt.Errorf("the CA %q expired on %s: rotate it", cert.Subject, date(cert.NotAfter))
		}
		if now.Before(cert.NotBefore) {
			return fmt.Errorf("the CA %q is not valid until %s: check the clock", cert.Subject, date(cert.NotBefore))
		}
	}
	return nil
}

func date(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func readSupplied(certFile, keyFile string) (*authorities, error) {
	var data []byte
	for _, path := range []string{certFile, keyFile} {
		part, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("read the supplied CA: %w", err)
		}
		data = append(append(data, part...), '\n')
	}
	signing, err := parseAuthority(data)
	if err != nil {
		return nil, fmt.Errorf("the CA in %s and %s: %w", certFile, keyFile, err)
	}
	return &authorities{signing: signing}, nil
}
