// Package attest writes and verifies deployment attestations: in-toto
// statements, in DSSE envelopes, that say which artifact serves an origin and
// what its tools can cause.
package attest

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/receipts"
)

const (
	statementType = "https://in-toto.io/Statement/v1"
	// PredicateType names the format of a Deployment. A new format gets a new name.
	PredicateType = "https://github.com/waybill-proxy/waybill/attestation/deployment/v1"
)

// A Deployment is what a deploy pipeline says about one server.
type Deployment struct {
	// Artifact names what was deployed, and ArtifactDigest is its sha256:HEX.
	// They are the statement's subject; the rest is its predicate.
	Artifact       string `json:"-"`
	ArtifactDigest string `json:"-"`

	// Origin is where it serves, as scheme://host:port.
	Origin string `json:"origin"`
	// ServiceIdentity is the SPIFFE id in its certificate, or else its host name.
	ServiceIdentity string `json:"service_identity"`
	// Keys are those of its own certificates.
	Keys []pinning.Pin `json:"tls_spki_sha256"`
	// Tools says what each tool can cause.
	Tools     map[string][]string `json:"effects"`
	IssuedAt  time.Time           `json:"issued_at"`
	ExpiresAt time.Time           `json:"expires_at"`
}

type statement struct {
	Type          string     `json:"_type"`
	Subject       []subject  `json:"subject"`
	PredicateType string     `json:"predicateType"`
	Predicate     Deployment `json:"predicate"`
}

type subject struct {
	Name   string            `json:"name,omitzero"`
	Digest map[string]string `json:"digest"`
}

func (d *Deployment) check() error {
	switch {
	case !receipts.IsDigest(d.ArtifactDigest):
		return errors.New("the artifact's digest must be sha256: and 64 hexadecimal digits in lower case")
	case d.Origin == "" || d.ServiceIdentity == "":
		return errors.New("it must name an origin and a service identity")
	case strings.HasPrefix(d.Origin, "https:") && len(d.Keys) == 0:
		return errors.New("it must name the keys of an https server")
	case d.IssuedAt.IsZero() || !d.ExpiresAt.After(d.IssuedAt):
		return errors.New("it must have a time of issue, and expire after it")
	}
	return nil
}

func (d *Deployment) encode() ([]byte, error) {
	if err := d.check(); err != nil {
		return nil, err
	}
	artifact := subject{d.Artifact, map[string]string{"sha256": receipts.DigestHex(d.ArtifactDigest)}}
	return json.Marshal(statement{statementType, []subject{artifact}, PredicateType, *d}, json.Deterministic(true))
}

func decode(payload []byte) (*Deployment, error) {
	var s statement
	if err := json.Unmarshal(payload, &s); err != nil {
		return nil, err
	}
	if s.Type != statementType || s.PredicateType != PredicateType {
		return nil, fmt.Errorf("its predicate type is %.128q, and this version of Waybill reads %s", s.PredicateType, PredicateType)
	}
	if len(s.Subject) != 1 {
		return nil, errors.New("it must have exactly one subject")
	}
	d := &s.Predicate
	d.Artifact, d.ArtifactDigest = s.Subject[0].Name, "sha256:"+s.Subject[0].Digest["sha256"]
	return d, d.check()
}
