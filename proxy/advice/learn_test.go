package advice_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/waybill-proxy/waybill/proxy/advice"
	"github.com/waybill-proxy/waybill/receipts"
)

func learning(r *receipts.Record) { r.Enforced = new(false) }

func TestLearnerDraftsTheNarrowestBindings(t *testing.T) {
	l := advice.NewLearner(parse(t, "bindings: [{host: bound.test, methods: GET}]"))
	for _, r := range []*receipts.Record{
		receipt("POST https://hub.test:443", "", learning, redirect(303, "https://cdn.test:8443", 4)),
		receipt("HEAD https://hub.test:443", "", learning, redirect(307, "https://hub.test:443", 1)),
		receipt("GET https://hub.test:443", "", learning, redirect(302, "https://bound.test:443", 1)),
		receipt("CONNECT tcp://db.test:5432", "", learning),
		receipt("POST https://tools.test:443", "", learning, func(r *receipts.Record) { r.UngovernedMCP = "/v1/mcp" }),
		receipt("GET https://inside.test:443", "address_not_allowed", learning),
		receipt("PUT https://bound.test:443", "method_not_allowed"),
		receipt("GET https://enforced.test:443", ""),
	} {
		l.Observe(r)
	}
	const want = `bindings:
  # A redirect pointed here, and was not followed.
  - host: cdn.test
    port: 8443
    methods: [GET]
  # A tunnel: Waybill cannot see what passes through it.
  - host: db.test
    scheme: tcp
    port: 5432
  - host: hub.test
    methods: [GET, HEAD, POST]
    redirects: {allow: [/, "https://bound.test/", "https://cdn.test:8443/"], max_hops: 4}
  # An MCP server: with the mcp key, each of its tools needs a review before its first call.
  - host: tools.test
    mcp: {path: /v1/mcp}
`
	got := advice.YAML(l.Drafts())
	if parse(t, got); got != want {
		t.Errorf("got\n%s", got)
	}
	if remarks := fmt.Sprint(l.Remarks()); !strings.Contains(remarks, "inside.test:443 has no public") || !strings.Contains(remarks, "method_not_allowed") {
		t.Error(remarks)
	}
}

func TestARequestWhoseClientLeftIsLearnedAndNotCalledDenied(t *testing.T) {
	l := advice.NewLearner(parse(t, "bindings: []"))
	l.Observe(receipt("POST https://slow.test:443", "client_left", learning, func(r *receipts.Record) { r.BoundaryResult = "" }))
	if got := advice.YAML(l.Drafts()); !strings.Contains(got, "host: slow.test") || len(l.Remarks()) > 0 {
		t.Errorf("got %q and\n%s", l.Remarks(), got)
	}
}

func TestReplayTellsWhatWouldChange(t *testing.T) {
	const get = "GET https://a.test:443"
	tunnel := func(r *receipts.Record) { r.Inspection = receipts.Tunnel }
	hop := redirect(302, "https://a.test:443", 2)
	for _, c := range []struct {
		keys string
		r    *receipts.Record
		want string
	}{
		{"port: 443", receipt(get, ""), ""},
		{"port: 444", receipt(get, ""), "allowed no_binding"},
		{"port: 444", receipt(get, "", learning), "not_enforced no_binding"},
		{"port: 443", receipt(get, "", learning), ""},
		{"port: 443", receipt("CONNECT https://a.test:443", "no_binding"), "no_binding allowed"},
		{"port: 443", receipt(get, "halt"), ""},
		{"port: 443", receipt(get, "client_not_allowed"), ""},
		{"port: 443", receipt(get, "client_not_allowed", func(r *receipts.Record) { r.Principal = "" }), "client_not_allowed allowed"},
		{"methods: HEAD", receipt(get, ""), "allowed method_not_allowed"},
		{"methods: HEAD", receipt(get, "no_binding"), ""},
		{"roles: admin", receipt(get, ""), "allowed role_required"},
		{"expires_at: 2029-01-01", receipt(get, ""), "allowed binding_expired"},
		{"paths: /v2/", receipt(get, "", path("/v2/")), ""},
		{"paths: /v2/", receipt(get, "", path("/v1/")), "allowed path_not_allowed"},
		{"paths: /v2/a/", receipt(get, "", path("/v2/")), "allowed depends_on_path"},
		{"paths: /v2/", receipt(get, ""), "allowed depends_on_path"},
		{"port: 443", receipt(get, "", at("10.0.0.1")), "allowed address_not_allowed"},
		{"allowed_ip_ranges: 10.0.0.0/8", receipt(get, "address_not_allowed", at("10.0.0.1")), "address_not_allowed allowed"},
		{"tls_spki_sha256: '" + newPin + "'", receipt(get, "", key(oldPin)), "allowed pin_mismatch"},
		{"tls_spki_sha256: '" + newPin + "'", receipt(get, "pin_mismatch", key(newPin)), "pin_mismatch allowed"},
		{"port: 443", receipt(get, "", hop), "allowed redirect_not_allowed"},
		{"redirects: {allow: /v2/}", receipt(get, "", hop), ""},
		{"redirects: {allow: /, max_hops: 1}", receipt(get, "", hop), "allowed hop_limit"},
		{"redirects: {allow: /}", receipt(get, "redirect_not_allowed", hop), "redirect_not_allowed allowed"},
		{"port: 22", receipt("CONNECT tcp://a.test:22", "", tunnel), "allowed no_binding"},
		{"port: 443}]\nclients: [{principal: other, from: 10.0.0.0/8", receipt(get, ""), "allowed client_not_allowed"},
	} {
		replay := advice.NewReplay(parse(t, "bindings: [{host: a.test, "+c.keys+"}]"), now)
		replay.Observe(c.r)
		replay.Observe(c.r)
		got := ""
		for _, d := range replay.Differences() {
			if got += fmt.Sprint(d.Was, " ", d.WouldBe); d.Count != 2 {
				t.Errorf("%s: two requests counted as %d", c.keys, d.Count)
			}
		}
		if got != c.want {
			t.Errorf("%s, %s: got %q, want %q", c.keys, c.r.Reason, got, c.want)
		}
	}
}
