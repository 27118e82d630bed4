package policy_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/waybill-proxy/waybill/proxy/policy"
)

var local = &policy.Caller{Principal: "local"}

// query reads "METHOD URL".
func query(caller *policy.Caller, request string) policy.Query {
	method, address, _ := strings.Cut(request, " ")
	origin, target, err := policy.ParseURL(address)
	if err != nil {
		panic(err)
	}
	return policy.Query{Caller: caller, Origin: origin, Method: method, Target: target, Now: now}
}

// verdictFor is the reason for a denial, the server that allows, or "allowed".
func verdictFor(p *policy.Policy, caller *policy.Caller, request string) string {
	q, decide := query(caller, request), p.Decide
	if q.Method == http.MethodConnect {
		decide = p.Connect
	}
	switch m, refusal := decide(q); {
	case refusal != nil:
		return string(refusal.Reason)
	case m.Binding.Learned:
		return "learned"
	case m.Binding.Server != "":
		return m.Binding.Server
	}
	return "allowed"
}

func verdict(p *policy.Policy, request string) string { return verdictFor(p, local, request) }

func expect(t *testing.T, p *policy.Policy, caller *policy.Caller, cases map[string]string) {
	t.Helper()
	for request, want := range cases {
		if got := verdictFor(p, caller, request); got != want {
			t.Errorf("%s: got %s, want %s", request, got, want)
		}
	}
}

func TestEmptyPoliciesDenyAll(t *testing.T) {
	for _, text := range []string{"", "# nothing\n", "bindings:\n", "bindings: []", "---\n"} {
		p := parse(t, text)
		expect(t, p, local, map[string]string{"GET https://a.test/": "no_binding", "CONNECT https://a.test": "no_binding"})
		if p.Listen != policy.DefaultListen || p.Limits.JSONDepth != 128 {
			t.Errorf("%q has no defaults", text)
		}
	}
}

const gate = `bindings:
- {server: wide, host: "*.a.test"}
- {server: deep, host: "*.y.a.test", methods: GET}
- {server: exact, host: x.a.test, paths: /pub/}
- {server: books, host: bücher.test}
- {server: six, host: "2001:DB8::1"}
- {server: db, host: db.test, scheme: tcp, port: 5432, roles: [dba, admin]}
- {server: old, host: old.test, expires_at: 2030-01-01}
- {server: oldtunnel, host: old.test, port: 444, inspect: false, expires_at: 2030-01-01}
- {server: fresh, host: fresh.test, expires_at: 2030-01-01T00:00:01Z}
- {server: far, host: far.test, proxy_route: elsewhere}`

func TestTheMostSpecificBindingDecides(t *testing.T) {
	p := parse(t, gate)
	expect(t, p, local, map[string]string{
		"GET https://xa.test/":              "no_binding",
		"GET https://a.test.b.test/":        "no_binding",
		"GET https://a.test/":               "no_binding",
		"GET https://q.a.test:444/":         "no_binding",
		"GET http://q.a.test:443/":          "no_binding",
		"GET https://Q.A.TEST./":            "wide",
		"POST https://y.a.test/":            "wide",
		"GET https://x.y.a.test/":           "deep",
		"POST https://x.y.a.test/":          "method_not_allowed",
		"get https://x.y.a.test/":           "method_not_allowed",
		"GET https://x.a.test/pub/":         "exact",
		"GET https://x.a.test/other":        "path_not_allowed",
		"GET https://w.x.a.test/other":      "wide",
		"GET https://xn--bcher-kva.test/":   "books",
		"GET https://[2001:db8:0::1]/":      "six",
		"CONNECT tcp://db.test:5432":        "role_required",
		"GET http://db.test:5432/":          "no_binding",
		"GET https://old.test/":             "binding_expired",
		"CONNECT https://old.test":          "old",
		"CONNECT https://old.test:444":      "binding_expired",
		"GET https://fresh.test/":           "fresh",
		"GET https://far.test/":             "route_unavailable",
		"GET https://q.a.test/any/../thing": "wide",
	})
	expect(t, p, &policy.Caller{Roles: []string{"admin"}}, map[string]string{"CONNECT tcp://db.test:5432": "db"})
	expect(t, p, nil, map[string]string{"GET https://q.a.test/": "client_not_allowed"})
}

func TestLearningCoversOnlyWhatIsUnbound(t *testing.T) {
	p, learner := parse(t, gate), &policy.Caller{LearnUntil: now.Add(time.Second)}
	expect(t, p, learner, map[string]string{
		"GET https://new.test/":      "learned",
		"CONNECT tcp://new.test:22":  "learned",
		"POST https://x.y.a.test/":   "method_not_allowed",
		"GET https://x.a.test/other": "path_not_allowed",
		"GET http://q.a.test:443/":   "no_binding",
		"GET https://old.test/":      "binding_expired",
		"CONNECT tcp://db.test:5432": "role_required",
	})
	if m, _ := p.Decide(query(learner, "GET https://new.test/secret")); m.Binding.Ranges.Check(netip.MustParseAddr("10.0.0.1")) == nil || m.Path != "" {
		t.Errorf("a learned binding allows a private address, or records the path %q", m.Path)
	}
	unbound := map[string]string{"GET https://new.test/": "no_binding"}
	expect(t, p, local, unbound)
	expect(t, p, &policy.Caller{LearnUntil: now}, unbound)
	expect(t, parse(t, "route: n\nroutes: {n: {parent: 'http://p.test', names_only: true}}"), learner, unbound)
}

