package resolver

import (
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
		{"", "0.1.2.3 100.100.100.200 168.63.129.16 192.0.0.192 198.19.0.1 255.255.255.255 ::1 fd00:ec2::254 fec0::1 5f00::1 64:ff9b:1::1 2002:808:808:: ::8.8.8.8", "not public"},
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
