package policy_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/waybill-proxy/waybill/fixtures/stage"
	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

const aPin = "sha256/47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU="

// folder holds the files that the tests' policies name.
func folder(t testing.TB) string {
	dir, pki := t.TempDir(), stage.NewPKI()
	certificate, key := testkit.CertFiles(t, pki.Issue("proxy.test"))
	for name, from := range map[string]string{"cert.pem": certificate, "key.pem": key, "ca.pem": testkit.RootFile(t, pki)} {
		content := testkit.Must(os.ReadFile(from))(t)
		write(t, dir, name, string(content))
	}
	write(t, dir, "token", "s3cret-token-0123456789\n")
	write(t, dir, "parent", "user:password\r\n")
	write(t, dir, "short", "abc")
	write(t, dir, "empty", "\n")
	return dir
}

func write(t testing.TB, dir, name, content string) string {
	path := filepath.Join(dir, name)
	testkit.Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func parseIn(t testing.TB, dir, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse([]byte(text), dir)
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return p
}

func parse(t testing.TB, text string) *policy.Policy {
	t.Helper()
	return parseIn(t, ".", text)
}

const everyKey = `# Every kind of key.
listen: 127.0.0.1:9090
listen_tls: {address: "127.0.0.1:9443", certificate: cert.pem, key: key.pem, client_cas: [ca.pem]}
policy_version: 41
route: egress
routes:
  corp: {parent: "http://CORP.test:3128", credentials_file: parent}
dns:
  servers: [127.0.0.1:5353, "tls://127.0.0.1:853#dns.test"]
  hosts: {DB.test.: [192.0.2.17]}
trust: [ca.pem]
ca: {leaf_lifetime_seconds: 90}
limits: {silence_seconds: 0.5, message_bytes: 1024, drain_seconds: 2m}
clients:
  - {principal: ci, tenant: blue, from: [198.51.100.0/24], roles: [release]}
bindings:
  - host: "*.docs.test"
  - host: Bücher.test
    methods: [get, HEAD]
    paths: [/v2/]
    proxy_route: corp
    redirects: {allow: ["https://cdn.test/", "/v2/"], max_hops: 5}
  - server: deploy
    binding_version: 7
    host: deploy.test
    tls_spki_sha256: ["` + aPin + `"]
    allowed_ip_ranges: [203.0.113.0/28, 192.0.2.1]
    redirects: deny
    dns_max_age_seconds: 60
    body_digest: false
    request_body_classes: [metadata]
    expires_at: 2031-09-07T11:00:00+02:00
    credential: {header: authorization, prefix: "Bearer ", from_file: token}
    client_certificate: {certificate: cert.pem, key: key.pem}
    mcp:
      tools:
        inspect: {approval: each_call, arguments: {stage: {aliases: [target], values: {a: b, c: d}, boundary: true}}}
        update: {batch: {argument: ids, chunk_size: 20}}
body_classes:
  metadata: {fields: [service]}
`

func TestEveryKeyIsRead(t *testing.T) {
	dir := folder(t)
	p := parseIn(t, dir, everyKey)
	docs, books, deploy := p.Bindings[0], p.Bindings[1], p.Bindings[2]
	for _, c := range [][2]string{
		{fmt.Sprintln(p.Listen, p.Version, p.DNS.Hosts), "127.0.0.1:9090 41 map[db.test:[192.0.2.17]]"},
		{fmt.Sprintln(p.Limits.Silence, p.Limits.MessageBytes, p.Limits.Drain, p.Limits.JSONDepth, p.CA.LeafLifetime), "500ms 1024 2m0s 128 1m30s"},
		{fmt.Sprintln(docs.Origin(), docs.Route.Name, docs.MaxHops, docs.BodyDigest, docs.Tunnel()), "https://*.docs.test:443 egress 3 true false"},
		{fmt.Sprintln(books.Host, books.Methods, books.MaxHops), "xn--bcher-kva.test [GET HEAD] 5"},
		{fmt.Sprintln(books.Route.Parent, books.Route.Authorization), "http://corp.test:3128 Basic dXNlcjpwYXNzd29yZA=="},
		{fmt.Sprintln(deploy.Pins, deploy.Ranges, deploy.DNSMaxAge, deploy.BodyDigest), "[" + aPin + "] [203.0.113.0/28 192.0.2.1/32] 1m0s false"},
		{deploy.ExpiresAt.Format(time.RFC3339), "2031-09-07T09:00:00Z"},
		{deploy.Credential.Header + ": " + deploy.Credential.Value, "Authorization: Bearer s3cret-token-0123456789"},
		{fmt.Sprintln(deploy.ClientCertificate != nil, p.Roots != nil, p.ListenTLS.Config.ClientCAs != nil), "true true true"},
		{strings.ReplaceAll(fmt.Sprint(p.SecretFiles), dir, "DIR"), "[DIR/key.pem DIR/parent DIR/token]"},
	} {
		if got := strings.TrimSpace(c[0]); got != c[1] {
			t.Errorf("got  %s\nwant %s", got, c[1])
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	dir := folder(t)
	want := policy.Compare(policy.Summary{}, parseIn(t, dir, everyKey)).Next
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(everyKey)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	write(t, dir, "token", "\ufeffs3cret-token-0123456789\r\n")
	for name, text := range map[string]string{
		"byte order mark":  "\ufeff" + everyKey,
		"CRLF":             strings.ReplaceAll(everyKey, "\n", "\r\n"),
		"UTF-16":           string(wide),
		"no last newline":  strings.TrimSpace(everyKey),
		"document markers": "---\n" + everyKey + "---\n",
		"offset, no colon": strings.ReplaceAll(everyKey, "+02:00", "+0200"),
		"one item":         strings.ReplaceAll(everyKey, "[/v2/]", "/v2/"),
		"another order":    strings.ReplaceAll(everyKey, "[get, HEAD]", "[HEAD, GET]"),
		"stated defaults":  strings.ReplaceAll(everyKey, `"*.docs.test"`, "\"*.docs.test\"\n    port: 443\n    redirects: deny"),
	} {
		p := parseIn(t, dir, text)
		if c := policy.Compare(want, p); len(c.Added)+len(c.Removed)+len(c.Changed)+len(c.Sections) > 0 {
			t.Errorf("%s: the meaning changed: %v %v %v %v", name, c.Added, c.Removed, c.Changed, c.Sections)
		}
		if secret := p.Bindings[2].Credential.Secret; secret != "s3cret-token-0123456789" {
			t.Errorf("%s: the secret is %q", name, secret)
		}
	}
}

func TestBadPoliciesNameLineColumnAndCause(t *testing.T) {
	dir := folder(t)
	binding := func(keys string) string { return "bindings:\n- {host: a.test, " + keys + "}" }
	host := func(name string) string { return "bindings:\n- host: " + name }
	client := func(keys string) string { return "clients:\n- {principal: p, " + keys + "}" }
	const routes = "\nroutes: {n: {parent: 'http://p.test', names_only: true}, i: {parent: 'http://p.test', intercepts: true}}"
	for _, c := range []struct{ text, place, cause string }{
		{"host: a.example", "1:1", "belong in an item under bindings"},
		{"bindings:\n  - host: a.example\n  port: 8443", "3:3", "indented like the keys"},
		{"bindigns: []", "1:1", `nearest known key is "bindings"`},
		{binding("method: [GET]"), "2:18", `nearest known key is "methods"`},
		{binding("ranges: [10.0.0.0/8]"), "2:18", `"allowed_ip_ranges"`},
		{binding("port: 1, port: 2"), "2:27", "already set"},
		{binding("methods: []"), "2:18", "has no value"},
		{binding("mcp: "), "2:18", "has no value"},
		{"clients: []", "1:1", "has no value"},
		{binding("methods: 'GET, POST'"), "2:27", "not an HTTP method"},
		{binding("roles: a b"), "2:25", "not a name"},
		{binding("port: 70000"), "2:24", "more than 65535"},
		{binding("port: 0443"), "2:24", "leading zero"},
		{binding("port: 0"), "2:24", "needs a port"},
		{binding("scheme: tcp"), "2:3", "needs a port"},
		{binding("scheme: ftp"), "2:26", "not https"},
		{binding("expires_at: 01/02/2031"), "2:30", "not a time"},
		{binding("expires_at: 2031-01-02T09:00:00"), "2:30", "with a zone"},
		{binding("allowed_ip_ranges: [10.1.2.3/8]"), "2:38", "could mean"},
		{binding("tls_spki_sha256: [sha256/short]"), "2:36", "tls_spki_sha256"},
		{binding("paths: [v2]"), "2:26", "start with /"},
		{binding("paths: [/v2/*]"), "2:26", "prefix"},
		{binding("paths: [/a/../b]"), "2:26", "dot segment"},
		{binding("paths: ['/a?x=1']"), "2:26", "query"},
		{binding("redirects: allow"), "2:29", "write deny"},
		{binding("redirects: {allow: [cdn.test]}"), "2:38", "not an origin"},
		{binding("redirects: {allow: [//cdn.test/]}"), "2:38", "not an origin"},
		{binding("redirects: {allow: ['https://*.com/']}"), "2:38", "public suffix"},
		{binding("request_body_classes: [meta]") + "\nbody_classes: {metadata: {}}", "2:40", `nearest is "metadata"`},
		{binding("credential: {header: Authorization, from_file: gone}"), "2:65", "no such file"},
		{binding("credential: {header: Authorization, from_file: empty}"), "2:65", "is empty"},
		{binding("credential: {header: Authorization, from_file: key.pem}"), "2:30", "one line"},
		{binding("credential: {header: Host, from_file: token}"), "2:39", "not a header"},
		{binding("credential: {header: A, prefix: Bearer, from_file: token}"), "2:50", "with its space"},
		{binding("scheme: http, credential: {header: A, from_file: token}"), "2:44", "needs scheme: https"},
		{binding("scheme: http, tls_spki_sha256: '" + aPin + "'"), "2:49", "needs scheme: https"},
		{binding("inspect: false, tls_spki_sha256: '" + aPin + "'"), "2:51", "on a tunnel"},
		{binding("inspect: false, methods: GET"), "2:43", "on a tunnel"},
		{binding("inspect: false, redirects: deny"), "2:45", "on a tunnel"},
		{binding("inspect: false, <<: {paths: /a}"), "2:46", "on a tunnel"},
		{binding("scheme: tcp, port: 5, mcp: {}"), "2:45", "on a tunnel"},
		{binding("proxy_route: n, allowed_ip_ranges: 10.0.0.0/8") + routes, "2:53", "resolves names itself"},
		{binding("proxy_route: i, tls_spki_sha256: '"+aPin+"'") + routes, "2:51", "intercepts TLS"},
		{binding("tls_spki_sha256: '"+aPin+"'") + routes + "\nroute: i", "2:35", "intercepts TLS"},
		{binding("methods: GET") + "\n- host: A.test.", "3:3", "ties with the one on line 2"},
		{binding("paths: /v2") + "\n- {host: a.test, paths: /V2/}", "3:25", "ties"},
		{binding("paths: /a") + "\n- {host: a.test, inspect: false}", "3:10", "only binding"},
		{binding("paths: /a") + "\n- {host: a.test, mcp: {}}", "3:10", "round its checks"},
		{binding("paths: /a") + "\n- {host: a.test, scheme: http, port: 443}", "3:26", "one scheme"},
		{host("a*.test"), "2:9", "whole first label"},
		{host(".a.test"), "2:9", "whole first label"},
		{host("'*'"), "2:9", "whole first label"},
		{host("https://a.test"), "2:9", "bare host"},
		{host("a.test:443"), "2:9", "port is a key"},
		{host("'*.co.uk'"), "2:9", "public suffix"},
		{host("'*.github.io'"), "2:9", "public suffix"},
		{host("'*.test'"), "2:9", "public suffix"},
		{host("0x7f.1"), "2:9", "four decimal numbers"},
		{host("*.a.test"), "2:9", "needs quotes"},
		{host("*gone"), "2:9", "unknown anchor"},
		{"bindings:\n- port: 1", "2:3", `"host" is missing`},
		{"bindings:\n  host: a.test", "2:3", "expected a list"},
		{"bindings: [a.test]", "1:12", "key: value"},
		{"bindings:\n\t- host: a.test", "2:1", "not tabs"},
		{"bindings:\n  - host: a.test\n   port: 1", "3:4", "not valid YAML"},
		{"bindings:\n  - host: a.test\n    methods: [GET\n  - host: b.test", "4:9", "starts at line 3"},
		{"route: a\n# caf\xe9\n", "2:", "UTF-8"},
		{"route:\u00a0a\nlisten: b", "2:", "line 1 holds a space that is not a plain one (U+00A0)"},
		{"clients: [{principal: ci\u00a0agents}]", "1:23", "U+00A0"},
		{"route: “corp”", "1:8", "typographic quote"},
		{"```yaml\nroute: a\n```", "1:1", "Markdown fence"},
		{"route: a\n---\nroute: b", "2:1", "second YAML document"},
		{"bindings: &a [{<<: *a}]", "1:", "expected keys"},
		{"listen: 8080", "1:9", "address and a port"},
		{"limits: {json_depth: 0}", "1:22", "more than 0"},
		{"limits: {silence_seconds: -1}", "1:27", "seconds"},
		{"dns: {servers: [dns.test]}", "1:16", "dns.test"},
		{"dns: {hosts: {a.test: 192.0.2.1, A.test: 192.0.2.2}}", "1:34", "another spelling"},
		{"trust: [token]", "1:9", "no PEM certificate"},
		{"ca: {certificate: ca.pem}", "1:5", "go together"},
		{"ca: {certificate: ca.pem, key: key.pem}", "1:5", "does not match"},
		{"routes: {a: {parent: 'http://u:hunter2@p.test'}}", "1:22", "credentials_file"},
		{"routes: {a: {parent: 'http://p.test', credentials_file: token}}", "1:57", "user:password"},
		{"routes: {a: {names_only: true}}", "1:13", "has none"},
		{client("from: 0.0.0.0/0, learn_until: 2031-01-01"), "2:48", "open proxy"},
		{client("spiffe_id: spiffe://td/a"), "2:3", "client_cas"},
		{client("runner_credential_file: short"), "2:42", "could be guessed"},
		{client("oidc: {issuer: 'https://i.test', audience: w, claims: {}}"), "2:72", "every job"},
		{client("from: 10.0.0.0/8") + "\n- {principal: q, from: 10.0.0.0/8}", "3:24", "already belongs"},
		{client("roles: a") + "\n- {principal: p, roles: b}", "3:15", "other roles"},
	} {
		_, err := policy.Load(write(t, dir, "p.yaml", c.text))
		if _, typed := errors.AsType[*policy.Error](err); !typed || strings.Contains(err.Error(), "hunter2") ||
			!strings.Contains(err.Error(), "p.yaml:"+c.place) || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s\ngot  %v\nwant %s and %q", c.text, err, c.place, c.cause)
		}
	}
}

func TestMissingFileIsAnError(t *testing.T) {
	if _, err := policy.Load(filepath.Join(t.TempDir(), "gone.yaml")); !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
}

func TestInputPastALimitIsRefused(t *testing.T) {
	bomb := "routes:\n  r0: &r0 {}\n"
	for i := 1; i < 40; i++ {
		bomb += fmt.Sprintf("  r%d: &r%[1]d {<<: [*r%d, *r%[2]d, *r%[2]d]}\n", i, i-1)
	}
	for text, cause := range map[string]string{
		bomb:                         "expand too far",
		"routes: {a: &a {<<: *a}}":   "nest too deeply",
		strings.Repeat("#", 1<<24+1): "larger than the limit",
	} {
		if _, err := policy.Parse([]byte(text), "."); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func TestStarterAndPresets(t *testing.T) {
	for _, names := range [][]string{nil, {"claude-code"}, policy.Presets()} {
		text, err := policy.Starter(names)
		testkit.Check(t, err)
		p := parse(t, string(text))
		if w := p.Warnings(now); len(w) > 0 {
			t.Errorf("%v: %v", names, w)
		}
		want := map[bool]string{true: "allowed", false: "no_binding"}
		if got := verdict(p, "POST https://api.anthropic.com/v1/messages"); got != want[names != nil] {
			t.Errorf("%v: the Claude API is %s", names, got)
		}
		if got := verdict(p, "GET https://github.com/"); got != want[slices.Contains(names, "github")] {
			t.Errorf("%v: GitHub is %s", names, got)
		}
	}
	if _, err := policy.Starter([]string{"../starter"}); err == nil || !strings.Contains(err.Error(), "github") {
		t.Errorf("an unknown preset gave %v", err)
	}
}

func TestWarnings(t *testing.T) {
	p := parse(t, `listen: 127.0.0.1:1
clients: [{principal: all, from: 0.0.0.0/0}]
bindings:
- {host: old.test, expires_at: 2029-01-01}
- {host: soon.test, expires_at: 2030-01-05}
- {host: far.test, proxy_route: elsewhere}
- {host: 127.0.0.1}
- {host: hub.test, redirects: {allow: ["https://cdn.test/"]}}
- {host: quiet.test, expires_at: 2031-01-01, redirects: {allow: [/, "https://hub.test/", "https://*.cdn.test/"]}}
- {host: x.cdn.test}`)
	want := []string{"2:whoever", "4:expired", "5:expires", "6:elsewhere", "7:allowed_ip_ranges", "8:{host: cdn.test}"}
	got := p.Warnings(now)
	if len(got) != len(want) {
		t.Fatal(got)
	}
	for i, w := range got {
		if line, word, _ := strings.Cut(want[i], ":"); fmt.Sprint(w.Line) != line || !strings.Contains(w.Message, word) {
			t.Errorf("got %v, want %s", w, want[i])
		}
	}
}

func FuzzParse(f *testing.F) {
	dir := folder(f)
	starter, _ := policy.Starter(policy.Presets())
	for _, seed := range []string{everyKey, string(starter), "", "bindings: [&a {host: a.test}, {<<: *a, port: 1}]", "a: [", "\xff\xfe\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		p, err := policy.Parse(text, dir)
		if err != nil {
			if e, ok := errors.AsType[*policy.Error](err); !ok || e.Line < 1 || e.Column < 1 {
				t.Fatalf("an error with no place: %v", err)
			}
			return
		}
		p.Warnings(now)
		first := policy.Compare(policy.Summary{}, p)
		if c := policy.Compare(first.Next, parseIn(t, dir, string(text))); len(c.Changed)+len(c.Sections)+len(c.Rollbacks) > 0 {
			t.Fatalf("one text has two meanings: %+v", c)
		}
	})
}