func TestAPathCannotLeaveItsPrefix(t *testing.T) {
	p := parse(t, "bindings: [{host: a.test, paths: [/pub/, /v2, /@scope%2fname, /bücher/]}]")
	cases := map[string]string{}
	for _, target := range []string{
		"/pub/", "/pub/x?next=/../", "/pub/a..b", "/pub/.well-known/x", "/pub/a%2fb", "/pub/100%", "/pub/a;v=1", "/p%75b/x", "/pub//x",
		"/v2", "/v2/", "/v2?x", "/@scope%2fname", "/@scope%2Fname/1", "/b%C3%BCcher/x", "/pub/%E6%97%A5%E6%9C%AC%E3%80%80%F0%9F%98%80",
	} {
		cases["GET https://a.test"+target] = "allowed"
	}
	for _, target := range []string{
		"/", "/pub", "/public/", "/PUB/x", "//pub/x", "/pub%2fx", "/v20", "/v2;x", "/@scope/name", "/@scope%2fnames", "/x?/pub/",
		"/pub/../x", "/pub/..", "/pub/./x", "/pub/%2e%2e/x", "/pub/%2E./x", "/pub/..;a/x", "/pub/..%3ba/x", "/pub/..%2fx", "/pub/a%2f..%2f..%2fx",
		"/pub/..\\x", "/pub/..%5cx", "/pub/%252e%252e/x", "/pub/%25%32%65%25%32%65/x", "/pub/%c0%ae%c0%ae/x", "/pub/%e0%80%ae%e0%80%ae/x",
		"/pub/%u002e%u002e/x", "/pub/%ef%bc%8e%ef%bc%8e/x", "/pub/%e2%80%a5%ef%bc%8fx", "/pub/..%00/x", "/pub/..%20/x", "/pub/.%09./x",
		"/pub/%2525252525252e/x", "/pub/a;/../../x",
	} {
		cases["GET https://a.test"+target] = "path_not_allowed"
	}
	expect(t, p, local, cases)
}

func TestAWiderPathDoesNotLeadRoundANarrowerOne(t *testing.T) {
	p := parse(t, `bindings:
- {server: open, host: a.test}
- {server: admin, host: a.test, paths: /admin/, methods: GET}
- {server: status, host: a.test, paths: /admin/status}`)
	cases := map[string]string{
		"POST https://a.test/Docs/A%2fb":    "open",
		"POST https://a.test/administrator": "open",
		"GET https://a.test/admin/x":        "admin",
		"POST https://a.test/admin/x":       "method_not_allowed",
		"POST https://a.test/%61dmin/x":     "method_not_allowed",
		"POST https://a.test/admin/status":  "status",
	}
	for _, target := range []string{"/admin", "//admin/x", "/ADMIN/x", "/admin%2fx", "/admin;a/x", "/admin./x", "/admin\\x", "/x/../admin/x", "/%2561dmin/x", "/admin/status/../x"} {
		cases["POST https://a.test"+target] = "path_not_allowed"
	}
	expect(t, p, local, cases)
}

func TestReceiptsGetOnlyThePathThatWasAskedFor(t *testing.T) {
	const request = "GET https://a.test/v2/botMARKER/send?key=MARKER"
	for keys, want := range map[string]string{
		"port: 443":                              "",
		"paths: [/, /v2/]":                       "/v2/",
		"paths: /other/":                         "",
		"record_paths: true":                     "/v2/botMARKER/send",
		"record_paths: 1":                        "/v2/",
		"record_paths: 9":                        "/v2/botMARKER/send",
		"record_paths: false":                    "",
		"record_paths: 1, paths: /v2/botMARKER/": "/v2/botMARKER/",
	} {
		q := query(local, request)
		m, _ := parse(t, "bindings: [{host: a.test, "+keys+"}]").Decide(q)
		if m.Path != want || m.Binding.RecordPath(q.Target) != want {
			t.Errorf("%s: got %q and %q, want %q", keys, m.Path, m.Binding.RecordPath(q.Target), want)
		}
	}
}

func TestHintsNameTheLineToAddAndNoQuery(t *testing.T) {
	p := parse(t, gate)
	for request, want := range map[string]string{
		"GET http://new.test:81/?MARKER":    "- {host: new.test, scheme: http, port: 81}",
		"GET https://[::1]/?MARKER":         `- {host: "::1"}`,
		"PUT https://x.y.a.test/?MARKER":    "methods: [GET, PUT]",
		"GET https://x.a.test/v3/MARKER":    `add "/v3/" to paths`,
		"GET https://x.a.test/v3?a=/MARKER": `add "/v3" to paths`,
	} {
		if _, refusal := p.Decide(query(local, request)); !strings.Contains(refusal.Hint, want) || strings.Contains(refusal.Hint, "MARKER") {
			t.Errorf("%s: %s", request, refusal.Hint)
		}
	}
}

