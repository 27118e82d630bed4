package mcp

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/receipts/quickjson"
)

// A Member is one name and value of a JSON object.
type Member struct {
	Name  string
	Value jsontext.Value
}

// An Object is a JSON object's members in their order. The values are the
// bytes that were read, so no number in them is rounded.
type Object []Member

// ParseObject splits a JSON object into its members. It refuses two names that
// differ at most in case, and looks no further into the values.
func ParseObject(raw jsontext.Value) (Object, error) {
	var o Object
	err := scan(raw, lenient, func(s *scanner) error {
		return s.members(func(name string) error {
			value, err := s.skip()
			o = append(o, Member{name, value})
			return err
		})
	})
	return o, err
}

// ParseArray splits a JSON array into its elements.
func ParseArray(raw jsontext.Value) ([]jsontext.Value, error) {
	var elements []jsontext.Value
	err := EachElement(raw, func(element jsontext.Value) error {
		if len(elements) == maxKept {
			return errTooWide
		}
		elements = append(elements, element)
		return nil
	})
	return elements, err
}

// EachElement gives each element of a JSON array to use, and keeps none.
func EachElement(raw jsontext.Value, use func(jsontext.Value) error) error {
	return scan(raw, lenient, func(s *scanner) error {
		return s.elements(func() error {
			element, err := s.skip()
			if err != nil {
				return err
			}
			return use(element)
		})
	})
}

// Find returns the value at a path of names, and keeps nothing of the other
// members. It is nil unless each name is there once, in exactly that case.
func Find(raw jsontext.Value, path ...string) jsontext.Value {
	for _, wanted := range path {
		if raw.Kind() != '{' {
			return nil
		}
		var found jsontext.Value
		err := scan(raw, lenient, func(s *scanner) error {
			return s.container('{', '}', "an object", func() error {
				quoted, err := s.skip()
				if err != nil {
					return err
				}
				value, err := s.skip()
				if name, _ := unquoteName(quoted); name == wanted && found == nil {
					found = value
				} else if strings.EqualFold(name, wanted) {
					return errors.ErrUnsupported
				}
				return err
			})
		})
		if raw = found; err != nil {
			return nil
		}
	}
	return raw
}

// Get returns the named member's value, or nil.
func (o Object) Get(name string) jsontext.Value {
	for _, m := range o {
		if m.Name == name {
			return m.Value
		}
	}
	return nil
}

// Text returns the named member if it is a string, and otherwise "".
func (o Object) Text(name string) string {
	text, _ := Text(o.Get(name))
	return text
}

// Object returns the named member if it is an object that ParseObject accepts,
// and otherwise nil.
func (o Object) Object(name string) Object {
	value := o.Get(name)
	if value.Kind() != '{' {
		return nil
	}
	child, err := ParseObject(value)
	if err != nil {
		return nil
	}
	return child
}

// Names returns the members' names.
func (o Object) Names() []string {
	names := make([]string, len(o))
	for i, m := range o {
		names[i] = m.Name
	}
	return names
}

// With returns a copy of o in which name has value. A nil value removes it.
func (o Object) With(name string, value jsontext.Value) Object {
	return append(make(Object, 0, len(o)+1), o...).Set(name, value)
}

// Set is With for an object that nobody else holds.
func (o Object) Set(name string, value jsontext.Value) Object {
	i := slices.IndexFunc(o, func(m Member) bool { return m.Name == name })
	switch {
	case i >= 0 && value == nil:
		return slices.Delete(o, i, i+1)
	case i >= 0:
		o[i].Value = value
	case value != nil:
		o = append(o, Member{name, value})
	}
	return o
}

// JSON writes the object.
func (o Object) JSON() jsontext.Value { return o.Append(make([]byte, 0, o.size())) }

// size is the length of the object's JSON, if no name needs an escape.
func (o Object) size() int {
	size := len("{}")
	for _, m := range o {
		size += len(m.Name) + len(m.Value) + len(`"":,`)
	}
	return size
}

// Append appends the object's JSON.
func (o Object) Append(dst []byte) []byte {
	dst = append(dst, '{')
	for i, m := range o {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(append(quickjson.AppendQuote(dst, m.Name), ':'), m.Value...)
	}
	return append(dst, '}')
}

// Array writes a JSON array.
func Array(elements []jsontext.Value) jsontext.Value {
	out := []byte{'['}
	for i, element := range elements {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, element...)
	}
	return append(out, ']')
}

// Quote writes a JSON string. Invalid UTF-8 becomes U+FFFD.
func Quote(text string) jsontext.Value {
	return quickjson.AppendQuote(make([]byte, 0, len(text)+len(`""`)), text)
}

// Text returns the string that value is, if it is one.
func Text(value jsontext.Value) (string, bool) {
	if value.Kind() != '"' {
		return "", false
	}
	if len(value) >= 2 && value[0] == '"' && bytes.IndexByte(value, '\\') < 0 {
		return string(value[1 : len(value)-1]), true
	}
	text, err := jsontext.AppendUnquote(nil, value)
	return string(text), err == nil
}

// Misspelt reports a member that a reader who ignores case would take for one
// of the known names, though we would not.
func (o Object) Misspelt(known ...string) error {
	for _, m := range o {
		if slices.Contains(known, m.Name) {
			continue
		}
		for _, name := range known {
			if strings.EqualFold(m.Name, name) {
				return fmt.Errorf("the member %q could be read as %q", m.Name, name)
			}
		}
	}
	return nil
}
