package pinning

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A MismatchError reports a server whose certificate verified but whose chain
// holds no pinned key.
type MismatchError struct {
	Seen Pin // the server's own key
}

func (e *MismatchError) Error() string {
	return fmt.Sprintf("the server's key %s is not pinned", e.Seen)
}

// sessionsPerConfig is small because sessions are stored by server name and a
// config serves one name.
const sessionsPerConfig = 4

// ClientConfig returns a TLS configuration that verifies host against roots
// (nil: the system's) and, if there are pins, requires one of them on a
// verified chain. Connections that share the configuration resume sessions,
// and a resumed session is checked like a new one. A handshake that fails on
// the pins returns a *MismatchError.
func ClientConfig(host string, roots *x509.CertPool, pins []Pin) *tls.Config {
	config := &tls.Config{
		ServerName:         host,
		RootCAs:            roots,
		MinVersion:         tls.VersionTLS12,
		ClientSessionCache: tls.NewLRUClientSessionCache(sessionsPerConfig),
	}
	if len(pins) > 0 {
		config.VerifyConnection = func(state tls.ConnectionState) error {
			if _, ok := Matched(state, pins); !ok {
				return &MismatchError{Seen: PinOf(state.PeerCertificates[0])}
			}
			return nil
		}
	}
	return config
}

// Matched returns the pin that a connection satisfies. Only verified chains
// count, because a server can send any certificate along with its own.
func Matched(state tls.ConnectionState, pins []Pin) (Pin, bool) {
	for _, chain := range state.VerifiedChains {
		for _, cert := range chain {
			if pin := PinOf(cert); slices.Contains(pins, pin) {
				return pin, true
			}
		}
	}
	return Pin{}, false
}

// Identity names the server behind a leaf that was verified for host: its
// SPIFFE id if it has one, and otherwise host. It survives a change of key.
func Identity(leaf *x509.Certificate, host string) string {
	if id, ok := SPIFFEID(leaf); ok {
		return id
	}
	return host
}

const maxSPIFFEID = 2048

var spiffeID = regexp.MustCompile(`^spiffe://[a-z0-9._-]{1,255}(/[A-Za-z0-9._-]+)+$`)

// SPIFFEID returns the workload id of an X.509 SVID: a certificate that is not
// a CA and has exactly one URI name, a well-formed SPIFFE id with a path.
func SPIFFEID(leaf *x509.Certificate) (string, bool) {
	if len(leaf.URIs) != 1 || leaf.IsCA || leaf.KeyUsage&(x509.KeyUsageCertSign|x509.KeyUsageCRLSign) != 0 {
		return "", false
	}
	id := leaf.URIs[0].String()
	if len(id) > maxSPIFFEID || !spiffeID.MatchString(id) || strings.Contains(id+"/", "/./") || strings.Contains(id+"/", "/../") {
		return "", false
	}
	return id, true
}
