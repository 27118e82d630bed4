package arguments_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/chain/arguments"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/receipts"
)

func contract(t testing.TB, schema, rules string) *arguments.Contract {
	t.Helper()
	p, err := policy.Parse([]byte("bindings: [{host: a.test, server: a, mcp: {path: /mcp, tools: {example: {arguments: {"+rules+"}}}}}]"), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	compiled, err := arguments.Compile([]byte(schema))
	if err != nil {
		t.Fatal(err)
	}
	return &arguments.Contract{
		Tool: "example", Schema: compiled, SchemaDigest: "sha256:00", AdapterVersion: "compat-6",
		Rules: p.Bindings[0].MCP.Rules("example").Arguments,
	}
}

// outcome is the arguments that would be sent, or the reason why none are.
func outcome(c *arguments.Contract, input string, lookup arguments.Lookup) string {
	r, err := c.Normalize(jsontext.Value(input), lookup)
	if err != nil {
		return string(denial.From(err).Reason)
	}
	return string(r.Arguments)
}

func TestPublishedVectors(t *testing.T) {
	raw, err := os.ReadFile("testdata/vectors.json")
	if err != nil {
		t.Fatal(err)
	}
	type vector struct {
		Name            string `json:"name"`
		Input           string `json:"input"`
		Arguments       string `json:"arguments"`
		InputDigest     string `json:"input_digest"`
		Request         string `json:"canonical_request"`
		CanonicalDigest string `json:"canonical_digest"`
		Refused         bool   `json:"refused"`
	}
	var vectors []vector
	if err := json.Unmarshal(raw, &vectors); err != nil || len(vectors) == 0 {
		t.Fatal(len(vectors), err)
	}
	c := contract(t, `{"type":"object"}`, "")
	for _, want := range vectors {
		got := vector{Name: want.Name, Input: want.Input, Refused: true}
		if r, err := c.Normalize(jsontext.Value(want.Input), nil); err == nil {
			got = vector{want.Name, want.Input, string(r.Arguments), r.InputDigest, string(r.Request()), r.Digest, false}
		}
		if got != want {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	}
}

func props(list string) string { return `{"type":"object","properties":{` + list + `}}` }

func TestNormalize(t *testing.T) {
	const (
		env     = `"env":{"enum":["staging","production"]}`
		aliased = `env: {aliases: [target], values: {stage: staging}}`
		item    = `{"type":"object","properties":{"id":{},"all":{"type":"boolean","default":false}}}`
		draft7  = `"$schema":"http://json-schema.org/draft-07/schema#"`
	)
	for _, tc := range []struct{ name, schema, rules, input, want string }{
		{"an alias and a value are mapped", props(env), aliased, `{"target":"stage"}`, `{"env":"staging"}`},
		{"a value outside the map is the schema's to judge", props(env), aliased, `{"env":"stg"}`, "invalid_arguments"},
		{"two spellings that agree are one", props(env), aliased, `{"target":"stage","env":"staging"}`, `{"env":"staging"}`},
		{"two spellings that disagree", props(env), aliased, `{"target":"stage","env":"production"}`, "conflicting_aliases"},
		{"an unknown field is never dropped", props(env), aliased, `{"stage":"x"}`, "unknown_field"},
		{"nor one in a nested object", props(`"o":` + item), "", `{"o":{"al":true}}`, "unknown_field"},
		{"nor one in an array", props(`"a":{"items":` + item + `}`), "", `{"a":[{"id":1},{"al":true}]}`, "unknown_field"},
		{"an empty list of properties takes none", props(""), "", `{"x":1}`, "unknown_field"},
		{"declared free-form fields pass", `{"properties":{},"additionalProperties":true}`, "", `{"x":1}`, `{"x":1}`},
		{"and are validated", `{"properties":{},"additionalProperties":{"type":"string"}}`, "", `{"x":1}`, "invalid_arguments"},
		{"a pattern admits only what it matches", `{"patternProperties":{"^x-":{}}}`, "", `{"x-a":1,"y":1}`, "unknown_field"},
		{"an object with no list of fields takes any", props(`"o":{"type":"object"}`), "", `{"o":{"x":{"y":1}}}`, `{"o":{"x":{"y":1}}}`},
		{"a free-form field cannot pose as a declared one", `{"properties":{` + env + `},"additionalProperties":true}`, "", `{"ENV":"production"}`, "unknown_field"},
		{"nor as a ruled one", `{"type":"object"}`, "env: {boundary: true}", `{"Env":"production"}`, "unknown_field"},
		{"a field of an alternative that does not fit", `{"oneOf":[{"properties":{"k":{"const":1}}},{"properties":{"k":{"const":2},"x":{}}}]}`, "", `{"k":1,"x":0}`, "unknown_field"},

		{"a default is filled in", props(`"a":{"default":false}`), "", `{}`, `{"a":false}`},
		{"false is not missing", props(`"a":{"default":true}`), "", `{"a":false}`, `{"a":false}`},
		{"nor is null", props(`"a":{"default":true}`), "", `{"a":null}`, `{"a":null}`},
		{"a null default is not", props(`"a":{"default":null}`), "", `{}`, `{}`},
		{"an invalid default is not", props(`"a":{"type":"integer","default":""}`), "", `{}`, `{}`},
		{"nor an invalid one of the policy's", props(env), "env: {default: qa}", `{}`, `{}`},
		{"the policy's default wins", props(`"env":{"default":"production"}`), "env: {default: staging}", `{}`, `{"env":"staging"}`},
		{"defaults inside arrays", props(`"a":{"items":` + item + `}`), "", `{"a":[{},{"all":true}]}`, `{"a":[{"all":false},{"all":true}]}`},
		{"defaults inside a default", props(`"o":{"default":{},"properties":{"n":{"default":1.0}}}`), "", `{}`, `{"o":{"n":1}}`},
		{"an absent object is not invented", props(`"o":` + item), "", `{}`, `{}`},
		{"defaults behind a reference and an optional", `{"$defs":{"i":` + item + `},"properties":{"o":{"anyOf":[{"$ref":"#/$defs/i"},{"type":"null"}]}}}`, "", `{"o":{}}`, `{"o":{"all":false}}`},
		{"a default beside a draft-07 reference", `{` + draft7 + `,"definitions":{"e":{"type":"string"}},"properties":{"e":{"$ref":"#/definitions/e","default":"p"}}}`, "", `{}`, `{"e":"p"}`},
		{"a conditional default", `{"properties":{"k":{}},"if":{"required":["k"]},"then":{"properties":{"n":{"default":2}}}}`, "", `{"k":0}`, `{"k":0,"n":2}`},

		{"no coercion unless declared", props(`"b":{"type":"boolean"}`), "", `{"b":"false"}`, "invalid_arguments"},
		{"declared, the text false is false", props(`"b":{"type":"boolean"}`), "b: {coerce: boolean}", `{"b":"false"}`, `{"b":false}`},
		{"and no other text is a boolean", props(`"b":{}`), "b: {coerce: boolean}", `{"b":"no"}`, "invalid_arguments"},
		{"a coerced number is exact", props(`"n":{"type":"integer"}`), "n: {coerce: number}", `{"n":"9007199254740993"}`, `{"n":9007199254740993}`},
		{"a padded number is not one", props(`"n":{}`), "n: {coerce: number}", `{"n":"007"}`, "invalid_arguments"},
		{"a number becomes text", props(`"s":{"type":"string"}`), "s: {coerce: string}", `{"s":42}`, `{"s":"42"}`},

		{"names resolve, and ids stay", props(`"s":{}`), "s: {resolve: {pay: svc-1, web: svc-2}}", `{"s":["pay","svc-2"]}`, `{"s":["svc-1","svc-2"]}`},
		{"a name outside the table", props(`"s":{}`), "s: {resolve: {pay: svc-1}}", `{"s":"svc-9"}`, "unknown_value"},
		{"a default resolves too", props(`"s":{"default":"pay"}`), "s: {resolve: {pay: 7}}", `{}`, `{"s":7}`},
		{"a rule reaches into an object", props(`"o":` + props(env)), `o.env: {aliases: [target]}`, `{"o":{"target":"staging"}}`, `{"o":{"env":"staging"}}`},
		{"a rule for a field that is not there is never ignored", props(env), "evn: {boundary: true}", `{}`, "unusable_schema"},

		{"a pattern may look ahead", props(`"s":{"pattern":"^(?!\\.)\\p{L}+$"}`), "", `{"s":"été"}`, `{"s":"été"}`},
		{"and its end is the end", props(`"s":{"pattern":"^a$"}`), "", `{"s":"a\n"}`, "invalid_arguments"},
		{"escapes and ranges that browsers forgive", props(`"s":{"pattern":"^[\\w-.]+\\-\\_{a}$"}`), "", `{"s":"a.b-_{a}"}`, `{"s":"a.b-_{a}"}`},
		{"a repeated group is not a repeated prefix", props(`"s":{"pattern":"(ab[cd]){2}"}`), "", `{"s":"abcabd"}`, `{"s":"abcabd"}`},
		{"draft-07 tuples", `{` + draft7 + `,"properties":{"t":{"items":[` + item + `]}}}`, "", `{"t":[{},{}]}`, `{"t":[{"all":false},{}]}`},
		{"a bound beyond a double is exact", props(`"n":{"maximum":9007199254740992}`), "", `{"n":9007199254740993}`, "invalid_arguments"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if got := outcome(contract(t, tc.schema, tc.rules), tc.input, nil); got != tc.want {
				t.Errorf("%s gave %s, want %s", tc.input, got, tc.want)
			}
		})
	}
}

func TestABoundaryThatTheCallerDidNotChooseIsMarked(t *testing.T) {
	c := contract(t, props(`"a":{"default":"p"},"b":{},"o":{"default":{"c":1},"properties":{"c":{"default":2}}}`),
		"a: {boundary: true}, b: {boundary: true}, o.c: {boundary: true}")
	digests := map[string]bool{}
	for input, want := range map[string][]string{
		`{"a":"p","b":1,"o":{"c":1}}`:    nil,
		`{"b":1,"o":{"c":1}}`:            {"a"},
		`{"a":"p","o":{"c":1}}`:          {"b"},
		`{"a":"p","b":null,"o":{"c":1}}`: {"b"},
		`{"a":"","b":1,"o":{"c":1}}`:     {"a"},
		`{"a":"p","b":1}`:                {"o.c"},
		`{"a":"p","b":1,"o":{}}`:         {"o.c"},
	} {
		r, err := c.Normalize(jsontext.Value(input), nil)
		if err != nil || !slices.Equal(r.Defaulted, want) || digests[r.Digest] {
			t.Errorf("%s: defaulted %v, want %v and a digest of its own; %v", input, r.Defaulted, want, err)
		}
		digests[r.Digest] = true
	}
}

func TestANameWithADotCannotStandInForANestedField(t *testing.T) {
	r, err := contract(t, `{"type":"object"}`, "o.env: {boundary: true}").Normalize(jsontext.Value(`{"o.env":"staging","o":{"env":"production"}}`), nil)
	if got := string(r.Boundary["o.env"]); err != nil || got != `"production"` {
		t.Errorf("the boundary is %s; %v", got, err)
	}
}

func TestAManifestFixesAndForbidsArguments(t *testing.T) {
	c := contract(t, props(`"service":{},"notes":{},"region":{"default":"eu"},"publish":{"default":false}`), "publish: {aliases: [live]}")
	c.Allowed = map[string]jsontext.Value{"service": jsontext.Value(`"pay"`), "region": jsontext.Value(`["eu","us"]`)}
	c.Forbidden = []string{"publish"}
	for input, want := range map[string]string{
		`{"service":"pay","notes":"x"}`:     `{"notes":"x","region":"eu","service":"pay"}`,
		`{"service":"pay","region":"ap"}`:   "argument_not_allowed",
		`{"service":"web"}`:                 "argument_not_allowed",
		`{}`:                                "argument_not_allowed",
		`{"service":"pay","publish":false}`: "argument_not_allowed",
		`{"service":"pay","live":true}`:     "argument_not_allowed",
	} {
		if got := outcome(c, input, nil); got != want {
			t.Errorf("%s gave %s, want %s", input, got, want)
		}
	}
}

func TestAnAllowedValueHoldsForEachElementOnItsPath(t *testing.T) {
	c := contract(t, props(`"items":{}`), "")
	for _, path := range []string{"items.sku", "items[].sku"} {
		c.Allowed = map[string]jsontext.Value{path: jsontext.Value(`["a", 1.0]`)}
		for input, want := range map[string]string{
			`{"items":[{"sku":"a"},[{"sku":1}]]}`: `{"items":[{"sku":"a"},[{"sku":1}]]}`,
			`{"items":[{"sku":"a"},{"sku":"b"}]}`: "argument_not_allowed",
			`{"items":[{"sku":"a"},{}]}`:          "argument_not_allowed",
			`{"items":[]}`:                        "argument_not_allowed",
			`{"items":[{"sku":"a","SKU":"b"}]}`:   "unknown_field",
		} {
			if got := outcome(c, input, nil); got != want {
				t.Errorf("%s gave %s under %s, want %s", input, got, path, want)
			}
		}
	}
}

func TestAForbiddenNameMayHoldADot(t *testing.T) {
	c := contract(t, props(`"a.b":{},"c":{}`), "")
	c.Forbidden = []string{"a.b"}
	for input, want := range map[string]string{`{"a.b":1}`: "argument_not_allowed", `{"c":1}`: `{"c":1}`} {
		if got := outcome(c, input, nil); got != want {
			t.Errorf("%s gave %s, want %s", input, got, want)
		}
	}
}

func TestAForbiddenPathLeadsThroughArrays(t *testing.T) {
	c := contract(t, props(`"items":{"items":{"properties":{"id":{},"force":{"default":true}},"additionalProperties":true}}`), "")
	for _, forbidden := range []string{"items.force", "items[].force"} {
		c.Forbidden = []string{forbidden}
		for input, want := range map[string]string{`{"items":[{},{"force":true}]}`: "argument_not_allowed", `{"items":[{"Force":true}]}`: "unknown_field", `{"items":[{"id":1}]}`: `{"items":[{"id":1}]}`} {
			if got := outcome(c, input, nil); got != want {
				t.Errorf("%s gave %s under %s, want %s", input, got, forbidden, want)
			}
		}
	}
}

func TestWhichPathsASchemaHasRoomFor(t *testing.T) {
	const definition = `{"inputSchema":{"properties":{"publish":{},"a.b":{},"free":{"type":"object"},"tree":{"$ref":"#"},
		"rows":{"items":{"items":{"properties":{"force":{}}}}},"either":{"anyOf":[{"type":"null"},{"properties":{"x":{}}},{"properties":{"y":{}}}]}},
		"if":{"required":["publish"]},"then":{"properties":{"channel":{}}}}}`
	for path, want := range map[string]bool{
		"publish": true, "a.b": true, "free.any.thing": true, "tree.tree.publish": true, "rows.force": true, "rows[][].force": true, "either.y": true, "channel": true,
		"pubish": false, "Publish": false, "tree.pubish": false, "rows.forse": false, "either.z": false, "": false,
	} {
		if absent := arguments.Absent([]byte(definition), []string{path}); (len(absent) == 0) != want {
			t.Errorf("%q: %q are absent", path, absent)
		}
	}
}

func TestADefaultIsJudgedForEachFieldThatSharesIt(t *testing.T) {
	const schema = `{"$defs":{"n":{"default":5},"o":{"default":{},"properties":{"n":{"$ref":"#/$defs/n"}}}},"properties":{
		"a":{"$ref":"#/$defs/n"},"b":{"$ref":"#/$defs/n","maximum":1},"c":{"$ref":"#/$defs/o"},"d":{"$ref":"#/$defs/o"}}}`
	c := contract(t, schema, "d.n: {coerce: string}")
	for range 3 {
		r, err := c.Normalize(jsontext.Value(`{}`), nil)
		if want := `{"a":5,"c":{"n":5},"d":{"n":"5"}}`; err != nil || string(r.Arguments) != want {
			t.Errorf("got %s, want %s: %v", r.Arguments, want, err)
		}
	}
}

func TestEveryCallIsToldOfTheDefaultsInsideADefault(t *testing.T) {
	c := contract(t, props(`"o":{"default":{},"properties":{"n":{"default":1}}}`), "")
	for range 3 {
		if r, err := c.Normalize(jsontext.Value(`{}`), nil); err != nil || len(r.Steps) != 2 || r.Steps[1].Field != "o.n" {
			t.Errorf("the steps are %+v: %v", r.Steps, err)
		}
	}
}

func TestLookup(t *testing.T) {
	c := contract(t, props(`"s":{}`), `s: {lookup: {url: "https://c.test/s/{value}", field: data.id}}`)
	lookup := func(url string) ([]byte, error) {
		switch strings.TrimPrefix(url, "https://c.test/s/") {
		case "pay%20api%3Fx%3D%23":
			return []byte("\ufeff" + `{"data":{"id":9007199254740993}}` + "\r\n"), nil
		case "blank":
			return []byte(`{"data":{"id":""}}`), nil
		case "twice":
			return []byte(`{"data":{"id":"a"}} {"data":{"id":"b"}}`), nil
		case "gone":
			return nil, arguments.ErrNotFound
		}
		return nil, errors.New("down")
	}
	for name, want := range map[string]string{
		"pay api?x=#": `{"s":9007199254740993}`, "blank": "lookup_failed", "twice": "lookup_failed", "down": "lookup_failed",
		"gone": "unknown_value", "..": "unknown_value", "a/b": "unknown_value", "": "unknown_value",
	} {
		if got := outcome(c, fmt.Sprintf(`{"s":%q}`, name), lookup); got != want {
			t.Errorf("%q gave %s, want %s", name, got, want)
		}
	}
}

func TestASchemaFetchesNothing(t *testing.T) {
	var hits atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		hits.Add(1)
		fmt.Fprint(w, "{}")
	}))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "schema.json")
	if err := os.WriteFile(file, []byte("{}"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, schema := range []string{
		`{"$ref":"` + server.URL + `"}`, `{"$ref":"file://` + file + `"}`, `{"$schema":"` + server.URL + `"}`, `{"$ref":"other.json"}`,
		`{"enum":[` + strings.Repeat("0,", 20_000) + `0]}`,
	} {
		if _, err := arguments.Compile([]byte(schema)); err == nil || hits.Load() > 0 {
			t.Errorf("%.80s: error %v, %d requests", schema, err, hits.Load())
		}
	}
}

func TestHostileSchemasAreBounded(t *testing.T) {
	var doubling strings.Builder
	for i := range 60 {
		fmt.Fprintf(&doubling, `"%d":{"allOf":[{"$ref":"#/$defs/%d"},{"$ref":"#/$defs/%[2]d"}]},`, i, i+1)
	}
	defs := `"$defs":{` + doubling.String() + `"60":{"type":"object"}}`
	nested := strings.Repeat(`{"a":`, 60) + "{}" + strings.Repeat("}", 60)
	for name, tc := range map[string]struct{ schema, input string }{
		"references that double":         {`{` + defs + `,"$ref":"#/$defs/0"}`, `{}`},
		"the same under not":             {`{` + defs + `,"not":{"$ref":"#/$defs/0"}}`, `{}`},
		"recursion that doubles":         {`{"patternProperties":{"a":{"$ref":"#"},"^a":{"$ref":"#"}}}`, nested},
		"a default that contains itself": {`{"properties":{"a":{"$ref":"#","default":{}},"b":{"$ref":"#","default":{}}}}`, `{}`},
		"a long default in a long array": {props(`"a":{"items":` + props(`"s":{"default":"`+strings.Repeat("s", 100_000)+`"}`) + `}`), `{"a":[` + strings.Repeat("{},", 9999) + `{}]}`},
		"a pattern that backtracks":      {props(`"s":{"not":{"pattern":"^(a+)+$"}}`), `{"s":"` + strings.Repeat("a", 80) + `!"}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if got := outcome(contract(t, tc.schema, ""), tc.input, nil); got != "unusable_schema" {
				t.Errorf("got %.80s", got)
			}
		})
	}
}

func TestALongCollectionIsRefusedAtItsFirstFault(t *testing.T) {
	const members = 2000
	choice := `{"anyOf":[` + strings.Repeat(`{"type":"string"},`, 49) + `{"type":"null"}]}`
	var fields []string
	for i := range members {
		fields = append(fields, fmt.Sprintf(`"k%d":0`, i))
	}
	for _, tc := range []struct{ schema, input, where string }{
		{`{"items":{"items":` + choice + `}}`, `[` + strings.Repeat("[],", 40) + `["a",` + strings.Repeat("0,", members) + `0]]`, "/a/40/1'"},
		{`{"additionalProperties":` + choice + `}`, `{` + strings.Join(fields, ",") + `}`, "/a/k"},
	} {
		c := contract(t, props(`"a":`+tc.schema), "")
		var err error
		allocations := testing.AllocsPerRun(1, func() { _, err = c.Normalize(jsontext.Value(`{"a":`+tc.input+`}`), nil) })
		if !denial.InvalidArguments.In(err) || !strings.Contains(denial.From(err).Hint, tc.where) || allocations > 50*members {
			t.Errorf("after %.0f allocations: %v", allocations, err)
		}
	}
}

func TestLargeArgumentsPassUpToTheLimit(t *testing.T) {
	c := contract(t, props(`"ids":{"items":{"anyOf":[{"type":"string"},{"type":"integer"}]}}`), "")
	list := func(n int) string { return `{"ids":[` + strings.Repeat("1,", n-1) + `1]}` }
	if got := outcome(c, list(50_000), nil); got != list(50_000) {
		t.Errorf("got %.80s", got)
	}
	if got := outcome(c, list(1_000_000), nil); got != "invalid_arguments" {
		t.Errorf("got %.80s", got)
	}
}

// FuzzNormalize checks that what is sent is canonical, and has nothing left to normalise.
func FuzzNormalize(f *testing.F) {
	c := contract(f, `{"properties":{"env":{"default":"p"},"n":{},"o":{"properties":{"x":{"default":[1.50]}}}},"additionalProperties":{}}`,
		"env: {aliases: [target], values: {stage: staging}, boundary: true}, n: {coerce: number}")
	for _, seed := range []string{`{}`, `{"target":"stage","n":"1e3"}`, `{"o":{},"k":[{"\u00e9":-0.0}]}`, `{"n":[1,"2"]}`, `{"a":`, "0\v",
		`{"\ufb33":10,"\ud83d\ude00":1e2,"\u20ac":"\u007f\u2028\t<","\ue000":100000000000000000000000000000000000000000,"1":-0,"":null}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		r, err := c.Normalize(jsontext.Value(input), nil)
		if err != nil {
			return
		}
		if canonical, err := mcp.Canonical(r.Request()); err != nil || string(canonical) != string(r.Request()) {
			t.Fatalf("%s is not canonical: %v", r.Request(), err)
		}
		if given, err := mcp.Canonical(jsontext.Value(input)); err != nil || receipts.Digest(given) != r.InputDigest {
			t.Fatalf("the input's digest is not that of %s: %v", given, err)
		}
		if again := outcome(c, string(r.Arguments), nil); again != string(r.Arguments) && again != "invalid_arguments" {
			t.Fatalf("%s became %s, and then %s", input, r.Arguments, again)
		}
	})
}

func BenchmarkNormalize(b *testing.B) {
	c := contract(b, props(`"service":{"type":"string"},"env":{"enum":["staging"]},"logs":{"type":"boolean","default":false}`),
		"env: {aliases: [target], values: {stage: staging}, boundary: true}")
	b.ReportAllocs()
	for b.Loop() {
		if _, err := c.Normalize(jsontext.Value(`{"service":"payments-api","target":"stage"}`), nil); err != nil {
			b.Fatal(err)
		}
	}
}
