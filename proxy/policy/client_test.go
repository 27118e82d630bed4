package policy_test

import (
	"crypto/x509"
	"fmt"
	"net/netip"
	"testing"

	"github.com/waybill-proxy/waybill/fixtures/stage"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

const clients = `listen_tls: {address: "127.0.0.1:0", certificate: cert.pem, key: key.pem, client_cas: ca.pem}
clients:
- {principal: office, from: [10.0.0.0/8, "2001:db8::/32"]}
- {principal: lab, tenant: blue, from: 10.1.0.0/16, roles: [release]}
- {principal: named, certificate_name: Agent.test}
- {principal: workload, spiffe_id: "spiffe://td/agent", from: 192.0.2.0/24}
- {principal: runner, runner_credential_file: token, from: 198.51.100.0/24}
- {principal: both, tenant: blue}
- {principal: both, tenant: green, roles: [audit]}`

func who(c *policy.Caller, ok bool) string {
	if !ok {
		return "refused"
	}
	return fmt.Sprintf("%s/%s%v", c.Principal, c.Tenant, c.Roles)
}

func TestIdentify(t *testing.T) {
	p, none, pki := parseIn(t, folder(t), clients), parse(t, ""), stage.NewPKI()
	certificate := func(name string) *x509.Certificate { return pki.Issue(name).Leaf }
	addr := netip.MustParseAddr
	for i, c := range [][2]string{
		{who(none.Identify(addr("127.0.0.1"), nil)), "local/[]"},
		{who(none.Identify(addr("::ffff:127.0.0.1"), nil)), "local/[]"},
		{who(none.Identify(addr("10.0.0.1"), certificate("agent.test"))), "refused"},
		{who(none.Identify(netip.Addr{}, nil)), "refused"},
		{who(p.Identify(addr("127.0.0.1"), nil)), "refused"},
		{who(p.Identify(addr("10.2.0.1"), nil)), "office/[]"},
		{who(p.Identify(addr("2001:db8::1"), nil)), "office/[]"},
		{who(p.Identify(addr("::ffff:10.1.0.1"), nil)), "lab/blue[release]"},
		{who(p.Identify(addr("10.1.0.1"), certificate("agent.test"))), "named/[]"},
		{who(p.Identify(addr("192.0.2.1"), certificate("other.test"))), "refused"},
		{who(p.Identify(addr("192.0.2.1"), certificate("spiffe://td/agent"))), "workload/[]"},
		{who(p.Identify(addr("203.0.113.1"), certificate("spiffe://td/agent"))), "refused"},
		{who(p.Identify(addr("192.0.2.1"), nil)), "refused"},
		{who(p.Identify(addr("198.51.100.1"), nil)), "refused"},
		{who(p.Runner(addr("198.51.100.1"), "s3cret-token-0123456789")), "runner/[]"},
		{who(p.Runner(addr("198.51.100.1"), "s3cret-token-012345678")), "refused"},
		{who(p.Runner(addr("10.0.0.1"), "s3cret-token-0123456789")), "refused"},
		{who(p.ForRun(policy.Caller{Principal: "lab", Roles: []string{"stale"}})), "lab/blue[release]"},
		{who(p.ForRun(policy.Caller{Principal: "lab", Tenant: "green"})), "refused"},
		{who(p.ForRun(policy.Caller{Principal: "both"})), "refused"},
		{who(p.ForRun(policy.Caller{Principal: "both", Tenant: "green"})), "both/green[audit]"},
		{who(p.ForRun(policy.Caller{Principal: "gone"})), "refused"},
		{who(p.ForRun(policy.Caller{Principal: "local", Roles: []string{"release"}})), "local/[]"},
		{who(none.ForRun(policy.Caller{Principal: "me", Tenant: "t"})), "me/t[]"},
		{who(none.ForRun(policy.Caller{Principal: "runner", Address: addr("198.51.100.1")})), "refused"},
	} {
		if c[0] != c[1] {
			t.Errorf("case %d: got %s, want %s", i, c[0], c[1])
		}
	}
}
