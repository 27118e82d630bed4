package policy_test

import (
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/waybill-proxy/waybill/proxy/policy"
)

// authorities maps each spelling to its canonical form, or to "" if it is refused.
var authorities = map[string]string{
	"a.test": "a.test:443", "A.TEST.:8443": "a.test:8443", "a.test:": "a.test:443", "a_b.test": "a_b.test:443", "r3---sn.test": "r3---sn.test:443",
	"BÜCHER.test": "xn--bcher-kva.test:443", "bu\u0308cher。test": "xn--bcher-kva.test:443", "faß.test": "xn--fa-hia.test:443", "ａ.test": "a.test:443",
	"192.0.2.1": "192.0.2.1:443", "192.0.2.1.": "192.0.2.1:443", "[::FFFF:192.0.2.1]": "192.0.2.1:443", "[2001:db8:0::1]:1": "[2001:db8::1]:1",
	"1.test": "1.test:443", "a.0xg": "a.0xg:443",

	"": "", ".": "", "a.test..": "", "a..test": "", ".a.test": "", "[b.test]:443": "", "[192.0.2.1]": "", "::1": "", "[::1": "", "::1]": "", "[fe80::1%eth0]": "",
	"b.test\x00.a.test": "", "b.test%00.a.test": "", "b.test\n.a.test": "", "b.test /.a.test": "", "b.test／.a.test": "", "u@a.test": "", "*.a.test": "", "\xff.test": "",
	"2130706433": "", "0x7f.1": "", "0x7F000001": "", "127.1": "", "0177.0.0.1": "", "127.0.0.01": "", "1.2.3.4.5": "", "a.0x": "", "１２７.１": "",
	"a.test:0": "", "a.test:65536": "", "a.test:+1": "", "a.test:1:1": "",
	strings.Repeat("a", 64) + ".test": "", strings.Repeat("a.", 127) + "test": "",
}

func TestAHostHasOneSpelling(t *testing.T) {
	for text, want := range authorities {
		got := ""
		if host, port, err := policy.ParseAuthority(text, 443); err == nil {
			got = policy.Origin{Host: host, Port: port}.Authority()
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
	if _, _, err := policy.ParseAuthority("a.test", 0); err == nil {
		t.Error("a required port was not missed")
	}
}

func FuzzAuthority(f *testing.F) {
	for text := range authorities {
		f.Add(text)
	}
	name := regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}$`)
	f.Fuzz(func(t *testing.T, text string) {
		host, port, err := policy.ParseAuthority(text, 443)
		if err != nil {
			return
		}
		if _, err := netip.ParseAddr(string(host)); err != nil && !name.MatchString(string(host)) {
			t.Fatalf("%q gave the host %q", text, host)
		}
		origin := policy.Origin{Scheme: policy.HTTPS, Host: host, Port: port}
		for _, written := range []string{origin.String(), origin.Prefix()} {
			if again, _, err := policy.ParseURL(written); err != nil || again != origin {
				t.Fatalf("%q gave %s, which reads back as %v, %v", text, written, again, err)
			}
		}
	})
}
