package resolver_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/waybill-proxy/waybill/fixtures/stage"
	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/resolver"
)

// A rig is a resolver with its own DNS server, hosts file and clock.
type rig struct {
	*resolver.Resolver
	t       *testing.T
	dns     *stage.DNS
	hosts   string
	elapsed atomic.Int64
}

func newRig(t *testing.T, edits ...func(*resolver.Config)) *rig {
	r := &rig{t: t, dns: testkit.DNS(t), hosts: testkit.TempFile(t, "hosts", nil)}
	config := resolver.Config{Servers: []string{r.dns.Addr}, HostsFile: r.hosts, Now: func() time.Time { return time.Unix(1e9, r.elapsed.Load()) }}
	for _, edit := range edits {
		edit(&config)
	}
	var err error
	if r.Resolver, err = resolver.New(config); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *rig) pass(d time.Duration) { r.elapsed.Add(int64(d)) }

func (r *rig) want(host string, maxAge time.Duration, addrs string) time.Duration {
	r.t.Helper()
	answer, err := r.Resolve(r.t.Context(), host, maxAge)
	if got := fmt.Sprint(answer.Addrs); err != nil || got != "["+addrs+"]" {
		r.t.Errorf("%s: got %s, %v; want [%s]", host, got, err, addrs)
	}
	return answer.Expires.Sub(answer.Fetched)
}

func (r *rig) fails(host, cause string) error {
	r.t.Helper()
	answer, err := r.Resolve(r.t.Context(), host, 0)
	if err == nil || !strings.Contains(err.Error(), cause) {
		r.t.Errorf("%q: got %v, %v; want an error with %q", host, answer.Addrs, err, cause)
	}
	return err
}

func edited(edit func(q stage.Query, reply *dns.Msg), addrs ...string) stage.Name {
	return stage.Name{Addrs: addrs, TTL: 60, Edit: func(q stage.Query, reply *dns.Msg) bool { edit(q, reply); return true }}
}

func TestAnswerLastsForItsTTLAndMaxAge(t *testing.T) {
	for _, tt := range []struct {
		ttl          uint32
		maxAge, life time.Duration
	}{
		{60, 0, time.Minute},
		{60, 10 * time.Second, 10 * time.Second},
		{5, time.Minute, 5 * time.Second},
		{0, 0, resolver.MinTTL},
		{0, time.Millisecond, time.Millisecond},
		{1 << 30, 0, resolver.MaxTTL},
		{1 << 31, 0, resolver.MinTTL},
	} {
		t.Run(fmt.Sprint(tt), func(t *testing.T) {
			r := newRig(t)
			r.dns.Script("a.test", stage.Name{Addrs: []string{"192.0.2.1"}, TTL: tt.ttl})
			if life := r.want("a.test", tt.maxAge, "192.0.2.1"); life != tt.life {
				t.Errorf("the answer lasts %s", life)
			}
			r.dns.Set("a.test", "192.0.2.2")
			r.pass(tt.life - 1)
			r.want("A.Test.", tt.maxAge, "192.0.2.1")
			r.pass(1)
			r.want("a.test", tt.maxAge, "192.0.2.2")
		})
	}
}

