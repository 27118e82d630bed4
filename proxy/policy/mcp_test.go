package policy

import (
	"strings"
	"testing"
)

func TestResourcePrefixesCannotBeClimbedOutOf(t *testing.T) {
	rules := &MCP{Resources: []string{"file:///docs", "note:", "https://wiki.test"}}
	for uri, want := range map[string]bool{
		"file:///docs":                  true,
		"file:///docs/a b.md":           true,
		"note:42":                       true,
		"https://wiki.test/page":        true,
		"file:///docs-private/a":        false,
		"file:///docs/../etc/passwd":    false,
		"file:///docs/%2e%2E/x":         false,
		"file:///docs/%252e%252e%255cx": false,
		"file:///docs/.\t./x":           false,
		"https://wiki.test.other.test/": false,
		"https://wiki.test@other.test/": false,
		"":                              false,
	} {
		if rules.AllowsResource(uri) != want {
			t.Errorf("%q: allowed is not %v", uri, want)
		}
	}
}

func TestMistakesInTheMCPSectionAreNamed(t *testing.T) {
	for section, want := range map[string]string{
		`{path: mcp}`:                                          "one whole path",
		`{oauth_paths: [/a/../b]}`:                             "one whole path",
		`{resources: ["file:///*"]}`:                           "matches nothing",
		`{description_changes: allow}`:                         "deny or review",
		`{attestation: {source: a.json, keys: [mcp_test.go]}}`: "one PEM block",
	} {
		_, err := Parse([]byte("bindings:\n  - host: mcp.test\n    mcp: "+section), ".")
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", section, err)
		}
	}
}
