package policy_test

import (
	"testing"

	"github.com/waybill-proxy/waybill/proxy/policy"
)

func TestRulesDigest(t *testing.T) {
	digest := func(text string) string {
		p, err := policy.Parse([]byte(text), ".")
		if err != nil {
			t.Fatal(err)
		}
		return p.RulesDigest()
	}
	usual := digest("listen: 127.0.0.1:1\nmetrics: {listen: '127.0.0.1:2'}\nbindings: [{host: a.test}]")
	for text, same := range map[string]bool{
		"listen: 127.0.0.1:3\nmetrics: {listen: '127.0.0.1:4'}\nbindings: [{host: a.test}]":     true,
		"# a note\r\nmetrics:\r\n  listen: 127.0.0.1:2\r\nbindings:\r\n  - host: 'a.test'\r\n":  true,
		"listen: 127.0.0.1:1\nmetrics: {listen: '127.0.0.1:2'}\nbindings: [{host: b.test}]":     false,
		"metrics: {listen: '127.0.0.1:2'}\nbindings: [{host: a.test}]\npolicy_version: another": false,
		"": false,
	} {
		if (digest(text) == usual) != same {
			t.Errorf("%q should have the same digest: %v", text, same)
		}
	}
}
