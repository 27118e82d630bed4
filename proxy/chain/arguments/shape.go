package arguments

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// A shape is every subschema that describes one value.
type shape []part

type part struct {
	*jsonschema.Schema
	// fills is false for an alternative whose defaults the server may not use.
	fills bool
}

// An unseenValue stands for any value, so that every alternative applies.
type unseenValue struct{}

// expand follows references and combinators from s, as they apply to v.
func (c *compiled) expand(s shape, v value) shape {
	if len(s) == 1 && standsAlone(s[0].Schema) && c.step() == nil {
		return s
	}
	_, unseen := v.(unseenValue)
	out := make(shape, 0, len(s))
	var add func(schema *jsonschema.Schema, fills bool)
	add = func(schema *jsonschema.Schema, fills bool) {
		if schema == nil || c.step() != nil || slices.ContainsFunc(out, func(p part) bool { return p.Schema == schema }) {
			return
		}
		out = append(out, part{schema, fills})
		add(schema.Ref, fills)
		add(schema.RecursiveRef, fills)
		if schema.DynamicRef != nil {
			add(schema.DynamicRef.Ref, fills)
		}
		for _, each := range schema.AllOf {
			add(each, fills)
		}
		for _, alternatives := range [][]*jsonschema.Schema{schema.AnyOf, schema.OneOf} {
			fitting := slices.DeleteFunc(slices.Clone(alternatives), func(a *jsonschema.Schema) bool { return unseen || a.Validate(v) != nil })
			for i, each := range fitting {
				add(each, fills && i == 0)
			}
			if len(fitting) == 0 {
				for _, each := range alternatives {
					add(each, false)
				}
			}
		}
		holds := schema.If != nil && schema.If.Validate(v) == nil
		if holds || unseen {
			add(schema.Then, fills)
		}
		if !holds || unseen {
			add(schema.Else, fills)
		}
		fields, _ := v.(object)
		for _, name := range sortedKeys(schema.DependentSchemas) {
			if _, present := fields[name]; present || unseen {
				add(schema.DependentSchemas[name], fills)
			}
		}
		for _, name := range sortedKeys(schema.Dependencies) {
			if _, present := fields[name]; present || unseen {
				add(asSchema(schema.Dependencies[name]), fills)
			}
		}
	}
	for _, p := range s {
		add(p.Schema, p.fills)
	}
	return out
}

// standsAlone reports that expand would follow nothing from s.
func standsAlone(s *jsonschema.Schema) bool {
	return s.Ref == nil && s.RecursiveRef == nil && s.DynamicRef == nil && s.Then == nil && s.Else == nil &&
		len(s.AllOf)+len(s.AnyOf)+len(s.OneOf)+len(s.DependentSchemas)+len(s.Dependencies) == 0
}

// asSchema reads a keyword that the library holds as a schema or something else.
func asSchema(keyword value) *jsonschema.Schema {
	schema, _ := keyword.(*jsonschema.Schema)
	return schema
}

// declared returns the shape of a field that s lists by name.
func (s shape) declared(name string) (field shape) {
	for _, p := range s {
		if schema := p.Properties[name]; schema != nil {
			field = append(field, part{schema, p.fills})
		}
	}
	return field
}

// names lists the fields that s declares, in order. The list must not be changed.
func (c *compiled) names(s shape) (names []string) {
	for _, p := range s {
		own, known := c.ordered[p.Schema]
		if !known {
			own = slices.Clip(sortedKeys(p.Properties))
			c.ordered[p.Schema] = own
		}
		if len(s) == 1 {
			return own
		}
		names = append(names, own...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// freeForm returns the shape of a field that s does not list, and whether s
// declares room for it. A schema that has no list of fields takes any.
func (s shape) freeForm(name string) (field shape, allowed bool) {
	lists := false
	for _, p := range s {
		lists = lists || p.Properties != nil || p.PatternProperties != nil
		before := len(field)
		for pattern, schema := range p.PatternProperties {
			if pattern.MatchString(name) {
				field = append(field, part{schema, p.fills})
			}
		}
		for _, rest := range []*jsonschema.Schema{asSchema(p.AdditionalProperties), p.UnevaluatedProperties} {
			if len(field) == before && rest != nil && (rest.Bool == nil || *rest.Bool) {
				field = append(field, part{rest, p.fills})
			}
		}
		allowed = allowed || p.AdditionalProperties == true
		lists = lists || p.AdditionalProperties == false
	}
	return field, allowed || len(field) > 0 || !lists
}

// field returns the shape of a field, listed or not, and whether s has room for it.
func (s shape) field(name string) (_ shape, allowed bool) {
	if listed := s.declared(name); listed != nil {
		return listed, true
	}
	return s.freeForm(name)
}

// item returns the shape of an array's element.
func (s shape) item(index int) (element shape) {
	for _, p := range s {
		prefix, rest := p.PrefixItems, p.Items2020
		switch items := p.Items.(type) {
		case []*jsonschema.Schema:
			prefix, rest = items, asSchema(p.AdditionalItems)
		case *jsonschema.Schema:
			rest = items
		}
		if index < len(prefix) {
			rest = prefix[index]
		}
		if rest != nil {
			element = append(element, part{rest, p.fills})
		}
	}
	return element
}

// validate holds v to the parts of s that are sure to apply.
func (s shape) validate(v value) error {
	for _, p := range s {
		if p.fills {
			if err := p.Validate(v); err != nil {
				return err
			}
		}
	}
	return nil
}

// A fallback is the default of a field.
type fallback struct {
	// raw is its JSON, so that every use gets a value of its own.
	raw jsontext.Value
	// scalar is set once the default is known to be one that fits this subschema.
	scalar value
	fits   part
}

// fallback returns the default that the schema gives a field, if it is not null.
func (c *compiled) fallback(field shape) *fallback {
	for _, p := range c.expand(field, nil) {
		if found := c.defaults[p.Schema]; found != nil && p.fills {
			return found
		}
	}
	return nil
}

// lookalike finds a name that differs from name only in case. Many servers read
// the two as one field.
func (c *compiled) lookalike(name string, names []string) (string, bool) {
	c.fuel -= len(names) / 16
	i := slices.IndexFunc(names, func(other string) bool { return other != name && strings.EqualFold(other, name) })
	if i < 0 {
		return "", false
	}
	return names[i], true
}

func appendKeys[V any](keys []string, m map[string]V) []string {
	keys = slices.Grow(keys, len(m))
	for key := range m {
		keys = append(keys, key)
	}
	return keys
}

func sortedKeys[V any](m map[string]V) []string {
	if len(m) == 0 {
		return nil
	}
	keys := appendKeys(nil, m)
	slices.Sort(keys)
	return keys
}
