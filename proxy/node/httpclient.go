package node

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/waybill-proxy/waybill/resolver"
)

// HTTPClient returns a client for one of Waybill's own services, such as an
// OIDC issuer. It needs no binding, follows no redirect, ignores proxy
// variables, and uses the DNS and the trust of the policy now in force.
func (n *Node) HTTPClient() *http.Client {
	return &http.Client{
		Timeout:       15 * time.Second,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport:     &http.Transport{DialContext: dialer(n.Proxy.Resolver()), TLSClientConfig: &tls.Config{RootCAs: n.Proxy.Policy().Roots}, IdleConnTimeout: time.Minute},
	}
}

// dialer connects to one of Waybill's own services, at any address that names gives.
func dialer(names *resolver.Resolver) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		answer, err := names.Resolve(ctx, strings.ToLower(host), 0)
		for _, addr := range answer.Addrs {
			conn, dialErr := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, network, net.JoinHostPort(addr.String(), port))
			if dialErr == nil {
				return conn, nil
			}
			err = errors.Join(err, dialErr)
		}
		return nil, err
	}
}
