package policy_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waybill-proxy/waybill/proxy/policy"
)

func withToolRules(rules string) []byte {
	return []byte("bindings: [{host: a.test, server: a, mcp: {path: /mcp, tools: {t: {" + rules + "}}}}]")
}

func TestToolRulesThatCouldNotBeEnforcedFailToLoad(t *testing.T) {
	for rules, want := range map[string]string{
		"approval: always": "each_call",
		"arguments: {a: {aliases: [b]}, b: {boundary: true}}":               "already the name",
		"arguments: {a: {aliases: [x]}, b: {aliases: [x]}}":                 "already the name",
		`arguments: {"a[].b": {boundary: true}}`:                            "joined by dots",
		"arguments: {a: {coerce: date}}":                                    "coerce must be",
		"arguments: {a: {resolve: {pay: 0042}}}":                            "put it in quotes",
		`arguments: {a: {lookup: {url: "https://{value}.test/"}}}`:          "path or query",
		`arguments: {a: {lookup: {url: "https://c.test/"}}}`:                "path or query",
		"batch: {argument: ids, chunk_size: 0}":                             "1 or more",
		"batch: {argument: b, chunk_size: 1}, arguments: {a: {aliases: b}}": "is an alias",
	} {
		if _, err := policy.Parse(withToolRules(rules), t.TempDir()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", rules, err, want)
		}
	}
}

func TestAnArgumentsDefaultKeepsItsValue(t *testing.T) {
	for written, want := range map[string]policy.JSON{
		"no": `"no"`, "False": "false", `"0042"`: `"0042"`, "9007199254740993": "9007199254740993",
		"2027-01-31": `"2027-01-31"`, "{b: [1.50], a: x}": `{"a":"x","b":[1.5]}`,
	} {
		p, err := policy.Parse(withToolRules("arguments: {a: {default: "+written+"}}"), t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		if got := p.Bindings[0].MCP.Rules("t").Arguments["a"].Default; got != want {
			t.Errorf("%s became %s, want %s", written, got, want)
		}
	}
}

func TestUnsafeLeaseSettingsFailToLoad(t *testing.T) {
	dir := t.TempDir()
	for name, token := range map[string]string{"long": strings.Repeat("t", 16), "short": "t"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(token), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	const worker = "{name: w, token_file: long, servers: [a]}"
	for settings, want := range map[string]string{
		`listen: "0.0.0.0:1", workers: [` + worker + "]":                               "needs tls",
		`listen: "127.0.0.1:1", lease_seconds: 600, workers: [` + worker + "]":         "1 to 60",
		`listen: "127.0.0.1:1", workers: [` + worker + ", " + worker + "]":             "of its own",
		`listen: "127.0.0.1:1", workers: [{name: w, token_file: short, servers: [a]}]`: "at least 16",
	} {
		if _, err := policy.Parse([]byte("leases: {"+settings+"}"), dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}
