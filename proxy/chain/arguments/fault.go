package arguments

import (
	"errors"
	"reflect"
	"slices"
	"strconv"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

// manyMembers is the length past which an array or an object is searched for its
// first fault. The library would keep every one, at hundreds of bytes for each
// member and each alternative that it misses.
const manyMembers = 32

// A collection is one array or object, by address, under one subschema.
type collection struct {
	schema  *jsonschema.Schema
	address uintptr
}

// enter runs before the library checks what is inside v. An error stops it there.
func (c *compiled) enter(s *jsonschema.Schema, v value) error {
	items, _ := v.(array)
	fields, _ := v.(object)
	if err := c.step(); err != nil || len(items)+len(fields) <= manyMembers {
		return err
	}
	key := collection{s, reflect.ValueOf(v).Pointer()}
	if c.sound[key] {
		return nil
	}
	for i, item := range items {
		if err := (shape{{s, true}}).item(i).validate(item); err != nil {
			return &memberFault{strconv.Itoa(i), err}
		}
	}
	// Whether unevaluatedProperties applies to a field depends on other subschemas.
	rest := shape{{&jsonschema.Schema{PatternProperties: s.PatternProperties, AdditionalProperties: s.AdditionalProperties}, true}}
	for name, member := range fields {
		if s.Properties[name] == nil {
			field, _ := rest.freeForm(name)
			if err := field.validate(member); err != nil {
				return &memberFault{name, err}
			}
		}
	}
	if c.sound == nil {
		c.sound = map[collection]bool{}
	}
	c.sound[key] = true
	return nil
}

// A memberFault is a validation error whose locations start at one member.
type memberFault struct {
	name string
	error
}

// firstFault finds the location and the words of a validation error's first cause.
func firstFault(err error) (location []string, words string) {
	fault, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return nil, err.Error()
	}
	for {
		for len(fault.Causes) > 0 {
			fault = fault.Causes[0]
		}
		fault.InstanceLocation = slices.Concat(location, fault.InstanceLocation)
		var member *memberFault
		if format, ok := fault.ErrorKind.(*kind.Format); !ok || !errors.As(format.Err, &member) {
			return fault.InstanceLocation, clip(fault.Error(), 400)
		}
		location = append(fault.InstanceLocation, member.name)
		fault, _ = errors.AsType[*jsonschema.ValidationError](member.error)
	}
}
