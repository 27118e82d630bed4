package gateway

import (
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
)

//go:embed rules.nft
var rulesTemplate string

// Rules returns the nftables rules that make the node a subnet's only way out.
func Rules(p *policy.Policy) (string, error) {
	g := &p.Gateway
	if g.Listen == "" || g.DNS == "" || len(g.Interfaces) == 0 {
		return "", problem.Hint(problem.Usagef("the rules need gateway.listen, gateway.dns and gateway.interfaces in the policy"),
			`add, with the interface that faces the subnet: gateway: {listen: ":8081", dns: ":8053", interfaces: [eth1]}`)
	}
	if !policy.BeyondLoopback(g.Listen) || !policy.BeyondLoopback(g.DNS) {
		return "", problem.Hint(problem.Usagef("gateway.listen or gateway.dns is on loopback, where redirected traffic does not arrive"),
			`leave the address out, as in ":8081"`)
	}
	addresses := []string{g.Listen, g.DNS, p.Listen}
	if p.ListenTLS != nil {
		addresses = append(addresses, p.ListenTLS.Address)
	}
	var ports, interfaces []string
	for _, address := range addresses {
		if port := policy.Port(address); port != 0 && policy.BeyondLoopback(address) {
			ports = append(ports, fmt.Sprint(port))
		}
	}
	for _, name := range g.Interfaces {
		interfaces = append(interfaces, strconv.Quote(name))
	}
	var rules strings.Builder
	err := template.Must(template.New("").Parse(rulesTemplate)).Execute(&rules, struct {
		Interfaces, Ports string
		Transparent, DNS  uint16
	}{set(interfaces), set(ports), policy.Port(g.Listen), policy.Port(g.DNS)})
	return rules.String(), err
}

func set(members []string) string {
	return "{ " + strings.Join(slices.Compact(slices.Sorted(slices.Values(members))), ", ") + " }"
}
