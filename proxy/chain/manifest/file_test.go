package manifest

import (
	"reflect"
	"strings"
	"testing"

	"github.com/waybill-proxy/waybill/proxy/policy"
)

const file = `capability_manifest:
  issued_for: {principal: ci}
  server: {identity: one.test}
  method: {name: a, definition: '{"name":"a","description":"x\u202e y\n","inputSchema":{"default":null}}'}
  arguments: {allowed: {id: 9007199254740993, text: "1", word: "no", nested: {a: [true, 1.5]}}, forbidden: []}
  effects: {class: write, may_trigger: [x]}
  expires_at: 2100-01-01T00:00:00Z
`

func twoServers(t testing.TB) *policy.Policy {
	p, err := policy.Parse([]byte(`policy_version: v1
clients: [{principal: ci, tenant: blue, from: [192.0.2.0/24]}]
bindings: [{server: one, host: one.test, mcp: {}}, {server: two, host: two.test, mcp: {}}]`), ".")
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestAFileIsCompletedFromThePolicy(t *testing.T) {
	parsed, err := ParseFile([]byte(file), twoServers(t), "")
	if err != nil {
		t.Fatal(err)
	}
	m := parsed[0]
	if m.Server.Name != "one" || m.Server.Origin != "https://one.test:443" || m.Server.Route != "direct" || m.IssuedFor.Tenant != "blue" ||
		m.Policy.Version != "v1" || m.Method.ImplementationDigest != Unattested || string(m.Arguments.Allowed["id"]) != "9007199254740993" {
		t.Errorf("%+v", m)
	}
}

func TestMistakesInAFileAreNamed(t *testing.T) {
	for _, c := range [][3]string{
		{"issued_for: {principal: ci}", "", "a principal or a run_id"},
		{"identity: one.test", "identity: spiffe://a/b", "2 bindings"},
		{"name: a,", "name: b,", "not what method says"},
		{"name: a,", "name: a, schema_digest: sha256:00,", "not what method says"},
		{"class: write", "class: harmless", "not an effect class"},
		{"may_trigger: [x]", "may_trigger: [x], must_not_trigger: [x]", "in both"},
		{"forbidden: []", "forbidden: [id]", "forbidden too"},
		{file, "", "no capability_manifest"},
	} {
		if _, err := ParseFile([]byte(strings.Replace(file, c[0], c[1], 1)), twoServers(t), ""); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("with %q: %v", c[1], err)
		}
	}
}

func FuzzWhatIsShownImportsAsItself(f *testing.F) {
	f.Add(file)
	f.Add("capability_manifest: {server: {identity: one.test}, method: {name: a, schema_digest: b}}")
	p := twoServers(f)
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := ParseFile([]byte(text), p, "")
		if err != nil {
			return
		}
		shown, err := Format(parsed[0])
		if err != nil {
			t.Fatal(err)
		}
		again, err := ParseFile(shown, p, "")
		if err != nil {
			t.Fatalf("%s: %v", shown, err)
		}
		if first, second := parsed[0], again[0]; first.Capability() != second.Capability() || first.IssuedFor != second.IssuedFor ||
			!reflect.DeepEqual(first.Arguments.Allowed, second.Arguments.Allowed) {
			t.Fatalf("%+v became %+v", first, second)
		}
	})
}
