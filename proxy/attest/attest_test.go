package attest

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"encoding/base64"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/waybill-proxy/waybill/pinning"
)

var deployment = Deployment{
	Artifact: "release", ArtifactDigest: "sha256:" + strings.Repeat("a7", 32),
	Origin: "https://mcp.test:443", ServiceIdentity: "mcp.test", Keys: make([]pinning.Pin, 1),
	Tools:    map[string][]string{"draft": {"draft_created"}},
	IssuedAt: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), ExpiresAt: time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC),
}

var fixedKey = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))

// byHand builds an envelope from the DSSE specification, not from Sign.
func byHand(kind, payload string) []byte {
	sig := ed25519.Sign(fixedKey, fmt.Appendf(nil, "DSSEv1 %d %s %d %s", len(kind), kind, len(payload), payload))
	text := base64.RawURLEncoding.EncodeToString
	return fmt.Appendf(nil, `{"payloadType":%q,"payload":%q,"signatures":[{"sig":"AA=="},{"keyid":"x","sig":%q}]}`, kind, text([]byte(payload)), text(sig))
}

func TestEachKindOfKeySignsAndOnlyItsOwnerVerifies(t *testing.T) {
	privatePEM, publicPEM, _ := GenerateKey()
	asSaved := func(text []byte) []byte {
		return append([]byte("\ufeff"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))...)
	}
	private, err := ParsePrivateKey(asSaved(privatePEM))
	if err != nil {
		t.Fatal(err)
	}
	public, err := ParsePublicKey(asSaved(publicPEM))
	if err != nil {
		t.Fatal(err)
	}
	curve, _ := ecdsa.GenerateKey(elliptic.P256(), nil)
	keys := []PublicKey{public, {curve.Public()}}
	first, _ := Sign(&deployment, private)
	second, _ := Sign(&deployment, curve)
	for i, signed := range [][]byte{first, second} {
		if got, err := Verify(asSaved(signed), keys); err != nil || !reflect.DeepEqual(*got, deployment) {
			t.Errorf("key %d: %+v, %v", i, got, err)
		}
		if _, err := Verify(signed, []PublicKey{keys[1-i]}); err == nil {
			t.Errorf("key %d verified with the other key", i)
		}
	}
	if _, err := ParsePublicKey(privatePEM); err == nil {
		t.Error("a private key was taken for a public one")
	}
}

func TestVerifyReadsOnlyWhatWasSignedAsADeployment(t *testing.T) {
	keys := []PublicKey{{fixedKey.Public()}}
	encoded, _ := deployment.encode()
	payload := string(encoded)
	if _, err := Verify(byHand(payloadType, payload), keys); err != nil {
		t.Fatal(err)
	}
	text := base64.RawURLEncoding.EncodeToString
	for name, raw := range map[string][]byte{
		"an altered payload":   bytes.Replace(byHand(payloadType, payload), []byte(text(encoded)), []byte(text([]byte(payload+" "))), 1),
		"another payload type": byHand("text/plain", payload),
		"a newer predicate":    byHand(payloadType, strings.Replace(payload, "deployment/v1", "deployment/v2", 1)),
		"no expiry":            byHand(payloadType, strings.Replace(payload, "expires_at", "other", 1)),
		"no keys":              byHand(payloadType, strings.Replace(payload, "tls_spki_sha256", "other", 1)),
		"an origin twice":      byHand(payloadType, strings.Replace(payload, `"origin"`, `"origin":"x","origin"`, 1)),
	} {
		if _, err := Verify(raw, keys); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func FuzzVerify(f *testing.F) {
	payload, _ := deployment.encode()
	f.Add(payload)
	f.Add(byHand(payloadType, string(payload)))
	f.Fuzz(func(t *testing.T, raw []byte) {
		if _, err := Verify(raw, nil); err == nil {
			t.Fatal("verified with no key")
		}
		if d, err := Verify(byHand(payloadType, string(raw)), []PublicKey{{fixedKey.Public()}}); err == nil && d.check() != nil {
			t.Fatalf("accepted %+v", d)
		}
	})
}
