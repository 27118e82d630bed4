package arguments

import (
	"reflect"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// An outline is a subschema that only names types, fields and choices, as most
// do. It passes a value in a fifth of the library's time. It never refuses one:
// what it does not pass is the library's to judge, and to explain.
type outline struct {
	// other is set, alone, for a subschema that says more.
	other *jsonschema.Schema

	types    types
	choices  map[string]bool
	anyOf    []*outline
	required []string
	fields   map[string]*outline
	// rest and items are nil where anything goes.
	rest, items *outline
}

// types is a set of JSON types.
type types uint8

const (
	typeNull types = 1 << iota
	typeBoolean
	typeInteger
	typeFraction
	typeString
	typeArray
	typeObject
)

var typesByName = map[string]types{
	"null": typeNull, "boolean": typeBoolean, "integer": typeInteger, "number": typeInteger | typeFraction,
	"string": typeString, "array": typeArray, "object": typeObject,
}

// outlined are the keywords that an outline holds, and those that decide nothing.
var outlined = []string{
	"Types", "Enum", "AnyOf", "Required", "Properties", "AdditionalProperties", "Items", "Items2020",
	"DraftVersion", "Location", "Format", "Title", "Description", "Default", "Comment", "ReadOnly", "WriteOnly", "Examples", "Deprecated",
}

// outlineOf reads s before the meter has changed it.
func outlineOf(s *jsonschema.Schema) *outline {
	if s == nil {
		return nil
	}
	other, o := &outline{other: s}, &outline{types: ^types(0), required: s.Required, fields: map[string]*outline{}}
	for keyword, v := range reflect.ValueOf(s).Elem().Fields() {
		if keyword.IsExported() && !v.IsZero() && !slices.Contains(outlined, keyword.Name) {
			return other
		}
	}
	if s.Items != nil && asSchema(s.Items) == nil {
		return other
	}
	if s.Types != nil {
		o.types = 0
		for _, name := range s.Types.ToStrings() {
			o.types |= typesByName[name]
		}
	}
	if s.Enum != nil {
		o.types, o.choices = o.types&typeString, map[string]bool{}
		for _, choice := range s.Enum.Values {
			text, ok := choice.(string)
			if !ok {
				return other
			}
			o.choices[text] = true
		}
	}
	for _, alternative := range s.AnyOf {
		o.anyOf = append(o.anyOf, outlineOf(alternative))
	}
	for name, field := range s.Properties {
		o.fields[name] = outlineOf(field)
	}
	if o.rest = outlineOf(asSchema(s.AdditionalProperties)); s.AdditionalProperties == false {
		o.rest = &outline{}
	}
	if o.items = outlineOf(s.Items2020); o.items == nil {
		o.items = outlineOf(asSchema(s.Items))
	}
	return o
}

// validate holds the arguments to the whole schema.
func (c *compiled) validate(root value) error {
	if fuel := c.fuel; c.outline != nil && c.outline.other == nil {
		if c.passes(c.outline, root) {
			return nil
		}
		c.fuel, c.kept = fuel, 0
	}
	return c.root.Validate(root)
}

// passes reports whether v is sure to fit o.
func (c *compiled) passes(o *outline, v value) bool {
	switch {
	case o == nil:
		return true
	case c.step() != nil:
		return false
	case o.other != nil:
		return o.other.Validate(v) == nil && !c.exhausted()
	case o.anyOf != nil && !slices.ContainsFunc(o.anyOf, func(alternative *outline) bool { return c.passes(alternative, v) }):
		return false
	}
	switch v := v.(type) {
	case nil:
		return o.types&typeNull != 0
	case bool:
		return o.types&typeBoolean != 0
	case number:
		return o.types&typeFraction != 0 || o.types&typeInteger != 0 && inDigits(v)
	case string:
		return o.types&typeString != 0 && (o.choices == nil || c.spend(len(v)/16) == nil && o.choices[v])
	case array:
		return o.types&typeArray != 0 && (o.items == nil || !slices.ContainsFunc(v, func(item value) bool { return !c.passes(o.items, item) }))
	case object:
		return o.types&typeObject != 0 && c.passesFields(o, v)
	}
	return false
}

func (c *compiled) passesFields(o *outline, fields object) bool {
	c.fuel -= len(fields) / 8
	for _, name := range o.required {
		if _, present := fields[name]; !present {
			return false
		}
	}
	for name, v := range fields {
		field, declared := o.fields[name]
		if !declared {
			field = o.rest
		}
		if !c.passes(field, v) {
			return false
		}
	}
	return true
}

// inDigits reports a number with neither a fraction nor an exponent, which every draft calls an integer.
func inDigits(n number) bool { return !strings.ContainsAny(string(n), ".eE") }
