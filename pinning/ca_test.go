package pinning_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/waybill-proxy/waybill/fixtures/stage"
	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/pinning"
)

func newCA(t *testing.T, o pinning.CAOptions) (*pinning.CA, string) {
	t.Helper()
	dir := t.TempDir()
	if o.CertFile == "" {
		testkit.Check(t, pinning.CreateCA(dir))
	}
	ca, err := pinning.LoadCA(dir, o)
	testkit.Check(t, err)
	return ca, dir
}

func unrecorded(pinning.CAStatus) error { return nil }

func leafFor(t *testing.T, ca *pinning.CA, host string) *stage.Cert {
	t.Helper()
	leaf, err := ca.Leaf(host)
	testkit.Check(t, err)
	return &stage.Cert{Certificate: *leaf}
}

func published(t *testing.T, dir string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, pinning.CAFile))
	testkit.Check(t, err)
	return data
}

// handshake connects a client that trusts only roots to a server that uses ca.
func handshake(t *testing.T, ca *pinning.CA, roots []byte) error {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(roots)
	_, err := get(testkit.Origin(t, stage.OriginConfig{Cert: leafFor(t, ca, "a.test")}), &tls.Config{RootCAs: pool, ServerName: "a.test"})
	return err
}

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	if out, err := exec.Command(testkit.Need(t, program), args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
}

func TestStrictClientsAcceptLeaves(t *testing.T) {
	const python = `import socket, ssl, sys
c = ssl.create_default_context(cafile=sys.argv[1])
c.verify_flags |= ssl.VERIFY_X509_STRICT
c.wrap_socket(socket.create_connection(("127.0.0.1", int(sys.argv[2]))), server_hostname=sys.argv[3])`
	ca, dir := newCA(t, pinning.CAOptions{})
	_, err := pinning.RotateCA(dir, pinning.Stage, time.Now(), unrecorded)
	testkit.Check(t, err)
	roots := filepath.Join(dir, pinning.CAFile)
	for _, host := range []string{"a.test", "::1", strings.Repeat("long.", 20) + "test"} {
		leaf := leafFor(t, ca, host)
		run(t, "openssl", "verify", "-x509_strict", "-purpose", "sslserver", "-CAfile", roots, testkit.TempFile(t, "leaf.pem", leaf.CertPEM()))
		run(t, "python3", "-c", python, roots, fmt.Sprint(testkit.Origin(t, stage.OriginConfig{Cert: leaf}).Port()), host)
	}
}

func TestLeafIsRenewedBeforeItEnds(t *testing.T) {
	now := time.Now()
	ca, _ := newCA(t, pinning.CAOptions{LeafLife: 4 * time.Second, Now: func() time.Time { return now }})
	distinct := map[*x509.Certificate]bool{}
	for range 100 {
		leaf := leafFor(t, ca, "a.test").Leaf
		if left := leaf.NotAfter.Sub(now); left < time.Second || left > 4*time.Second {
			t.Fatalf("a leaf has %s left", left)
		}
		distinct[leaf], now = true, now.Add(100*time.Millisecond)
	}
	if len(distinct) > 8 {
		t.Errorf("%d leaves in ten seconds", len(distinct))
	}
}

func TestEndOfTheCA(t *testing.T) {
	now := time.Now()
	o := pinning.CAOptions{Now: func() time.Time { return now }}
	ca, dir := newCA(t, o)
	if w := ca.Warnings(); len(w) > 0 {
		t.Errorf("a new CA warns: %v", w)
	}
	ends := ca.Status().Ends
	day := ends.Format(time.DateOnly)
	now = ends.Add(-time.Hour)
	if w := ca.Warnings(); len(w) != 1 || !strings.Contains(w[0], day) {
		t.Errorf("warnings: %v", w)
	}
	if leafFor(t, ca, "a.test").Leaf.NotAfter.After(ends) {
		t.Error("a leaf outlives the CA")
	}
	now = ends.Add(time.Second)
	_, err := ca.Leaf("a.test")
	wantError(t, err, "expired on "+day)
	_, err = pinning.LoadCA(dir, o)
	wantError(t, err, "expired on "+day)
	for _, step := range []pinning.RotationStep{pinning.Stage, pinning.Switch} {
		_, err = pinning.RotateCA(dir, step, now, unrecorded)
		testkit.Check(t, err)
	}
	_, err = pinning.LoadCA(dir, o)
	testkit.Check(t, err)
}

