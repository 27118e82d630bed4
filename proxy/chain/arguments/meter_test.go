package arguments

import (
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/waybill-proxy/waybill/proxy/denial"
)

// The outline, the meter and the guards change what a verdict costs, and never the verdict.
func FuzzMeteringChangesNoVerdict(f *testing.F) {
	const choices = `[0,1,2,3,4,5,6,7,8,9,10,11,12,"1",[1],{"a":1},null]`
	for _, schema := range []string{
		`{"items":{"anyOf":[{"$ref":"#"},{"type":"array"}]},"type":"array"}`,
		`{"properties":{"a":{"anyOf":[{"$ref":"#"},{}]}},"additionalProperties":{"type":"string"},"propertyNames":{"maxLength":1}}`,
		`{"contains":{"type":"string"},"maxContains":1,"unevaluatedItems":{"type":"integer"}}`,
		`{"anyOf":[{"additionalProperties":{"type":"null"}},{"patternProperties":{"^a":{}}}],"unevaluatedProperties":{"type":"string"}}`,
		`{"not":{"items":{"enum":` + choices + `}}}`, `{"uniqueItems":true}`, `{"items":false}`, `{"items":{"type":"integer","maximum":1}}`,
		`{"type":["object","array"],"required":["a"],"properties":{"b":{"enum":["","a"]}},"items":{"anyOf":[{"type":"integer"},{"minLength":2}]}}`,
		`{"$schema":"http://json-schema.org/draft-07/schema#","items":[{}],"additionalItems":{"type":"integer"}}`,
	} {
		for _, input := range []string{`[[1],2]`, `[1,1.0]`, `[0.5]`, `[-1e2,10E-1]`, `[null]`, `["a",1,[1.0]]`, `["a","b"]`, `{"a":{"b":1,"cc":2},"b":1}`, `{"a":{"cc":1},"dd":""}`, `{"a":{"b":1},"b":""}`} {
			f.Add(schema, input)
		}
	}
	f.Fuzz(sameVerdict)
}

// sameVerdict sets Waybill's verdict against that of the library alone.
func sameVerdict(t *testing.T, schema, input string) {
	v, err := decode([]byte(input), maxValues)
	c, unusable := (&Schema{source: []byte(schema)}).borrow()
	if err != nil || unusable != nil {
		return
	}
	c.allow(len(input))
	fault := c.validate(v)
	if fault != nil {
		firstFault(fault)
	}
	if c.exhausted() {
		return
	}
	document, _ := decode([]byte(schema), maxSchemaValues)
	plain := jsonschema.NewCompiler()
	plain.UseLoader(noLoader{})
	plain.UseRegexpEngine(c.compilePattern)
	plain.AssertVocabs()
	plain.RegisterVocabulary(&jsonschema.Vocabulary{URL: "urn:test:no-formats", Compile: func(ctx *jsonschema.CompilerContext, _ object) (jsonschema.SchemaExt, error) {
		ctx.Enqueue(nil).Format = nil
		return nil, nil
	}})
	const location = "waybill://tool/inputSchema"
	if err := plain.AddResource(location, document); err != nil {
		t.Fatal(err)
	}
	if want := plain.MustCompile(location).Validate(v); (fault == nil) != (want == nil) && !c.exhausted() {
		t.Errorf("%s under %s: got %v, want %v", input, schema, fault, want)
	}
}

func TestANumberThatIsNotWholeIsRefusedInTheLibrarysWords(t *testing.T) {
	schema, err := Compile([]byte(`{"properties":{"n":{"type":"integer"}}}`))
	if err != nil {
		t.Fatal(err)
	}
	for input, want := range map[string]string{`{"n":1.5}`: "at '/n': got number, want integer", `{"n":"1"}`: "at '/n': got string, want integer"} {
		if _, err := (&Contract{Schema: schema}).Normalize([]byte(input), nil); err == nil || !strings.HasSuffix(denial.From(err).Hint, want) {
			t.Errorf("%s gave %v, want %s", input, err, want)
		}
	}
}
