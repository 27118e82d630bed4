package arguments

import (
	"errors"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

// The library keeps every fault that it finds, at hundreds of bytes for each
// member and each alternative that it misses. So a collection is checked only
// as far as its first fault, and what else it might keep is counted.

// A guard stands in for the subschema that applies to each member of a collection.
type guard struct {
	*compiled
	// owner is nil under "contains", which a member may miss.
	owner, member *jsonschema.Schema
}

// A place is one subschema at one depth of the arguments.
type place struct {
	schema *jsonschema.Schema
	depth  int
}

var errNoMatch = &jsonschema.ValidationError{ErrorKind: &kind.Contains{}}

// Validate implements jsonschema.SchemaExt.
func (g guard) Validate(ctx *jsonschema.ValidatorContext, v value) {
	here := place{g.owner, len(ctx.ValueLocation())}
	if here.depth > 0 && g.failed == here || g.spend(0) != nil {
		return
	}
	kept := g.kept
	err := ctx.Validate(g.member, v, nil)
	switch g.failed = (place{}); {
	case err == nil:
		g.kept = kept
	case g.owner == nil:
		g.kept = kept
		ctx.AddErr(errNoMatch)
	default:
		g.failed = here
		ctx.AddErr(err)
	}
}

// guardMembers puts a guard, made from a blank schema, on each keyword of s that has no bound on its members.
func (c *compiled) guardMembers(s, blank *jsonschema.Schema) {
	guarded := func(owner, member *jsonschema.Schema) *jsonschema.Schema {
		if member == nil {
			return nil
		}
		shell := *blank
		// In this draft the library ignores the reference, which only expand follows.
		shell.Bool, shell.DraftVersion, shell.RecursiveRef = nil, 7, member
		shell.Extensions = []jsonschema.SchemaExt{guard{c, owner, member}}
		return &shell
	}
	s.Contains = guarded(nil, s.Contains)
	s.Items2020, s.UnevaluatedItems = guarded(s, s.Items2020), guarded(s, s.UnevaluatedItems)
	if rest := s.UnevaluatedProperties; rest != nil && rest.Bool == nil {
		s.UnevaluatedProperties = guarded(s, rest)
	}
	for _, keyword := range []*value{&s.Items, &s.AdditionalItems, &s.AdditionalProperties} {
		if member := asSchema(*keyword); member != nil {
			*keyword = guarded(s, member)
		}
	}
	for name, member := range s.PatternProperties {
		s.PatternProperties[name] = guarded(s, member)
	}
}

// longEnum is the length from which an enum is looked up, and not searched.
const longEnum = 16

// meter returns the check that runs before the library looks inside a value
// under s. It takes over the keywords whose cost there has no bound.
func (c *compiled) meter(s, blank *jsonschema.Schema) func(value) error {
	hasType := takeOverInteger(s, blank)
	var choices map[string]bool
	if s.Enum != nil && len(s.Enum.Values) >= longEnum {
		choices = make(map[string]bool, len(s.Enum.Values))
		for _, choice := range s.Enum.Values {
			choices[identity(choice)] = true
		}
	}
	enum, unique, names := s.Enum, s.UniqueItems, s.PropertyNames
	if s.UniqueItems, s.PropertyNames = false, nil; choices != nil {
		s.Enum = nil
	}
	if s.Ref != nil && s.DraftVersion < 2019 {
		names = nil // these drafts ignore whatever is beside a reference
	}
	branches := 1 + len(s.AllOf) + len(s.AnyOf) + len(s.OneOf) + len(s.DependentSchemas) + len(s.Dependencies) + len(s.DependentRequired)
	tuple, _ := s.Items.([]*jsonschema.Schema)
	return func(v value) error {
		items, _ := v.(array)
		fields, _ := v.(object)
		c.failed = place{}
		if err := hasType(v); err != nil {
			return err
		}
		c.kept += branches + min(len(fields), len(s.Properties)) + min(len(items), len(s.PrefixItems)+len(tuple)) + len(s.Required)/8
		// The library lists the members that are still unevaluated, anew for each branch.
		if c.tracksFields && s.AdditionalProperties == nil {
			c.kept += branches * len(fields)
		}
		if c.tracksItems && s.Items2020 == nil {
			c.kept += branches * len(items)
		}
		if s.Contains != nil || s.AdditionalProperties == false {
			c.kept += (len(items) + len(fields)) / 16
		}
		if choices != nil && c.spend(0) == nil && !choices[identity(v)] {
			return fault{&kind.Enum{Got: v, Want: enum.Values}}
		}
		// The library copies a text, and goes through an object, whatever s says of them.
		text, _ := v.(string)
		if err := c.spend(1 + len(text)/16 + len(fields)/8); err != nil {
			return err
		}
		if unique && len(items) > 1 {
			seen := make(map[string]int, len(items))
			for i, item := range items {
				key := identity(item)
				if earlier, twice := seen[key]; twice {
					return fault{&kind.UniqueItems{Duplicates: [2]int{earlier, i}}}
				}
				seen[key] = i
			}
		}
		if names != nil {
			kept := c.kept
			for name := range fields {
				if c.spend(0) != nil || names.Validate(name) != nil {
					return fault{&kind.PropertyNames{Property: clip(name, 128)}}
				}
				c.kept = kept
			}
		}
		return nil
	}
}

// takeOverInteger returns the check of s's type, if that is integer. The library
// makes a fraction of every number to see whether it is whole.
func takeOverInteger(s, blank *jsonschema.Schema) func(value) error {
	if s.Types == nil || !slices.Equal(s.Types.ToStrings(), []string{"integer"}) {
		return func(value) error { return nil }
	}
	typed := *blank
	typed.Bool, typed.Types, s.Types = nil, s.Types, nil
	return func(v value) error {
		if n, ok := v.(number); ok && inDigits(n) {
			return nil
		}
		if missed, ok := errors.AsType[*jsonschema.ValidationError](typed.Validate(v)); ok {
			return fault{missed.Causes[0].ErrorKind}
		}
		return nil
	}
}

// identity is the same for all values that JSON Schema calls equal.
func identity(v value) string {
	if text, ok := v.(string); ok {
		return `"` + text
	}
	return string(encode(v))
}
