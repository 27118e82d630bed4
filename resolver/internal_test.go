package resolver

import (
	"fmt"
	"testing"

	"github.com/miekg/dns"
)

func TestCacheIsBounded(t *testing.T) {
	r, err := New(Config{})
	if err != nil {
		t.Fatal(err)
	}
	for i := range maxCached + 100 {
		if _, err := r.Resolve(t.Context(), fmt.Sprintf("2001:db8::%x", i), 0); err != nil {
			t.Fatal(err)
		}
	}
	if len(r.cache) != maxCached {
		t.Errorf("the cache holds %d answers, want %d", len(r.cache), maxCached)
	}
}

func FuzzSystemFiles(f *testing.F) {
	f.Add("127.0.0.1 localhost # comment\r\nnameserver fe80::1%lo\n")
	f.Add("nameserver tls://[::1]:853#dns.test")
	f.Fuzz(func(t *testing.T, text string) {
		hosts, _ := parseHosts(text)
		for name, addrs := range hosts {
			if len(addrs) == 0 || len(addrs) > maxAddrs {
				t.Errorf("%q has %d addresses", name, len(addrs))
			}
		}
		if servers, err := parseResolvConf(text); (err == nil) != (len(servers) > 0) {
			t.Errorf("got %d servers and %v", len(servers), err)
		}
		if server, err := ParseServer(text); err == nil && !server.Addr.IsValid() {
			t.Errorf("accepted a server with no address")
		}
	})
}

func FuzzReply(f *testing.F) {
	seed := new(dns.Msg)
	for _, line := range []string{"a.test. 5 CNAME b.test.", "b.test. 9 A 192.0.2.1"} {
		rr, _ := dns.NewRR(line)
		seed.Answer = append(seed.Answer, rr)
	}
	wire, _ := seed.Pack()
	f.Add(wire)
	f.Fuzz(func(t *testing.T, wire []byte) {
		var reply dns.Msg
		if reply.Unpack(wire) != nil {
			return
		}
		_ = checkReply(&reply, "a.test.", dns.TypeA)
		walk := chain{name: "a.test.", records: records{ttl: MaxTTL}}
		if walk.read(reply.Answer, dns.TypeA); len(walk.addrs) > maxAddrs || walk.ttl < 0 || walk.ttl > MaxTTL {
			t.Errorf("out of bounds: %+v", walk)
		}
	})
}
