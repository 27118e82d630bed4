package attest

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
)

const (
	payloadType = "application/vnd.in-toto+json"
	// MaxBytes is the largest envelope that is read.
	MaxBytes = 4 << 20
	// maxSignatures bounds the work that an envelope can ask for.
	maxSignatures = 16
)

var bom = []byte("\xef\xbb\xbf")

type envelope struct {
	Payload     string      `json:"payload"`
	PayloadType string      `json:"payloadType"`
	Signatures  []signature `json:"signatures"`
}

type signature struct {
	Sig string `json:"sig"`
}

// signedBytes is DSSE's pre-authentication encoding.
func signedBytes(payload []byte) []byte {
	return fmt.Appendf(nil, "DSSEv1 %d %s %d %s", len(payloadType), payloadType, len(payload), payload)
}

// Sign returns the envelope for d.
func Sign(d *Deployment, key crypto.Signer) ([]byte, error) {
	payload, err := d.encode()
	if err != nil {
		return nil, err
	}
	var hash crypto.Hash
	if _, ok := key.(*ecdsa.PrivateKey); ok {
		hash = crypto.SHA256
	}
	sig, err := crypto.SignMessage(key, rand.Reader, signedBytes(payload), hash)
	if err != nil {
		return nil, err
	}
	text := base64.StdEncoding.EncodeToString
	return json.Marshal(envelope{text(payload), payloadType, []signature{{text(sig)}}})
}

// Verify returns the deployment in an envelope that one of keys has signed. It
// does not judge whether that is current, or whom it is about.
func Verify(raw []byte, keys []PublicKey) (*Deployment, error) {
	var e envelope
	if err := json.Unmarshal(bytes.TrimPrefix(raw, bom), &e); err != nil {
		return nil, fmt.Errorf("it is not a DSSE envelope: %w", err)
	}
	payload, err := decodeBase64(e.Payload)
	if err != nil || e.PayloadType != payloadType || len(e.Signatures) > maxSignatures {
		return nil, fmt.Errorf("it is not a DSSE envelope of type %s with at most %d signatures", payloadType, maxSignatures)
	}
	message := signedBytes(payload)
	for _, s := range e.Signatures {
		sig, err := decodeBase64(s.Sig)
		if err == nil && slices.ContainsFunc(keys, func(key PublicKey) bool { return key.signed(message, sig) }) {
			return decode(payload)
		}
	}
	return nil, errors.New("none of the binding's keys has signed it")
}

// decodeBase64 takes either alphabet, as DSSE requires.
func decodeBase64(text string) ([]byte, error) {
	return base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/", "=", "").Replace(text))
}

// A PublicKey is an Ed25519 or ECDSA P-256 key that may sign attestations.
type PublicKey struct{ key crypto.PublicKey }

func (k PublicKey) signed(message, sig []byte) bool {
	switch key := k.key.(type) {
	case ed25519.PublicKey:
		return ed25519.Verify(key, message, sig)
	case *ecdsa.PublicKey:
		sum := sha256.Sum256(message)
		return ecdsa.VerifyASN1(key, sum[:], sig)
	}
	return false
}

func supported(key crypto.PublicKey) error {
	curve, isECDSA := key.(*ecdsa.PublicKey)
	if _, isEd25519 := key.(ed25519.PublicKey); isEd25519 || isECDSA && curve.Curve == elliptic.P256() {
		return nil
	}
	return errors.New("the key must be Ed25519 or ECDSA P-256")
}

func pemBlock(text []byte, label string) ([]byte, error) {
	block, rest := pem.Decode(bytes.TrimPrefix(text, bom))
	if extra, _ := pem.Decode(rest); block == nil || block.Type != label || extra != nil {
		return nil, fmt.Errorf("the file must hold one PEM block, of type %s", label)
	}
	return block.Bytes, nil
}

// ParsePublicKey reads a PEM public key.
func ParsePublicKey(text []byte) (PublicKey, error) {
	der, err := pemBlock(text, "PUBLIC KEY")
	if err != nil {
		return PublicKey{}, err
	}
	key, err := x509.ParsePKIXPublicKey(der)
	if err != nil {
		return PublicKey{}, err
	}
	return PublicKey{key}, supported(key)
}

// ParsePrivateKey reads a PEM private key in PKCS #8.
func ParsePrivateKey(text []byte) (crypto.Signer, error) {
	der, err := pemBlock(text, "PRIVATE KEY")
	if err != nil {
		return nil, err
	}
	key, err := x509.ParsePKCS8PrivateKey(der)
	if err != nil {
		return nil, err
	}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, supported(nil)
	}
	return signer, supported(signer.Public())
}

// GenerateKey returns a new Ed25519 key pair in PEM.
func GenerateKey() (private, public []byte, err error) {
	publicKey, privateKey, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, nil, err
	}
	privateDER, errPrivate := x509.MarshalPKCS8PrivateKey(privateKey)
	publicDER, errPublic := x509.MarshalPKIXPublicKey(publicKey)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: privateDER}),
		pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: publicDER}), errors.Join(errPrivate, errPublic)
}
