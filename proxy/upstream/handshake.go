package upstream

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"strings"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

// The application protocols, as ALPN names them.
const (
	HTTP1 = "http/1.1"
	HTTP2 = "h2"
)

func (n *Network) tlsConfig(d Destination) *tls.Config {
	config := pinning.ClientConfig(string(d.Origin.Host), n.Roots, d.Binding.Pins)
	if d.Binding.MCP != nil {
		// A resumed session repeats the identity of an earlier one, and manifests bind the present one.
		config.ClientSessionCache = nil
	}
	if own := d.Binding.ClientCertificate; own != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own, nil }
	}
	return config
}

// Observe connects to d and verifies it as for a request, and hangs up.
func (n *Network) Observe(ctx context.Context, d Destination) (facts Facts, err error) {
	ctx, cancel := context.WithTimeout(ctx, n.Timeout)
	defer cancel()
	conn, err := n.Open(ctx, d, &facts)
	if err != nil {
		return facts, err
	}
	defer conn.Close()
	if d.Origin.Scheme == policy.HTTPS {
		_, err = handshake(ctx, conn, n.tlsConfig(d), d, &facts)
	}
	return facts, err
}

// handshake verifies the peer of conn, and closes conn if that fails.
func handshake(ctx context.Context, conn net.Conn, config *tls.Config, d Destination, facts *Facts) (*tls.Conn, error) {
	secured := tls.Client(conn, config)
	err := secured.HandshakeContext(ctx)
	if err == nil {
		facts.tls, facts.Identity = new(secured.ConnectionState()), string(d.Origin.Host)
		if !d.Binding.Route.Intercepts {
			leaf := facts.tls.PeerCertificates[0]
			facts.Key, facts.Identity = pinning.PinOf(leaf).String(), pinning.Identity(leaf, facts.Identity)
		}
		return secured, nil
	}
	_ = conn.Close()
	if mismatch, ok := errors.AsType[*pinning.MismatchError](err); ok {
		facts.Key = mismatch.Seen.String()
		return nil, pinMismatch(d, facts.Key)
	}
	if invalid, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		advice := ""
		if errors.As(invalid.Err, new(x509.UnknownAuthorityError)) {
			advice = ". A private CA belongs in the policy's trust list"
		}
		return nil, denial.CertificateInvalid.Hintf("the certificate of %s did not verify: %v%s", d.Origin, invalid.Err, advice)
	}
	if ctx.Err() != nil {
		return nil, unreachable(d.Origin.String(), ctx.Err())
	}
	return nil, denial.TLSFailure.Hintf("TLS with %s failed: %v", d.Origin, err)
}

func pinMismatch(d Destination, seen string) *denial.Error {
	return denial.With(
		denial.PinMismatch.Hintf("%s presented the key %s, which binding %s does not pin. If its owner confirms the change, add it to tls_spki_sha256", d.Origin.Host, seen, d.Binding.Name()),
		struct {
			Key string `json:"tls_spki_sha256"`
		}{seen})
}

// refusedProtocols reports the alert of a server that speaks none of the
// protocols offered. crypto/tls gives a received alert no type of its own.
func refusedProtocols(err error) bool {
	return denial.TLSFailure.In(err) && strings.HasSuffix(err.Error(), "no application protocol")
}
