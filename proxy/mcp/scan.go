package mcp

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
	"unsafe"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// The scanner finds repeated names itself, since it also ignores their case.
var (
	strict  = jsontext.AllowDuplicateNames(true)
	lenient = json.JoinOptions(strict, jsontext.AllowInvalidUTF8(true))
)

// A scanner reads one JSON text in a single pass, and hands out slices of it.
type scanner struct {
	raw     []byte
	buffer  bytes.Buffer
	decoder jsontext.Decoder
}

var scanners = sync.Pool{New: func() any { return new(scanner) }}

// scan runs read over raw, which must hold one value and nothing else.
func scan(raw []byte, options jsontext.Options, read func(*scanner) error) error {
	s := scanners.Get().(*scanner)
	s.reset(raw, options)
	defer func() {
		s.reset(nil, nil)
		scanners.Put(s)
	}()
	if err := read(s); err != nil {
		return err
	}
	if rest := raw[s.decoder.InputOffset():]; len(rest) > 0 && len(bytes.TrimLeft(rest, " \t\r\n")) > 0 {
		return errors.New("more text follows the JSON value")
	}
	return nil
}

func (s *scanner) reset(raw []byte, options jsontext.Options) {
	s.raw, s.buffer = raw, *bytes.NewBuffer(raw)
	s.decoder.Reset(&s.buffer, options)
}

// span returns the bytes of the value that read consumes.
func (s *scanner) span(read func() error) (jsontext.Value, error) {
	start := s.decoder.InputOffset()
	if err := read(); err != nil {
		return nil, err
	}
	end := s.decoder.InputOffset()
	for c := s.raw[start]; c == ':' || c == ',' || c <= ' '; c = s.raw[start] {
		start++
	}
	return s.raw[start:end:end], nil
}

// skip returns the next value, checked for syntax only.
func (s *scanner) skip() (jsontext.Value, error) {
	value, err := s.decoder.ReadValue()
	end := int(s.decoder.InputOffset())
	return s.raw[end-len(value) : end : end], err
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

// maxKept bounds the members or elements that are kept of one object or array,
// and the names in any object. Each takes many times the memory of its text.
const maxKept = 1_000_000

// maxEnvelope bounds the members of a message, of its params and _meta, and of its result.
const maxEnvelope = 10_000

var (
	errTooWide     = fmt.Errorf("one object or array has more than %d members", maxKept)
	errTooManyKept = fmt.Errorf("the message, its params, _meta or result has more than %d members", maxEnvelope)
)

func (s *scanner) elements(each func() error) error {
	return s.container('[', ']', "an array", each)
}

// members calls each with every name of an object; each reads the value.
func (s *scanner) members(each func(name string) error) error {
	var seen names
	return s.container('{', '}', "an object", func() error {
		quoted, err := s.skip()
		if err != nil {
			return err
		}
		name, plain := unquoteName(quoted)
		switch earlier, repeated := seen.add(name, plain); {
		case repeated && earlier == name:
			return fmt.Errorf("one object has %.64q twice", name)
		case repeated:
			return fmt.Errorf("one object has both %.64q and %.64q", earlier, name)
		case len(seen.folded) > maxKept:
			return errTooWide
		}
		return each(name)
	})
}

// collect appends the members of a part of a message to into. read consumes each value.
func (s *scanner) collect(into *Object, read func(name string) error) error {
	return s.members(func(name string) error {
		if len(*into) == maxEnvelope {
			return errTooManyKept
		}
		value, err := s.span(func() error { return read(name) })
		*into = append(*into, Member{name, value})
		return err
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

// unquoteName returns a member's name. One that is plain ASCII shares the text's
// memory, as the member's value does.
func unquoteName(quoted []byte) (name string, plain bool) {
	inner := quoted[1 : len(quoted)-1]
	for _, c := range inner {
		if c >= utf8.RuneSelf || c == '\\' {
			text, _ := jsontext.AppendUnquote(nil, quoted) // invalid UTF-8 becomes U+FFFD
			return string(text), false
		}
	}
	return unsafe.String(unsafe.SliceData(inner), len(inner)), true
}

// names are those of one object. A few plain ones need no map.
type names struct {
	few    [8]string
	count  int
	folded map[string]string
}

// add notes name, and returns an earlier one that differs from it at most in case.
func (n *names) add(name string, plain bool) (earlier string, repeated bool) {
	if n.folded == nil && plain && n.count < len(n.few) {
		for _, earlier := range n.few[:n.count] {
			if len(earlier) == len(name) && strings.EqualFold(earlier, name) {
				return earlier, true
			}
		}
		n.few[n.count] = name
		n.count++
		return "", false
	}
	if n.folded == nil {
		n.folded = map[string]string{}
		for _, earlier := range n.few[:n.count] {
			n.folded[fold(earlier)] = earlier
		}
	}
	key := fold(name)
	earlier, repeated = n.folded[key]
	n.folded[key] = name
	return earlier, repeated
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
