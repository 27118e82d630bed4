package mcp

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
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
	err := scan(raw, lenient, func(s *scanner) error {
		return s.elements(func() error {
			value, err := s.skip()
			elements = append(elements, value)
			return err
		})
	})
	return elements, err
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
	changed := append(make(Object, 0, len(o)+1), o...)
	i := slices.IndexFunc(o, func(m Member) bool { return m.Name == name })
	switch {
	case i >= 0 && value == nil:
		return slices.Delete(changed, i, i+1)
	case i >= 0:
		changed[i].Value = value
	case value != nil:
		changed = append(changed, Member{name, value})
	}
	return changed
}

// JSON writes the object.
func (o Object) JSON() jsontext.Value {
	size := 2
	for _, m := range o {
		size += len(m.Name) + len(m.Value) + 4
	}
	out := append(make([]byte, 0, size), '{')
	for i, m := range o {
		if i > 0 {
			out = append(out, ',')
		}
		out, _ = jsontext.AppendQuote(out, m.Name)
		out = append(append(out, ':'), m.Value...)
	}
	return append(out, '}')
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
	quoted, _ := jsontext.AppendQuote(make([]byte, 0, len(text)+2), text)
	return quoted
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
		for _, name := range known {
			if m.Name != name && strings.EqualFold(m.Name, name) {
				return fmt.Errorf("the member %q could be read as %q", m.Name, name)
			}
		}
	}
	return nil
}

// The scanner finds repeated names itself, since it also ignores their case.
var (
	strict  = []jsontext.Options{jsontext.AllowDuplicateNames(true)}
	lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}
)

// A scanner reads one JSON text in a single pass, and hands out slices of it.
type scanner struct {
	raw     []byte
	buffer  bytes.Buffer
	decoder jsontext.Decoder
}

var scanners = sync.Pool{New: func() any { return new(scanner) }}

// scan runs read over raw, which must hold one value and nothing else.
func scan(raw []byte, options []jsontext.Options, read func(*scanner) error) error {
	s := scanners.Get().(*scanner)
	s.reset(raw, options)
	defer func() {
		s.reset(nil, nil)
		scanners.Put(s)
	}()
	if err := read(s); err != nil {
		return err
	}
	if len(bytes.TrimLeft(raw[s.decoder.InputOffset():], " \t\r\n")) > 0 {
		return errors.New("more text follows the JSON value")
	}
	return nil
}

func (s *scanner) reset(raw []byte, options []jsontext.Options) {
	s.raw, s.buffer = raw, *bytes.NewBuffer(raw)
	s.decoder.Reset(&s.buffer, options...)
}

// span returns the bytes of the value that read consumes.
func (s *scanner) span(read func() error) (jsontext.Value, error) {
	start := s.decoder.InputOffset()
	if err := read(); err != nil {
		return nil, err
	}
	end := s.decoder.InputOffset()
	return bytes.TrimLeft(s.raw[start:end:end], ":, \t\r\n"), nil
}

// skip returns the next value, checked for syntax only.
func (s *scanner) skip() (jsontext.Value, error) {
	return s.span(func() error {
		_, err := s.decoder.ReadValue()
		return err
	})
}

// check reads the next value, refusing repeated names and nesting past maxDepth.
func (s *scanner) check(maxDepth int) error {
	kind := s.decoder.PeekKind()
	switch {
	case kind != '{' && kind != '[':
		_, err := s.decoder.ReadValue()
		return err
	case s.decoder.StackDepth() >= maxDepth:
		return fmt.Errorf("%w: more than %d levels", ErrTooDeep, maxDepth)
	case kind == '{':
		return s.members(func(string) error { return s.check(maxDepth) })
	}
	return s.elements(func() error { return s.check(maxDepth) })
}

func (s *scanner) elements(each func() error) error {
	return s.container('[', ']', "an array", each)
}

// members calls each with every name of an object; each reads the value.
func (s *scanner) members(each func(name string) error) error {
	seen := make(map[string]string)
	return s.container('{', '}', "an object", func() error {
		token, err := s.decoder.ReadToken()
		if err != nil {
			return err
		}
		name := token.String()
		folded := fold(name)
		if earlier, repeated := seen[folded]; repeated && earlier == name {
			return fmt.Errorf("one object has %.64q twice", name)
		} else if repeated {
			return fmt.Errorf("one object has both %.64q and %.64q", earlier, name)
		}
		seen[folded] = name
		return each(name)
	})
}

func (s *scanner) container(open, end jsontext.Kind, want string, each func() error) error {
	token, err := s.decoder.ReadToken()
	if err != nil {
		return err
	}
	if token.Kind() != open {
		return fmt.Errorf("found %v in place of %s", token.Kind(), want)
	}
	for s.decoder.PeekKind() != end {
		if err := each(); err != nil {
			return err
		}
	}
	_, err = s.decoder.ReadToken()
	return err
}

// fold maps all names that are equal but for case to one string.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if r >= utf8.RuneSelf {
			r = unicode.ToUpper(r)
		}
		return unicode.ToLower(r)
	}, name)
}
