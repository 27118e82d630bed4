package gateway

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/waybill-proxy/waybill/proxy/policy"
)

func standInsOf(t *testing.T, lines []string) *standIns {
	p, err := policy.Parse([]byte("bindings:\n"+strings.Join(lines, "\n")), ".")
	if err != nil {
		t.Fatal(err)
	}
	return newStandIns(p)
}

func TestEachBoundNameHasAnAddressOfItsOwn(t *testing.T) {
	const count = 3000 // Enough for hashes to collide.
	var lines []string
	for i := range count {
		lines = append(lines, fmt.Sprintf("  - host: h%d.test", i))
	}
	s := standInsOf(t, lines)
	slices.Reverse(lines)
	reordered := standInsOf(t, lines)
	for i := range count {
		host := policy.Host(fmt.Sprintf("h%d.test", i))
		number, bound := s.number(host)
		if other, _ := reordered.number(host); !bound || other != number {
			t.Fatalf("%s has %d, and %d in another order", host, number, other)
		}
		for _, prefix := range []netip.Prefix{standIns4, standIns6} {
			if got := s.host(netip.AddrPortFrom(number.in(prefix), 443)); got != host {
				t.Fatalf("the address of %s leads to %q", host, got)
			}
		}
		if got := s.host(netip.AddrPortFrom(number.in(netip.MustParsePrefix("203.0.0.0/16")), 443)); got != "" {
			t.Fatalf("an address that the client chose leads to %q", got)
		}
	}
}

func TestWildcardsShareAnAddressThatNamesNobody(t *testing.T) {
	s := standInsOf(t, []string{`  - host: "*.wild.test"`})
	for host, want := range map[policy.Host]bool{"a.wild.test": true, "a.b.wild.test": true, "wild.test": false, "awild.test": false, "": false} {
		if number, bound := s.number(host); bound != want || s.name(number.in(standIns4)) != "" {
			t.Errorf("%q: number %d, bound %v", host, number, bound)
		}
	}
}
