package arguments

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/waybill-proxy/waybill/fixtures/testkit"
)

// A maker writes small schemas and values from so few parts that they often fit.
type maker struct{ *rand.Rand }

func (m maker) pick(choices ...string) string { return choices[m.IntN(len(choices))] }

func (m maker) value(depth int) string {
	if depth == 0 || m.IntN(3) == 0 {
		return m.pick(`null`, `true`, `1`, `-0`, `1.0`, `1.5`, `1e1`, `"a"`, `"bb"`, `[]`, `{}`)
	}
	return fmt.Sprintf(m.pick(`[%s,%s]`, `{"a":%s,"b":%s}`, `{"b":%s,"c":%s}`), m.value(depth-1), m.value(depth-1))
}

func (m maker) schema(depth int) string {
	if depth == 0 {
		return m.pick(`{}`, `{}`, `true`, `false`, `{"type":"integer"}`, `{"type":"string"}`)
	}
	const name = `"null" "boolean" "integer" "number" "string" "array" "object" ["array","object"] ["integer","null"]`
	inner := func() string { return m.schema(depth - 1) }
	var keywords []string
	for _, keyword := range []string{
		`"type":` + m.pick(strings.Fields(name)...),
		`"enum":` + m.pick(`["a"]`, `["a","bb"]`, `["a",1]`, `[]`),
		`"required":` + m.pick(`["a"]`, `["b"]`),
		`"properties":{"a":` + inner() + `,"b":` + inner() + `}`,
		`"additionalProperties":` + inner(),
		`"items":` + m.pick(inner(), inner(), `[`+inner()+`]`),
		`"anyOf":[` + inner() + `,` + inner() + `]`,
		m.pick(`"format":"date"`, `"maxLength":1`, `"minimum":2`, `"const":1`, `"uniqueItems":true`, `"not":`+inner(),
			`"prefixItems":[`+inner()+`]`, `"patternProperties":{"c":`+inner()+`}`, `"$ref":"#/properties/a"`),
	} {
		if m.IntN(5) == 0 {
			keywords = append(keywords, keyword)
		}
	}
	return "{" + strings.Join(keywords, ",") + "}"
}

func TestAnOutlinePassesOnlyWhatTheLibraryWould(t *testing.T) {
	m, passed, left := maker{rand.New(rand.NewPCG(1, 2))}, 0, 0
	for range 1500 {
		dialect := m.pick("https://json-schema.org/draft/2020-12/schema", "http://json-schema.org/draft-07/schema#", "http://json-schema.org/draft-04/schema#")
		schema := fmt.Sprintf(`{"$schema":%q,"properties":{"a":%s}}`, dialect, m.schema(2))
		c, err := (&Schema{source: []byte(schema)}).borrow()
		if err != nil {
			continue
		}
		for range 30 {
			input := `{"a":` + m.value(2) + `}`
			v := testkit.Must(decode([]byte(input), maxValues))(t)
			if c.allow(len(input)); !c.passes(c.outline, v) {
				left++
			} else if passed++; c.root.Validate(v) != nil {
				t.Fatalf("the outline of %s passes %s", schema, input)
			}
		}
	}
	if passed < 5000 || left < 5000 {
		t.Errorf("%d values passed and %d did not, which is too one-sided to show much", passed, left)
	}
}

func TestASubschemaIsNotJudgedAloneWhereItsScopeCounts(t *testing.T) {
	// Alone, each field would take an object as its "not". The outer anchor wants a boolean there.
	for _, field := range []string{
		`{"$id":"urn:a","$dynamicAnchor":"meta","properties":{"not":{"$dynamicRef":"#meta"}}}`,
		`{"$ref":"https://json-schema.org/draft/2020-12/schema"}`,
	} {
		schema := `{"$defs":{"m":{"$dynamicAnchor":"meta","type":"boolean"}},"properties":{"a":` + field + `}}`
		c := testkit.Must((&Schema{source: []byte(schema)}).borrow())(t)
		c.allow(0)
		if c.validate(object{"a": object{"not": object{}}}) == nil || c.validate(object{"a": true}) != nil {
			t.Errorf("%s was judged without the schema around it", field)
		}
	}
}