func TestRedirectsMatchAtBoundaries(t *testing.T) {
	p := parse(t, `bindings:
- {host: "*.hub.test", redirects: {allow: [/v2/, "https://cdn.test", "https://*.cas.test/", "https://store.test:8443/bucket-a"]}}
- {host: cdn.test}
- {host: plain.test}`)
	from := query(local, "GET https://eu.hub.test/").Origin
	for address, want := range map[string]bool{
		"https://eu.hub.test/v2/x": true, "https://eu.hub.test/v1/x": false, "https://us.hub.test/v2/x": false, "https://eu.hub.test/v2/../x": false,
		"https://cdn.test/x?sig=1": true, "https://cdn.test.evil.test/": false, "http://cdn.test:443/": false, "https://cdn.test:444/": false,
		"https://a.b.cas.test/": true, "https://cas.test/": false, "https://xcas.test/": false,
		"https://store.test:8443/bucket-a/x": true, "https://store.test:8443/bucket-ab/x": false, "https://store.test:8443/bucket-a/%2e%2e/b": false,
	} {
		q := query(local, "GET "+address)
		if got := p.Bindings[0].AllowsRedirect(from, q.Origin, q.Target); got != want {
			t.Errorf("%s: got %v", address, got)
		}
		if want && !p.RedirectTarget(q.Origin) {
			t.Errorf("%s is no redirect target", address)
		}
	}
	plain := p.Bindings[2]
	if plain.AllowsRedirect(plain.Origin(), plain.Origin(), "/") || p.RedirectTarget(plain.Origin()) {
		t.Error("a binding with no redirects key takes part in redirects")
	}
}

// manyBindings has n bindings: exact hosts, wildcards, and paths on one host.
func manyBindings(n int) []byte {
	text := []byte("bindings:\n")
	for i := range n {
		text = fmt.Appendf(text, []string{
			"- host: h%d.api.test\n  methods: [GET, POST]\n  paths: [/v1/, /v2/]\n  allowed_ip_ranges: [192.0.2.0/24]\n",
			"- host: \"*.w%d.test\"\n",
			"- {host: shared.test, paths: [/team-%d/]}\n",
		}[i%3], i)
	}
	return text
}

var ordinaryRequests = []string{"POST https://h3.api.test/v2/Users/a%2fb?x=1", "GET https://a.b.w4.test/", "GET https://shared.test/team-5/repo/file.txt"}

func TestAllowingAllocatesNothing(t *testing.T) {
	p := parse(t, string(manyBindings(30)))
	for _, request := range ordinaryRequests {
		q := query(local, request)
		if n := testing.AllocsPerRun(100, func() {
			if _, refusal := p.Decide(q); refusal != nil {
				t.Fatal(refusal)
			}
		}); n > 0 {
			t.Errorf("%s: %v allocations", request, n)
		}
	}
}

func BenchmarkDecide(b *testing.B) {
	for _, n := range []int{10, 10_000} {
		p := parse(b, string(manyBindings(n)))
		var queries []policy.Query
		for _, request := range ordinaryRequests {
			queries = append(queries, query(local, request))
		}
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				if _, refusal := p.Decide(queries[i%len(queries)]); refusal != nil {
					b.Fatal(refusal)
				}
			}
		})
	}
}

func BenchmarkLoad10000(b *testing.B) {
	text := string(manyBindings(10_000))
	for b.Loop() {
		policy.Compare(policy.Summary{}, parse(b, text))
	}
}

// FuzzPath checks that a server which decodes and cleans an allowed path stays
// under the binding that allowed it.
func FuzzPath(f *testing.F) {
	p := parse(f, "bindings: [{server: pub, host: a.test, paths: /pub/}, {server: inner, host: a.test, paths: /pub/inner/}]")
	for _, seed := range []string{"x", "../x", "%2e%2e/x", "..;/x", "%252e%252e%252f", "inner/a", "/inner/a", "%u002e", "%c0%ae", "\uff0e\uff0e/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		q := query(local, "GET https://a.test/")
		q.Target = "/pub/" + rest
		m, refusal := p.Decide(q)
		if refusal != nil {
			return
		}
		reading, _, _ := strings.Cut(q.Target, "?")
		for range 3 {
			served := path.Clean(strings.ReplaceAll(reading, `\`, "/")) + "/"
			if !strings.HasPrefix(served, "/pub/") || strings.HasPrefix(served, "/pub/inner/") != (m.Binding.Server == "inner") {
				t.Fatalf("%q was allowed by %s, and can be read as %q", q.Target, m.Binding.Server, served)
			}
			var err error
			if reading, err = url.PathUnescape(reading); err != nil {
				return
			}
		}
	})
}
