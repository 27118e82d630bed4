package upstream

import (
	"context"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/waybill-proxy/waybill/fixtures/stage"
	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

func TestConnectionMadeDuringAReloadIsNotLost(t *testing.T) {
	pki, roots := stage.NewPKI(), x509.NewCertPool()
	roots.AppendCertsFromPEM(pki.RootPEM())
	origin := testkit.Origin(t, stage.OriginConfig{Cert: pki.Issue("a.test"), HTTP2: true})
	p := testkit.Must(policy.Parse(fmt.Appendf(nil,
		"dns: {servers: [127.0.0.1:9], hosts: {a.test: [127.0.0.1]}}\nbindings: [{host: a.test, port: %d, allowed_ip_ranges: [127.0.0.1/32]}]", origin.Port()), "."))(t)
	var pool Pool
	network := &Network{
		Resolver: testkit.Must(p.NewResolver(time.Now))(t), Roots: roots, Timeout: testkit.Patience,
		Dial: func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
			pool.Retire(func(string) bool { return false })
			return new(net.Dialer).DialContext(ctx, "tcp", address.String())
		},
	}
	want := Want{
		Destination: Destination{policy.Origin{Scheme: policy.HTTPS, Host: "a.test", Port: origin.Port()}, p.Bindings[0]},
		Caller:      new(policy.Caller), PreferHTTP2: true, Now: time.Now(),
	}
	conn := testkit.Must(pool.Get(t.Context(), network, want, new(Facts)))(t)
	conn.Release(want.Now)
	pool.Sweep(want.Now.Add(2 * maxIdleAge))
	testkit.Equal(t, "open after its idle time", conn.Alive(), false)
}
