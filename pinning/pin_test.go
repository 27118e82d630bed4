package pinning_test

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/waybill-proxy/waybill/fixtures/stage"
	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/pinning"
)

func wantError(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want an error with %q", err, cause)
	}
}

func TestPinSpellings(t *testing.T) {
	for _, pin := range []pinning.Pin{{1, 2, 3}, {0xff, 0xff, 0xfb}} { // the second begins with slashes
		b64 := base64.StdEncoding.EncodeToString(pin[:])
		for _, s := range []string{
			pin.String(), b64, "sha256//" + b64, `pin-sha256="` + b64 + `"`, " SHA256:" + b64 + "\r\n", "sha256-" + b64,
			"sha256/" + base64.RawURLEncoding.EncodeToString(pin[:]), "sha256:" + hex.EncodeToString(pin[:]),
		} {
			if got, err := pinning.ParsePin(s); err != nil || got != pin {
				t.Errorf("%q: got %v, %v", s, got, err)
			}
		}
		for _, s := range []string{"", "sha256/", "sha1/" + b64, "sha256/" + b64[4:], "sha256/AAAA" + b64, b64 + ";" + b64} {
			if _, err := pinning.ParsePin(s); err == nil {
				t.Errorf("%q was accepted", s)
			}
		}
	}
}

func FuzzParsePin(f *testing.F) {
	f.Add(pinning.Pin{0xff}.String())
	f.Add(string(stage.NewPKI().RootPEM()))
	f.Fuzz(func(t *testing.T, s string) {
		pins, _ := pinning.PinsFromPEM([]byte(s))
		if pin, err := pinning.ParsePin(s); err == nil {
			pins = append(pins, pin)
		}
		for _, pin := range pins {
			if again, err := pinning.ParsePin(pin.String()); err != nil || again != pin {
				t.Errorf("%v came back as %v, %v", pin, again, err)
			}
		}
	})
}

func TestPinsFromPEM(t *testing.T) {
	cert := stage.NewPKI().Issue("a.test")
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, cert.PrivateKey)
	testkit.Check(t, err)
	for _, file := range [][]byte{
		slices.Concat(cert.KeyPEM(), cert.CertPEM()),
		append([]byte("\uFEFF"), bytes.ReplaceAll(cert.CertPEM(), []byte("\n"), []byte("\r\n"))...),
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: request}),
		pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: cert.Leaf.RawSubjectPublicKeyInfo}),
	} {
		if pins, err := pinning.PinsFromPEM(file); err != nil || !slices.Equal(pins, []pinning.Pin{cert.Pin()}) {
			t.Errorf("got %v, %v from\n%s", pins, err, file)
		}
	}
	_, err = pinning.PinsFromPEM(cert.KeyPEM())
	wantError(t, err, "found no certificate")
	_, err = pinning.PinsFromPEM(slices.Concat(cert.CertPEM()[:100], []byte("\n"), cert.CertPEM()))
	wantError(t, err, "damaged")
}

// get makes one request on a new connection.
func get(origin *stage.Origin, config *tls.Config) (*tls.ConnectionState, error) {
	client := http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	response, err := client.Get(origin.URL("127.0.0.1"))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	_, err = io.ReadAll(response.Body)
	return response.TLS, err
}

func TestPinAddsToVerification(t *testing.T) {
	pki := stage.NewPKI()
	issuer := pki.Intermediate()
	cert, other := issuer.Issue("a.test"), issuer.Issue("a.test")
	cert.Certificate.Certificate = append(cert.Certificate.Certificate, other.Leaf.Raw)
	for _, tt := range []struct {
		name, host string
		roots      *stage.PKI
		pins       []pinning.Pin
		refusal    string
	}{
		{"no pins", "a.test", pki, nil, ""},
		{"either key of a rotation", "a.test", pki, []pinning.Pin{other.Pin(), cert.Pin()}, ""},
		{"the issuer's key", "a.test", pki, []pinning.Pin{issuer.Pin()}, ""},
		{"a key sent along but not on the chain", "a.test", pki, []pinning.Pin{other.Pin()}, cert.Pin().String()},
		{"the right key for the wrong name", "b.test", pki, []pinning.Pin{cert.Pin()}, "not b.test"},
		{"the right key under an unknown root", "a.test", stage.NewPKI(), []pinning.Pin{cert.Pin()}, "unknown authority"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			origin := testkit.Origin(t, stage.OriginConfig{Cert: cert})
			_, err := get(origin, pinning.ClientConfig(tt.host, tt.roots.Pool(), tt.pins))
			if tt.refusal == "" {
				testkit.Check(t, err)
			} else {
				wantError(t, err, tt.refusal)
			}
			if (origin.Hits() == 1) != (tt.refusal == "") {
				t.Errorf("the origin saw %d requests", origin.Hits())
			}
		})
	}
}

func TestResumedSessionIsPinned(t *testing.T) {
	pki := stage.NewPKI()
	cert, swapped := pki.Issue("a.test"), pki.Issue("a.test")
	origin := testkit.Origin(t, stage.OriginConfig{Cert: cert})
	config := pinning.ClientConfig("a.test", pki.Pool(), []pinning.Pin{cert.Pin()})
	for _, resumed := range []bool{false, true} {
		if state, err := get(origin, config); err != nil || state.DidResume != resumed {
			t.Fatalf("want resumed = %v; got %v, %v", resumed, state, err)
		}
	}
	mismatch := func(config *tls.Config, seen pinning.Pin) {
		t.Helper()
		_, err := get(origin, config)
		if m, ok := errors.AsType[*pinning.MismatchError](err); !ok || m.Seen != seen || origin.Hits() != 2 {
			t.Errorf("got %v after %d requests", err, origin.Hits())
		}
	}
	repinned := pinning.ClientConfig("a.test", pki.Pool(), []pinning.Pin{swapped.Pin()})
	repinned.ClientSessionCache = config.ClientSessionCache
	mismatch(repinned, cert.Pin())
	origin.SwapCert(swapped)
	mismatch(config, swapped.Pin())
}

func TestIdentity(t *testing.T) {
	pki := stage.NewPKI()
	const id = "spiffe://corp.test/ns/Prod/api-1"
	leaf := pki.Issue("a.test", id).Leaf
	if got := pinning.Identity(leaf, "a.test"); got != id {
		t.Errorf("got %q", got)
	}
	leaf.IsCA = true
	if _, ok := pinning.SPIFFEID(leaf); ok {
		t.Error("a CA has a workload id")
	}
	for _, uris := range []string{
		"", id + " " + id + "2", "https://corp.test/a", "spiffe://corp.test", "spiffe://corp.test/", "spiffe://Corp.test/a", "spiffe://corp.test:1/a",
		"spiffe://u@corp.test/a", id + "/..", id + "/./b", id + "//b", id + "%2Fb", id + "?q", id + "#f",
	} {
		if got := pinning.Identity(pki.Issue(strings.Fields("a.test "+uris)...).Leaf, "a.test"); got != "a.test" {
			t.Errorf("%q gave %q", uris, got)
		}
	}
}
