package clientenv

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/google/renameio/v2"
	"github.com/waybill-proxy/waybill/pinning"
	"software.sslmate.com/src/go-pkcs12"
)

const (
	// BundleFile holds Waybill's CA and the public roots.
	BundleFile = "bundle.pem"
	extraFile  = "extra.pem"
	// JavaFile holds the same, as a Java trust store.
	JavaFile = "truststore.p12"
	wgetFile = "wgetrc"
)

// SystemBundles are the places where systems keep their public roots.
var SystemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// WriteTrust fills dir with the files that Variables names. They trust the
// PEM certificates in own, and whatever this environment trusts already.
func WriteTrust(dir string, own []byte) error {
	// A variable that an earlier `env` set must not keep a retired CA alive.
	inherited := func(paths ...string) []byte {
		for _, path := range paths {
			if content, err := os.ReadFile(path); err == nil && filepath.Dir(path) != dir {
				return append(content, '\n')
			}
		}
		return nil
	}
	extra := certificates(own, inherited(os.Getenv("NODE_EXTRA_CA_CERTS")))
	all := certificates(own, inherited(append([]string{os.Getenv("SSL_CERT_FILE")}, SystemBundles...)...),
		inherited(os.Getenv("REQUESTS_CA_BUNDLE")), inherited(os.Getenv("CURL_CA_BUNDLE")))

	entries := make([]pkcs12.TrustStoreEntry, len(all))
	for i, der := range all {
		entries[i] = pkcs12.TrustStoreEntry{Cert: &x509.Certificate{Raw: der}, FriendlyName: "root-" + strconv.Itoa(i)}
	}
	store, err := pkcs12.Passwordless.EncodeTrustStoreEntries(entries, "")
	if err != nil {
		return err
	}

	// WGETRC hides the user's own file, which may hold passwords, so that is carried over.
	wget, wgetMode := inherited(os.Getenv("WGETRC"), filepath.Join(os.Getenv("HOME"), ".wgetrc")), os.FileMode(0o600)
	if wget == nil {
		wgetMode = 0o644
	}
	wget = append(wget, "ca_certificate = "+filepath.Join(dir, BundleFile)+"\n"...)

	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return errors.Join(
		renameio.WriteFile(filepath.Join(dir, BundleFile), pinning.CertificatePEM(all...), 0o644),
		renameio.WriteFile(filepath.Join(dir, extraFile), pinning.CertificatePEM(extra...), 0o644),
		renameio.WriteFile(filepath.Join(dir, JavaFile), store, 0o644),
		renameio.WriteFile(filepath.Join(dir, wgetFile), wget, wgetMode))
}

// certificates returns each certificate in the PEM texts once, as DER.
func certificates(texts ...[]byte) (found [][]byte) {
	for _, text := range texts {
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			known := slices.ContainsFunc(found, func(der []byte) bool { return slices.Equal(der, block.Bytes) })
			if block.Type == "CERTIFICATE" && !known {
				found = append(found, block.Bytes)
			}
		}
	}
	return found
}
