package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/waybill-proxy/waybill/proxy/policy"
)

const versioned = `routes: {corp: {parent: "http://p.test:1", credentials_file: parent}}
body_classes: {meta: {fields: [a]}, unused: {fields: [z]}}
bindings:
- {server: s, binding_version: 7, host: a.test, proxy_route: corp, request_body_classes: meta, credential: {header: K, from_file: token}, mcp: {tools: {t: {approval: each_call}}}}
- {host: b.test}`

// after returns the summary that is kept once each policy has been in force in turn.
func after(t *testing.T, dir string, texts ...string) (kept policy.Summary) {
	for _, text := range texts {
		stored, err := json.Marshal(policy.Compare(kept, parseIn(t, dir, text)).Next)
		if kept = (policy.Summary{}); err != nil || json.Unmarshal(stored, &kept) != nil {
			t.Fatal("the summary does not survive as JSON: ", err)
		}
	}
	return kept
}

func edited(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(versioned) }

func TestAChangeMustRaiseTheVersion(t *testing.T) {
	dir := folder(t)
	for name, c := range map[string]struct {
		text    string
		refused bool
	}{
		"nothing":              {versioned, false},
		"another binding":      {edited("b.test", "c.test"), false},
		"an unused class":      {edited("[z]", "[y]"), false},
		"raised":               {edited("7", "8", "a.test", "c.test"), false},
		"its host":             {edited("a.test", "c.test"), true},
		"its name":             {edited("server: s", "server: t"), true},
		"its class":            {edited("[a]", "[a, b]"), true},
		"its route's parent":   {edited("p.test", "q.test"), true},
		"a tool's rules":       {edited("approval: each_call", ""), true},
		"its secret's file":    {edited("from_file: token", "from_file: short"), true},
		"lowered":              {edited("7", "6"), true},
		"the version left out": {edited("binding_version: 7,", ""), true},
	} {
		for _, history := range [][]string{{versioned}, {versioned, "bindings: []"}} {
			if got := policy.Compare(after(t, dir, history...), parseIn(t, dir, c.text)).Rollbacks; (len(got) > 0) != c.refused {
				t.Errorf("%s, after %d policies: %v", name, len(history), got)
			} else if c.refused && (got[0].Err.Line != 4 || !strings.Contains(got[0].Err.Message, "raise binding_version to 8")) {
				t.Errorf("%s: %v", name, got[0].Err)
			}
		}
	}
	rolledBack := edited("7", "6")
	if got := policy.Compare(after(t, dir, versioned, rolledBack), parseIn(t, dir, rolledBack)).Rollbacks; len(got) > 0 {
		t.Errorf("a rollback that came into force is refused at the next start: %v", got[0].Err)
	}
}

func TestARotatedSecretRetiresConnectionsAndKeepsTheVersion(t *testing.T) {
	dir := folder(t)
	kept, before := after(t, dir, versioned), parseIn(t, dir, versioned)
	for _, file := range []string{"token", "parent"} {
		write(t, dir, file, "new:secret")
		p := parseIn(t, dir, versioned)
		if p.Bindings[0].Fingerprint == before.Bindings[0].Fingerprint || p.Bindings[1].Fingerprint != before.Bindings[1].Fingerprint {
			t.Errorf("%s: the fingerprint of the binding that uses it, and no other, must change", file)
		}
		if c := policy.Compare(kept, p); len(c.Rollbacks) > 0 {
			t.Error(c.Rollbacks[0].Err)
		}
		before = p
	}
	if parseIn(t, dir, versioned+"\ntrust: ca.pem").Bindings[1].Fingerprint == before.Bindings[1].Fingerprint {
		t.Error("a change of trust leaves connections in the pool")
	}
}

func TestCompareNamesWhatChanged(t *testing.T) {
	dir := folder(t)
	c := policy.Compare(after(t, dir, versioned), parseIn(t, dir, edited("b.test", "c.test", "7", "8", "[z]", "[y]")+"\npolicy_version: p2"))
	const want = "[https://c.test:443] [https://b.test:443] [s] [policy_version body_classes]"
	if got := fmt.Sprint(c.Added, c.Removed, c.Changed, c.Sections); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
