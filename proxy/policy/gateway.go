package policy

import (
	"net"
	"net/netip"
	"regexp"
	"slices"
)

// Gateway makes the node the way out of a subnet.
type Gateway struct {
	source

	// Listen takes the subnet's redirected TCP, and DNS its queries.
	Listen string `yaml:"listen"`
	DNS    string `yaml:"dns"`
	// Interfaces face the subnet. The firewall rules apply to all that comes in by them.
	Interfaces []string `yaml:"interfaces"`
	// ProxyProtocolFrom are the load balancers, which must send a PROXY header.
	ProxyProtocolFrom []netip.Prefix `yaml:"proxy_protocol_from"`
}

var interfaceName = regexp.MustCompile(`^[A-Za-z0-9_.@-]{1,15}$`)

func (g *Gateway) validate(*loader) error {
	for _, key := range []struct{ name, address string }{{"listen", g.Listen}, {"dns", g.DNS}} {
		if key.address == "" {
			continue
		}
		if err := checkListen(key.address); err != nil {
			return g.errorf(key.name, "%s: %v", key.name, err)
		}
		if Port(key.address) == 0 {
			return g.errorf(key.name, "%s needs a fixed port, for the firewall rules to name", key.name)
		}
	}
	for _, name := range g.Interfaces {
		if !interfaceName.MatchString(name) || name == "lo" {
			return g.errorf("interfaces", "%q is not the name of an interface that faces a subnet, such as eth1", name)
		}
	}
	if slices.ContainsFunc(g.ProxyProtocolFrom, func(r netip.Prefix) bool { return r.Bits() == 0 }) {
		return g.errorf("proxy_protocol_from", "a PROXY header from every address would let any client pose as any other; list the load balancers")
	}
	return nil
}

// FromLoadBalancer reports whether a connection from addr starts with a PROXY header.
func (g *Gateway) FromLoadBalancer(addr netip.Addr) bool {
	return slices.ContainsFunc(g.ProxyProtocolFrom, func(r netip.Prefix) bool { return r.Contains(addr) })
}

// Port is the port of a listening address that the policy holds.
func Port(address string) uint16 {
	_, port, _ := net.SplitHostPort(address)
	parsed, _ := netip.ParseAddrPort("0.0.0.0:" + port) // Loading has checked it.
	return parsed.Port()
}