func TestCacheHitDoesNotAllocate(t *testing.T) {
	r := newRig(t)
	r.dns.Set("a.test", "192.0.2.1")
	r.want("a.test", 0, "192.0.2.1")
	if n := testing.AllocsPerRun(1000, func() { _, _ = r.Resolve(t.Context(), "a.test", time.Minute) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestLookupIsSharedAndOutlivesItsFirstCaller(t *testing.T) {
	r := newRig(t)
	first, giveUp := context.WithCancel(t.Context())
	release := make(chan struct{})
	r.dns.Script("a.test", edited(func(stage.Query, *dns.Msg) { giveUp(); <-release }, "192.0.2.1"))
	if _, err := r.Resolve(first, "a.test", 0); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	var callers sync.WaitGroup
	for range 50 {
		callers.Go(func() { r.want("a.test", 0, "192.0.2.1") })
	}
	close(release)
	callers.Wait()
	if n := r.dns.Lookups("a.test"); n != 1 {
		t.Errorf("%d lookups", n)
	}
}

func TestAliases(t *testing.T) {
	r := newRig(t)
	r.dns.Script("edge.test", stage.Name{Addrs: []string{"192.0.2.1"}, TTL: 2})
	r.dns.Script("a.test", stage.Name{Alias: "edge.test", TTL: 300})
	if life := r.want("a.test", 0, "192.0.2.1"); life != 2*time.Second {
		t.Errorf("the answer lasts %s, not the chain's least TTL", life)
	}
	r.dns.Script("stops.test", stage.Name{Alias: "edge.test", TTL: 1, Edit: func(_ stage.Query, m *dns.Msg) bool { m.Answer = m.Answer[:1]; return true }})
	if life := r.want("stops.test", 0, "192.0.2.1"); life != time.Second {
		t.Errorf("the answer lasts %s, not the alias's TTL", life)
	}
	r.dns.Script("loop.test", stage.Name{Alias: "loop.test"})
	_ = r.fails("loop.test", "loop")
}

func TestRepliesAreChecked(t *testing.T) {
	r := newRig(t)
	stray, _ := dns.NewRR("other.test. 60 A 192.0.2.66")
	r.dns.Script("stray.test", edited(func(_ stage.Query, m *dns.Msg) { m.Answer = append(m.Answer, stray) }, "192.0.2.1"))
	r.want("stray.test", 0, "192.0.2.1")
	for cause, edit := range map[string]func(stage.Query, *dns.Msg){
		"different question": func(_ stage.Query, m *dns.Msg) { m.Question[0].Name = "other.test." },
		"malformed":          func(_ stage.Query, m *dns.Msg) { m.Question = nil },
		"truncated":          func(_ stage.Query, m *dns.Msg) { m.Truncated = true },
		"SERVFAIL":           func(_ stage.Query, m *dns.Msg) { m.Rcode = dns.RcodeServerFailure },
	} {
		r.dns.Script("a.test", edited(edit, "192.0.2.1"))
		if err := r.fails("a.test", cause); errors.Is(err, resolver.ErrNotFound) {
			t.Errorf("%v counts as a missing name", err)
		}
	}
	r.dns.Set("a.test", "192.0.2.1")
	r.want("a.test", 0, "192.0.2.1")
}

func TestTruncationAndEDNS(t *testing.T) {
	r := newRig(t)
	r.dns.Script("big.test", stage.Name{Addrs: []string{"192.0.2.1"}, Truncate: true})
	r.want("big.test", 0, "192.0.2.1")
	if !slices.Contains(r.dns.Queries(), stage.Query{Name: "big.test", Type: dns.TypeA, TCP: true, EDNS: true}) {
		t.Errorf("no query over TCP in %v", r.dns.Queries())
	}
	r.dns.Script("old.test", edited(func(q stage.Query, m *dns.Msg) {
		if q.EDNS {
			m.Rcode, m.Answer = dns.RcodeFormatError, nil
		}
	}, "192.0.2.2"))
	r.want("old.test", 0, "192.0.2.2")
}

func TestAddressFamilies(t *testing.T) {
	r := newRig(t)
	r.dns.Set("six.test", "2001:db8::1", "::ffff:127.0.0.1")
	r.want("six.test", 0, "2001:db8::1 127.0.0.1")

	// The A reply waits for the AAAA query, so that both are in flight.
	asked6 := make(chan struct{})
	saw6 := sync.OnceFunc(func() { close(asked6) })
	r.dns.Script("silent.test", stage.Name{Addrs: []string{"192.0.2.1"}, TTL: 600, Edit: func(q stage.Query, _ *dns.Msg) bool {
		if q.Type == dns.TypeAAAA {
			saw6()
		}
		<-asked6
		return q.Type == dns.TypeA
	}})
	if life := r.want("silent.test", 0, "192.0.2.1"); life != 5*time.Second {
		t.Errorf("a partial answer lasts %s", life)
	}
	if n := len(slices.DeleteFunc(r.dns.Queries(), func(q stage.Query) bool { return q.Name != "silent.test" })); n != 2 {
		t.Errorf("%d queries: the answer waited for a retry", n)
	}
	r.dns.Script("broken.test", edited(func(q stage.Query, m *dns.Msg) {
		if q.Type == dns.TypeAAAA {
			m.Rcode = dns.RcodeServerFailure
		}
	}, "192.0.2.2"))
	r.want("broken.test", 0, "192.0.2.2")
}

func TestFailoverAndReturn(t *testing.T) {
	primary := testkit.DNS(t)
	r := newRig(t, func(c *resolver.Config) { c.Servers = []string{primary.Addr, c.Servers[0]} })
	primary.Script("a.test", stage.Name{Edit: func(stage.Query, *dns.Msg) bool { return false }})
	primary.Set("b.test", "192.0.2.1")
	r.dns.Set("a.test", "192.0.2.2")
	r.dns.Set("b.test", "192.0.2.2")
	r.want("a.test", 0, "192.0.2.2")
	r.want("b.test", 0, "192.0.2.2")
	r.pass(time.Minute)
	r.want("b.test", 0, "192.0.2.1")
}

func TestOnlyTheNameItselfIsAsked(t *testing.T) {
	r := newRig(t)
	for _, host := range []string{"", ".", "a..test", "a.test..", `a\.b.test`, "a\x00.test", "a b.test", strings.Repeat("a", 64) + ".test"} {
		_ = r.fails(host, "not a host name")
	}
	r.want("::ffff:192.0.2.1", 0, "192.0.2.1")
	if err := r.fails("db", "db"); !errors.Is(err, resolver.ErrNotFound) {
		t.Errorf("got %v", err)
	}
	for _, q := range r.dns.Queries() {
		if q.Name != "db" {
			t.Errorf("asked for %q", q.Name)
		}
	}
}

func TestStaticEntriesAndHostsFileNeedNoDNS(t *testing.T) {
	for _, resolvConf := range []string{t.TempDir() + "/missing", testkit.TempFile(t, "resolv.conf", []byte("search corp.test\n"))} {
		r := newRig(t, func(c *resolver.Config) {
			c.Servers, c.ResolvConf = nil, resolvConf
			c.Static = map[string][]netip.Addr{"Static.test.": {netip.MustParseAddr("192.0.2.9")}}
		})
		for _, addr := range []string{"192.0.2.1", "192.0.2.22"} {
			testkit.Check(t, os.WriteFile(r.hosts, []byte("\uFEFF"+addr+"\tA.test static.test # b.test\r\nnonsense c.test\r\n::1 a.test"), 0o600))
			r.pass(r.want("a.test", 0, addr+" ::1"))
		}
		r.want("static.test", 0, "192.0.2.9")
		_ = r.fails("b.test", "no DNS server is configured")
	}
}

func TestServersFromResolvConf(t *testing.T) {
	r := newRig(t, func(c *resolver.Config) {
		c.Servers, c.ResolvConf = nil, testkit.TempFile(t, "resolv.conf", []byte("search test\nnameserver "+c.Servers[0]+"\n"))
	})
	r.dns.Set("a.test", "192.0.2.1")
	r.want("a.test", 0, "192.0.2.1")
	_ = r.fails("a", "no such host")
}

func TestDNSOverTLS(t *testing.T) {
	pki := stage.NewPKI()
	server := testkit.Must(stage.StartDNSOverTLS(pki.Issue("dns.test")))(t)
	defer server.Close()
	server.Set("a.test", "192.0.2.1")
	over := func(name string, roots *stage.PKI) *rig {
		return newRig(t, func(c *resolver.Config) { c.Servers, c.Roots = []string{"tls://" + server.Addr + name}, roots.Pool() })
	}
	_ = over("#other.test", pki).fails("a.test", "certificate")
	_ = over("", pki).fails("a.test", "certificate")
	_ = over("#dns.test", stage.NewPKI()).fails("a.test", "certificate")
	if queries := server.Queries(); len(queries) > 0 {
		t.Errorf("an unverified server was asked %v", queries)
	}
	over("#dns.test", pki).want("a.test", 0, "192.0.2.1")
}

func TestParseServer(t *testing.T) {
	for spelled, want := range map[string]string{
		"192.0.2.1": "{192.0.2.1:53 }", "::1": "{[::1]:53 }", "[::1]": "{[::1]:53 }", "[::1]:54": "{[::1]:54 }",
		"tls://192.0.2.1": "{192.0.2.1:853 192.0.2.1}", "tls://192.0.2.1:1#DNS.test": "{192.0.2.1:1 dns.test}",
		"": "", "dns.test": "", "192.0.2.1:0": "", "192.0.2.1#dns.test": "", "https://192.0.2.1": "", "tls://192.0.2.1#a b": "",
	} {
		if server, err := resolver.ParseServer(spelled); (err != nil) != (want == "") || err == nil && fmt.Sprint(server) != want {
			t.Errorf("%q: got %v, %v; want %q", spelled, server, err, want)
		}
	}
}
