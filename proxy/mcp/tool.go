package mcp

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/waybill-proxy/waybill/receipts"
)

// These bound a definition, and so the work on it.
const (
	maxToolDepth = 64
	maxToolBytes = 1 << 20
)

// pinned lists the members of a definition that make its contract. The rest
// (icons, _meta, execution) vary with the revision and grant nothing.
var pinned = []string{"name", "title", "description", "inputSchema", "outputSchema", "annotations"}

// A Tool is one definition from a tools/list result. It never changes.
type Tool struct {
	Name string
	// Definition is the whole of it, compacted, in the server's order.
	Definition jsontext.Value
	// InputSchema is {} if the server gave none.
	InputSchema jsontext.Value
	// Contract is the canonical form of the pinned members, with the arrays that
	// are sets in JSON Schema sorted. SchemaDigest is its digest.
	Contract     jsontext.Value
	SchemaDigest string
	// ShapeDigest is the digest of the contract without titles and descriptions.
	ShapeDigest string
	// ReadOnlyHint is a proposal to a reviewer, and grants nothing.
	ReadOnlyHint bool
	// TaskSupport is optional, required or forbidden, if the server says.
	TaskSupport string

	headers []mirror
}

// ParseTool reads one tool's definition.
func ParseTool(definition jsontext.Value) (*Tool, error) {
	if len(definition) > maxToolBytes {
		return nil, fmt.Errorf("a tool's definition is over %d bytes", maxToolBytes)
	}
	members, err := ParseObject(definition)
	if err == nil {
		err = members.Misspelt(pinned...)
	}
	if err != nil {
		return nil, fmt.Errorf("a tool's definition: %w", err)
	}
	t := &Tool{Name: members.Text("name"), Definition: definition.Clone(), InputSchema: jsontext.Value("{}")}
	if t.Name == "" {
		return nil, errors.New("a tool has no name")
	}
	if err := t.digest(members); err != nil {
		return nil, fmt.Errorf("the definition of %.128q: %w", t.Name, err)
	}
	if schema := members.Get("inputSchema"); schema.Kind() == '{' {
		t.InputSchema = schema.Clone()
	}
	t.ReadOnlyHint = members.Object("annotations").Get("readOnlyHint").Kind() == 't'
	if support := members.Object("execution").Text("taskSupport"); slices.Contains([]string{"optional", "required", "forbidden"}, support) {
		t.TaskSupport = support
	}
	t.headers = findMirrors(members.Object("inputSchema"))
	return t, nil
}

func (t *Tool) digest(members Object) error {
	err := scan(t.Definition, strict, func(s *scanner) error { return s.check(maxToolDepth) })
	if err != nil {
		return err
	}
	if err := t.Definition.Compact(); err != nil {
		return err
	}
	contract := slices.DeleteFunc(slices.Clone(members), func(m Member) bool {
		return !slices.Contains(pinned, m.Name) || m.Value.Kind() == 'n'
	})
	canonical, err := Canonical(contract.JSON())
	if err != nil {
		return err
	}
	t.Contract = normalSchema(canonical, true)
	t.SchemaDigest, t.ShapeDigest = receipts.Digest(t.Contract), receipts.Digest(normalSchema(canonical, false))
	return nil
}

// normalSchema sorts the sets in a canonical schema, and drops its wording
// unless asked to keep it. It follows only keywords that hold schemas, so a
// default value or a property that is called "description" is left alone.
func normalSchema(schema jsontext.Value, wording bool) jsontext.Value {
	if schema.Kind() == '[' {
		elements, _ := ParseArray(schema)
		for i := range elements {
			elements[i] = normalSchema(elements[i], wording)
		}
		return Array(elements)
	}
	keywords, err := ParseObject(schema)
	if err != nil {
		return schema
	}
	var normal Object
	for _, k := range keywords {
		switch k.Name {
		case "description", "title":
			if !wording && k.Value.Kind() == '"' {
				continue
			}
		case "required", "enum", "type":
			k.Value = sortedSet(k.Value)
		case "allOf", "anyOf", "oneOf":
			k.Value = sortedSet(normalSchema(k.Value, wording))
		case "inputSchema", "outputSchema", "annotations", "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains",
			"additionalProperties", "unevaluatedProperties", "propertyNames", "not", "if", "then", "else", "contentSchema":
			k.Value = normalSchema(k.Value, wording)
		case "properties", "patternProperties", "dependentSchemas", "$defs", "definitions":
			if named, err := ParseObject(k.Value); err == nil {
				for i := range named {
					named[i].Value = normalSchema(named[i].Value, wording)
				}
				k.Value = named.JSON()
			}
		}
		normal = append(normal, k)
	}
	return normal.JSON()
}

func sortedSet(array jsontext.Value) jsontext.Value {
	elements, err := ParseArray(array)
	if err != nil {
		return array
	}
	slices.SortFunc(elements, func(a, b jsontext.Value) int { return bytes.Compare(a, b) })
	return Array(elements)
}