func TestCAIsNeverReplacedUnasked(t *testing.T) {
	ca, dir := newCA(t, pinning.CAOptions{})
	keys := filepath.Join(dir, pinning.CAKeysFile)
	testkit.Check(t, os.Remove(filepath.Join(dir, pinning.CAFile)))
	if err := pinning.CreateCA(dir); !errors.Is(err, fs.ErrExist) {
		t.Errorf("over the keys: %v", err)
	}
	testkit.Check(t, ca.Reload())
	for text, cause := range map[string]string{`{"version":2}`: "upgrade", `{"version":1}`: "damaged", `{"vers`: "damaged"} {
		testkit.Check(t, os.WriteFile(keys, []byte(text), 0o600))
		wantError(t, ca.Reload(), cause)
	}
	testkit.Check(t, os.Remove(keys))
	if err := pinning.CreateCA(dir); !errors.Is(err, fs.ErrExist) {
		t.Errorf("over the certificate: %v", err)
	}
	if err := ca.Reload(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("with no keys: %v", err)
	}
	testkit.Check(t, handshake(t, ca, published(t, dir)))
}

func TestRotationOverlaps(t *testing.T) {
	ca, dir := newCA(t, pinning.CAOptions{})
	rotate := func(step pinning.RotationStep) error {
		_, err := pinning.RotateCA(dir, step, time.Now(), unrecorded)
		return errors.Join(err, ca.Reload())
	}
	old := published(t, dir)
	wantError(t, rotate(pinning.Switch), "stage one first")
	wantError(t, rotate(pinning.Retire), "no previous CA")

	testkit.Check(t, rotate(pinning.Stage))
	wantError(t, rotate(pinning.Stage), "already staged")
	both := published(t, dir)
	testkit.Check(t, handshake(t, ca, old))
	testkit.Check(t, handshake(t, ca, both))

	// A crash while staging can leave the old ca.pem, so no client has the new root.
	testkit.Check(t, os.WriteFile(filepath.Join(dir, pinning.CAFile), old, 0o600))
	wantError(t, rotate(pinning.Switch), "out of date")

	testkit.Check(t, rotate(pinning.Switch))
	testkit.Check(t, handshake(t, ca, both))
	wantError(t, handshake(t, ca, old), "unknown authority")
	if !bytes.Equal(published(t, dir), both) {
		t.Error("the switch changed ca.pem")
	}

	testkit.Check(t, rotate(pinning.Retire))
	testkit.Check(t, handshake(t, ca, published(t, dir)))
	if bytes.Contains(published(t, dir), old) || !bytes.Equal(published(t, dir), ca.PEM()) {
		t.Error("ca.pem is stale")
	}
	info, err := os.Stat(filepath.Join(dir, pinning.CAKeysFile))
	testkit.Check(t, err)
	if files, _ := os.ReadDir(dir); info.Mode().Perm() != 0o600 || len(files) != 2 {
		t.Errorf("keys have mode %v among %v", info.Mode(), files)
	}
}

func TestSuppliedIntermediate(t *testing.T) {
	pki, extra := stage.NewPKI(), stage.NewPKI()
	issuer := pki.Intermediate().Intermediate()
	ca, dir := newCA(t, pinning.CAOptions{
		CertFile: testkit.TempFile(t, "chain.pem", slices.Concat([]byte("\uFEFF"), pki.RootPEM(), extra.RootPEM(), issuer.CertPEM())),
		KeyFile:  testkit.TempFile(t, "key.pem", issuer.KeyPEM()),
	})
	testkit.Check(t, handshake(t, ca, pki.RootPEM()))
	if got := published(t, dir); !bytes.Equal(got, slices.Concat(pki.RootPEM(), extra.RootPEM())) {
		t.Errorf("ca.pem holds\n%s", got)
	}
}

func TestSuppliedRSARoot(t *testing.T) {
	o := pinning.CAOptions{CertFile: filepath.Join(t.TempDir(), "cert.pem"), KeyFile: filepath.Join(t.TempDir(), "key.pem")}
	run(t, "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "99", "-subj", "/CN=Corp", "-out", o.CertFile, "-keyout", o.KeyFile)
	ca, dir := newCA(t, o)
	testkit.Check(t, handshake(t, ca, published(t, dir)))
	if w := ca.Warnings(); len(w) != 1 || !strings.Contains(w[0], "key usage") {
		t.Errorf("warnings: %v", w)
	}
}

func TestUnusableSuppliedCA(t *testing.T) {
	pki := stage.NewPKI()
	leaf := pki.Issue("a.test")
	for cause, file := range map[string][]byte{
		"not allowed to sign":  slices.Concat(leaf.CertPEM(), leaf.KeyPEM()),
		"belongs to none":      slices.Concat(pki.RootPEM(), leaf.KeyPEM()),
		"want a certificate":   pki.RootPEM(),
		"the key is encrypted": bytes.ReplaceAll(pki.KeyPEM(), []byte("PRIVATE"), []byte("ENCRYPTED PRIVATE")),
	} {
		path := testkit.TempFile(t, "both.pem", file)
		_, err := pinning.LoadCA(t.TempDir(), pinning.CAOptions{CertFile: path, KeyFile: path})
		wantError(t, err, cause)
	}
}
