package resolver

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func TestRanges(t *testing.T) {
	for _, tt := range []struct{ ranges, addrs, refusal string }{
		{"", "8.8.8.8 100.128.0.1 172.32.0.1 223.255.255.255 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::8.8.8.8", ""},
		{"", "127.0.0.1 ::ffff:127.0.0.1 ::127.0.0.1 ::ffff:0:7f00:1 64:ff9b::7f00:1 2002:7f00:1:: 2001::80ff:fffe", "127.0.0.0/8 (loopback)"},
		{"", "10.0.0.7 172.31.255.255 192.168.1.1", "private"},
		{"", "169.254.169.254 fe80::1", "link-local"},
		{"", "224.0.0.1 ff02::1", "multicast"},
		{"", "192.0.2.1 198.51.100.1 203.0.113.1 2001:db8::1 3fff::1", "documentation"},
		{"", "0.1.2.3 100.100.100.200 168.63.129.16 192.0.0.192 198.19.0.1 255.255.255.255 ::1 fd00:ec2::254 fd20:ce::254 169.254.170.2 fec0::1 5f00::1 64:ff9b:1::1 2002:808:808:: ::8.8.8.8", "not public"},
		{"10.0.0.0/8", "10.1.2.3 ::ffff:10.1.2.3 64:ff9b::10.1.2.3", ""},
		{"10.0.0.0/8", "8.8.8.8 127.0.0.1 64:ff9b::8.8.8.8 2002:a01:203::", "outside the allowed ranges [10.0.0.0/8]"},
		{"::/0", "::1 64:ff9b::8.8.8.8 2002:808:808::", ""},
		{"::/0", "::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::7f00:1 2002:7f00:1::", "127.0.0.1 is outside"},
		{"0.0.0.0/0 ::/0", "0.0.0.0 :: ::ffff:0.0.0.0", "not the address of a host"},
		{"fe80::/10", "fe80::1%eth0", "zone"},
	} {
		var ranges Ranges
		for prefix := range strings.FieldsSeq(tt.ranges) {
			ranges = append(ranges, netip.MustParsePrefix(prefix))
		}
		for addr := range strings.FieldsSeq(tt.addrs) {
			err := ranges.Check(netip.MustParseAddr(addr))
			if (err == nil) != (tt.refusal == "") || err != nil && !strings.Contains(err.Error(), tt.refusal) {
				t.Errorf("%s in %v: got %v, want refusal %q", addr, ranges, err, tt.refusal)
			}
		}
	}
	if Ranges(nil).Check(netip.Addr{}) == nil {
		t.Error("the zero address is allowed")
	}
}

// The blocks are those of IANA's IPv4 and IPv6 special-purpose registries, as of RFC 9780.
func TestSpecialPurposeRegistries(t *testing.T) {
	const (
		notGlobal = `0.0.0.0/8 0.0.0.0/32 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12
			192.0.0.0/24 192.0.0.0/29 192.0.0.8/32 192.0.0.170/32 192.0.0.171/32 192.0.2.0/24 192.88.99.0/24 192.88.99.2/32
			192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4 255.255.255.255/32
			::/128 ::1/128 64:ff9b:1::/48 100::/64 100:0:0:1::/64 2001::/23 2001::/32 2001:2::/48 2001:10::/28 2001:db8::/32
			2002::/16 3fff::/20 5f00::/16 fc00::/7 fe80::/10`
		// The registries call these globally reachable, but each is inside a block that is refused whole.
		assigned = `192.0.0.9/32 192.0.0.10/32 2001:1::1/128 2001:1::2/128 2001:1::3/128 2001:3::/32 2001:4:112::/48 2001:20::/28 2001:30::/28`
		global   = `192.31.196.0/24 192.52.193.0/24 192.175.48.0/24 2620:4f:8000::/48`
		// These are in no registry of special purposes.
		alsoRefused = `224.0.0.0/4 ff00::/8 168.63.129.16/32`
	)
	var refused Ranges
	for block := range strings.FieldsSeq(notGlobal + " " + alsoRefused) {
		refused = append(refused, netip.MustParsePrefix(block))
	}
	for block := range strings.FieldsSeq(notGlobal + " " + assigned + " " + global + " " + alsoRefused) {
		prefix := netip.MustParsePrefix(block)
		first, end := prefix.Addr(), prefix.Addr().AsSlice()
		for bit := prefix.Bits(); bit < first.BitLen(); bit++ {
			end[bit/8] |= 0x80 >> (bit % 8)
		}
		last, _ := netip.AddrFromSlice(end)
		if err := checkPublic(last); refused.contains(last) && !last.IsUnspecified() && !strings.Contains(fmt.Sprint(err), "it is in") {
			t.Errorf("the table has no row for %s: %v", block, err)
		}
		for _, addr := range []netip.Addr{first.Prev(), first, last, last.Next()} {
			// Only 2000::/3 is allocated for global unicast.
			want := addr.IsValid() && !refused.contains(addr) && (addr.Is4() || addr.As16()[0]>>5 == 1)
			forms := []netip.Addr{addr}
			if addr.Is4() {
				forms = append(forms, netip.MustParseAddr("::ffff:"+addr.String()), netip.MustParseAddr("64:ff9b::"+addr.String()))
			}
			for _, form := range forms {
				if err := Ranges(nil).Check(form); (err == nil) != want {
					t.Errorf("%s, at the edge of %s: got %v, want public: %v", form, block, err, want)
				}
			}
		}
	}
}
