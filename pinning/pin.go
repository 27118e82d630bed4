// Package pinning deals with the keys on both sides of the proxy: pins and
// identities of upstream servers, and the CA that signs what clients see.
//
// A pin adds to certificate verification and never replaces it.
package pinning

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A Pin is the SHA-256 digest of a key's DER SubjectPublicKeyInfo.
type Pin [sha256.Size]byte

// PinOf returns the pin of a certificate's key.
func PinOf(cert *x509.Certificate) Pin { return sha256.Sum256(cert.RawSubjectPublicKeyInfo) }

// String returns "sha256/" and the digest in padded standard base64.
func (p Pin) String() string { return "sha256/" + base64.StdEncoding.EncodeToString(p[:]) }

// MarshalText returns the pin as String spells it.
func (p Pin) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText accepts whatever ParsePin does.
func (p *Pin) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePin(string(text))
	return err
}

// ParsePin reads a pin as sha256/B64, curl's sha256//B64, HPKP's
// pin-sha256="B64", sha256:B64, sha256-B64 or the bare digest. The digest is
// base64 in either alphabet, padded or not, or hex with or without colons.
func ParsePin(s string) (Pin, error) {
	s = strings.TrimSpace(s)
	// Base64 can itself begin with a slash, so only the length tells which
	// label was meant. No two labels leave a digest of the right length.
	for _, label := range []string{"", "sha256/", "sha256//", "sha256:", "sha256-", "sha256=", "pin-sha256="} {
		if len(s) >= len(label) && strings.EqualFold(s[:len(label)], label) {
			if digest := decodeDigest(strings.Trim(s[len(label):], `"`)); len(digest) == sha256.Size {
				return Pin(digest), nil
			}
		}
	}
	if strings.ContainsAny(s, ";,") {
		return Pin{}, fmt.Errorf("%.120q is not one pin: list each pin separately", s)
	}
	return Pin{}, fmt.Errorf("%.120q is not a pin: want sha256/ and the 44 base64 characters of the key's SHA-256 digest", s)
}

var standardAlphabet = strings.NewReplacer("-", "+", "_", "/")

func decodeDigest(s string) []byte {
	if digest, err := hex.DecodeString(strings.ReplaceAll(s, ":", "")); err == nil && len(digest) == sha256.Size {
		return digest
	}
	digest, err := base64.RawStdEncoding.Strict().DecodeString(standardAlphabet.Replace(strings.TrimSuffix(s, "=")))
	if err != nil {
		return nil
	}
	return digest
}

// PinsFromPEM returns the pins of the certificates, public keys and
// certificate requests in a PEM file, in order and without repeats. The first
// pin of a server's chain file is the server's own.
func PinsFromPEM(data []byte) ([]Pin, error) {
	blocks, err := decodePEM(data)
	if err != nil {
		return nil, err
	}
	var pins []Pin
	for _, block := range blocks {
		spki, err := publicKeyInfo(block.Type, block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", block.Type, err)
		}
		if pin := Pin(sha256.Sum256(spki)); spki != nil && !slices.Contains(pins, pin) {
			pins = append(pins, pin)
		}
	}
	if len(pins) == 0 {
		return nil, errors.New("found no certificate, public key or certificate request in PEM form")
	}
	return pins, nil
}

// publicKeyInfo returns nil for a kind of block that is not pinned.
func publicKeyInfo(kind string, der []byte) ([]byte, error) {
	switch kind {
	case pemCertificate:
		cert, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, err
		}
		return cert.RawSubjectPublicKeyInfo, nil
	case "CERTIFICATE REQUEST", "NEW CERTIFICATE REQUEST":
		request, err := x509.ParseCertificateRequest(der)
		if err != nil {
			return nil, err
		}
		return request.RawSubjectPublicKeyInfo, nil
	case "PUBLIC KEY":
		_, err := x509.ParsePKIXPublicKey(der)
		return der, err
	case "RSA PUBLIC KEY":
		key, err := x509.ParsePKCS1PublicKey(der)
		if err != nil {
			return nil, err
		}
		return x509.MarshalPKIXPublicKey(key)
	}
	return nil, nil
}
