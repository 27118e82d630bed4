package resolver

import (
	"fmt"
	"net/netip"
	"slices"
)

// Ranges is the set of addresses that a name may lead to. The empty set means
// every public address; any other means those ranges and nothing else.
type Ranges []netip.Prefix

// Check returns nil if addr may be dialled, and otherwise an error that says
// what kind of address it is. An IPv6 address that wraps an IPv4 address
// cannot reach further than that IPv4 address could.
func (r Ranges) Check(addr netip.Addr) error {
	if addr.Zone() != "" {
		return fmt.Errorf("%s has a zone, which no range can allow", addr)
	}
	addr = addr.Unmap()
	if !addr.IsValid() || addr.IsUnspecified() {
		return fmt.Errorf("%s is not the address of a host", addr)
	}
	if inner, form := unwrap(addr); inner.IsValid() {
		err := r.Check(inner)
		if err != nil && (!r.contains(addr) || checkPublic(inner) != nil) {
			return fmt.Errorf("%s wraps an IPv4 address (%s): %w", addr, form, err)
		}
		// On an IPv6-only network this is how every IPv4 host is reached.
		if nat64.Contains(addr) {
			return nil
		}
	}
	if len(r) == 0 {
		return checkPublic(addr)
	}
	if !r.contains(addr) {
		return fmt.Errorf("%s is outside the allowed ranges %v", addr, []netip.Prefix(r))
	}
	return nil
}

func (r Ranges) contains(addr netip.Addr) bool {
	return slices.ContainsFunc(r, func(p netip.Prefix) bool { return p.Contains(addr) })
}

var (
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
	compatible = netip.MustParsePrefix("::/96")
	translated = netip.MustParsePrefix("::ffff:0:0:0/96")
	sixToFour  = netip.MustParsePrefix("2002::/16")
	teredo     = netip.MustParsePrefix("2001::/32")

	globalUnicast = netip.MustParsePrefix("2000::/3")
)

// unwrap returns the IPv4 address that packets to addr end up at, if any, and
// the name of the mechanism.
func unwrap(addr netip.Addr) (netip.Addr, string) {
	if addr.Is4() || addr.IsLoopback() {
		return netip.Addr{}, ""
	}
	b := addr.As16()
	switch last := netip.AddrFrom4([4]byte(b[12:])); {
	case nat64.Contains(addr):
		return last, "NAT64"
	case compatible.Contains(addr):
		return last, "IPv4-compatible"
	case translated.Contains(addr):
		return last, "IPv4-translated"
	case sixToFour.Contains(addr):
		return netip.AddrFrom4([4]byte(b[2:6])), "6to4"
	case teredo.Contains(addr):
		return netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]}), "Teredo"
	}
	return netip.Addr{}, ""
}

// special holds the blocks of IANA's special-purpose registries that are not
// globally reachable, multicast, and one cloud host service on a public
// address. The two protocol-assignment blocks are refused whole: what is
// globally reachable inside them is an anycast service or an identifier, and
// no server's own address.
var special = []struct {
	prefix netip.Prefix
	name   string
}{
	{netip.MustParsePrefix("0.0.0.0/8"), "this network"},
	{netip.MustParsePrefix("10.0.0.0/8"), "private"},
	{netip.MustParsePrefix("100.64.0.0/10"), "carrier-grade NAT"},
	{netip.MustParsePrefix("127.0.0.0/8"), "loopback"},
	{netip.MustParsePrefix("168.63.129.16/32"), "Azure host services"},
	{netip.MustParsePrefix("169.254.0.0/16"), "link-local"},
	{netip.MustParsePrefix("172.16.0.0/12"), "private"},
	{netip.MustParsePrefix("192.0.0.0/24"), "protocol assignments"},
	{netip.MustParsePrefix("192.0.2.0/24"), "documentation"},
	{netip.MustParsePrefix("192.88.99.0/24"), "6to4 relays"},
	{netip.MustParsePrefix("192.168.0.0/16"), "private"},
	{netip.MustParsePrefix("198.18.0.0/15"), "benchmarking"},
	{netip.MustParsePrefix("198.51.100.0/24"), "documentation"},
	{netip.MustParsePrefix("203.0.113.0/24"), "documentation"},
	{netip.MustParsePrefix("224.0.0.0/4"), "multicast"},
	{netip.MustParsePrefix("240.0.0.0/4"), "reserved"},
	{netip.MustParsePrefix("::1/128"), "loopback"},
	{netip.MustParsePrefix("64:ff9b:1::/48"), "local NAT64"},
	{netip.MustParsePrefix("100::/64"), "discard"},
	{netip.MustParsePrefix("100:0:0:1::/64"), "dummy prefix"},
	{teredo, "Teredo"},
	{netip.MustParsePrefix("2001::/23"), "protocol assignments"},
	{netip.MustParsePrefix("2001:db8::/32"), "documentation"},
	{sixToFour, "6to4"},
	{netip.MustParsePrefix("3fff::/20"), "documentation"},
	{netip.MustParsePrefix("5f00::/16"), "segment routing"},
	{netip.MustParsePrefix("fc00::/7"), "unique local"},
	{netip.MustParsePrefix("fe80::/10"), "link-local"},
	{netip.MustParsePrefix("ff00::/8"), "multicast"},
}

func checkPublic(addr netip.Addr) error {
	for i := range special {
		if s := &special[i]; s.prefix.Contains(addr) {
			return fmt.Errorf("%s is not public: it is in %s (%s)", addr, s.prefix, s.name)
		}
	}
	if addr.Is6() && !globalUnicast.Contains(addr) {
		return fmt.Errorf("%s is not public: it is outside %s (global unicast)", addr, globalUnicast)
	}
	return nil
}
