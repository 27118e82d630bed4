package mcp

import (
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

const definition = `{"name":"t","description":"Does it.","annotations":{"title":"T"},"outputSchema":{"type":"object"},
	"inputSchema":{"type":"object","required":["a","description"],"properties":{
	"a":{"title":"A","enum":["x","y"],"anyOf":[{"minLength":1},{"maxLength":2}]},
	"description":{"type":["array","null"],"default":[{"description":"one","required":[1,2]}],"maxItems":10}}}}`

func TestWhatChangesADigest(t *testing.T) {
	base, err := ParseTool(jsontext.Value(definition))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name, old, new string
		schema, shape  bool
	}{
		{"order of keys", `"name":"t","description":"Does it."`, `"description" : "Does it.", "name":"t"`, false, false},
		{"order of required", `["a","description"]`, `["description","a"]`, false, false},
		{"order of enum", `["x","y"]`, `["y","x"]`, false, false},
		{"order of anyOf", `{"minLength":1},{"maxLength":2}`, `{"maxLength":2},{"minLength":1}`, false, false},
		{"spelling of a number", `10`, `1.0e1`, false, false},
		{"icons and _meta", `"name":"t"`, `"name":"t","icons":[],"_meta":{"a":1},"title":null`, false, false},
		{"a letter of the description", `Does it.`, `Does it!`, true, false},
		{"a property's title", `"title":"A"`, `"title":"B"`, true, false},
		{"the title among the annotations", `"title":"T"`, `"title":"U"`, true, false},
		{"a property called description", `"maxItems":10`, `"maxItems":11`, true, true},
		{"a description inside a default", `"one"`, `"two"`, true, true},
		{"order inside a default", `[1,2]`, `[2,1]`, true, true},
		{"the response's shape", `"outputSchema":{"type":"object"}`, `"outputSchema":{}`, true, true},
		{"a hint", `"title":"T"`, `"title":"T","readOnlyHint":true`, true, true},
	} {
		changed, err := ParseTool(jsontext.Value(strings.Replace(definition, c.old, c.new, 1)))
		if err != nil {
			t.Fatalf("%s: %v", c.name, err)
		}
		if schema, shape := changed.SchemaDigest != base.SchemaDigest, changed.ShapeDigest != base.ShapeDigest; schema != c.schema || shape != c.shape {
			t.Errorf("%s: changes the schema digest: %v, the shape digest: %v", c.name, schema, shape)
		}
	}
}

func FuzzParseTool(f *testing.F) {
	for _, seed := range []string{definition, `{"name":"a","Description":"b"}`, `{"name":"a","inputSchema":{"properties":{"a":true}}}`, `[]`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		tool, err := ParseTool(jsontext.Value(raw))
		if err != nil {
			return
		}
		for _, form := range []jsontext.Value{tool.Definition, tool.Contract} {
			if again, err := ParseTool(form); err != nil || again.SchemaDigest != tool.SchemaDigest {
				t.Fatalf("%s has another digest as %s: %v", raw, form, err)
			}
		}
	})
}
