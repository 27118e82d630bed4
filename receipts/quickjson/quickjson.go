// Package quickjson writes structs with the JSON package's bytes, in a fifth of
// its time. It is for what is written with every request: records, and the
// ledger's entries. A field of any but the plainest types goes to the JSON package.
package quickjson

import (
	"encoding"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// An Encoder writes values of one type, which must not contain itself. Text that
// is not UTF-8 becomes U+FFFD, and maps are sorted.
type Encoder[T any] struct{ root *shape }

// For returns T's Encoder. skip names fields of a struct T that are left out.
func For[T any](options json.Options, skip ...string) Encoder[T] {
	c := compiler{json.JoinOptions(json.Deterministic(true), jsontext.AllowInvalidUTF8(true), options), skip}
	return Encoder[T]{c.shapeOf(reflect.TypeFor[T]())}
}

// Append appends v.
func (e Encoder[T]) Append(dst []byte, v *T) ([]byte, error) {
	return e.root.append(dst, unsafe.Pointer(v))
}

// AppendMembers appends each member of the struct v, with a comma before it.
func (e Encoder[T]) AppendMembers(dst []byte, v *T) ([]byte, error) {
	return e.root.appendMembers(dst, unsafe.Pointer(v))
}

type kind uint8

const (
	other kind = iota
	text
	boolean
	integer
	natural
	address
	instant
	pointer
	list
	object
)

// A shape is how one type is written.
type shape struct {
	kind kind
	// nilable is set if the zero value is a nil pointer, slice or map.
	nilable bool
	typ     reflect.Type
	element *shape
	members []member
	options json.Options
}

type member struct {
	shape
	offset uintptr
	// label is the comma, the name and the colon.
	label               string
	omitZero, omitEmpty bool
	// alone is a struct of this one field, if its tag is left to the JSON package.
	alone reflect.Type
}

type compiler struct {
	options json.Options
	skip    []string
}

var ownWays = []reflect.Type{
	reflect.TypeFor[json.Marshaler](), reflect.TypeFor[json.MarshalerTo](), reflect.TypeFor[encoding.TextMarshaler](),
	reflect.TypeFor[encoding.TextAppender](), reflect.TypeFor[interface{ IsZero() bool }](),
}

func (c compiler) shapeOf(t reflect.Type) *shape {
	s, inner := &shape{typ: t, options: c.options}, compiler{options: c.options}
	s.nilable = t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map
	switch {
	case t == reflect.TypeFor[netip.Addr]():
		s.kind = address
	case t == reflect.TypeFor[time.Time]():
		s.kind = instant
	case t == reflect.TypeFor[time.Duration](), slices.ContainsFunc(ownWays, reflect.PointerTo(t).Implements):
	case t.Kind() == reflect.String:
		s.kind = text
	case t.Kind() == reflect.Bool:
		s.kind = boolean
	case (t.Kind() == reflect.Int || t.Kind() == reflect.Int64) && t.Size() == 8:
		s.kind = integer
	case t.Kind() == reflect.Uint16:
		s.kind = natural
	case t.Kind() == reflect.Pointer:
		s.kind, s.element = pointer, inner.shapeOf(t.Elem())
	case t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8:
		s.kind, s.element = list, inner.shapeOf(t.Elem())
	case t.Kind() == reflect.Struct:
		// The JSON package has rules for a name that an embedded struct repeats.
		if members := c.membersOf(t, 0); !repeatsAName(members) {
			s.kind, s.members = object, members
		}
	}
	return s
}

func (c compiler) membersOf(t reflect.Type, offset uintptr) (members []member) {
	for f := range t.Fields() {
		tag := f.Tag.Get("json")
		if !f.IsExported() && !f.Anonymous || tag == "-" || slices.Contains(c.skip, f.Name) {
			continue
		}
		name, option, _ := strings.Cut(tag, ",")
		if tag == "" && !f.Anonymous {
			name = f.Name
		}
		m := member{shape: *compiler{options: c.options}.shapeOf(f.Type), offset: offset + f.Offset, label: `,"` + name + `":`}
		m.omitZero, m.omitEmpty = option == "omitzero", option == "omitempty"
		switch {
		case m.kind == object && (option == "embed" || f.Anonymous && tag == ""):
			members = append(members, c.membersOf(f.Type, m.offset)...)
			continue
		case name == "" || m.kind == other || option != "" && !m.omitZero && !m.omitEmpty:
			m.alone = reflect.StructOf([]reflect.StructField{{Name: f.Name, Type: f.Type, Tag: f.Tag}})
			m.omitZero = m.omitZero || option == "embed" && f.Type.Kind() == reflect.Map
		}
		members = append(members, m)
	}
	return members
}

func repeatsAName(members []member) bool {
	for i, m := range members {
		if m.label != `,"":` && slices.ContainsFunc(members[:i], func(earlier member) bool { return earlier.label == m.label }) {
			return true
		}
	}
	return false
}

func (s *shape) isZero(p unsafe.Pointer) bool {
	if s.nilable {
		return *(*unsafe.Pointer)(p) == nil
	}
	switch s.kind {
	case text:
		return *(*string)(p) == ""
	case boolean:
		return !*(*bool)(p)
	case integer:
		return *(*int64)(p) == 0
	case address:
		return !(*netip.Addr)(p).IsValid()
	case instant:
		return (*time.Time)(p).IsZero()
	}
	return reflect.NewAt(s.typ, p).Elem().IsZero()
}

func (s *shape) append(dst []byte, p unsafe.Pointer) (_ []byte, err error) {
	start := len(dst)
	switch s.kind {
	case text:
		return AppendQuote(dst, *(*string)(p)), nil
	case boolean:
		return strconv.AppendBool(dst, *(*bool)(p)), nil
	case integer:
		return strconv.AppendInt(dst, *(*int64)(p), 10), nil
	case natural:
		return strconv.AppendUint(dst, uint64(*(*uint16)(p)), 10), nil
	case address:
		var spelt [64]byte
		return AppendQuote(dst, (*netip.Addr)(p).AppendTo(spelt[:0])), nil
	case instant:
		dst, err = (*time.Time)(p).AppendText(append(dst, '"'))
		return append(dst, '"'), err
	case pointer:
		if p = *(*unsafe.Pointer)(p); p == nil {
			return append(dst, "null"...), nil
		}
		return s.element.append(dst, p)
	case list:
		elements := *(*[]struct{})(p)
		for i := 0; i < len(elements) && err == nil; i++ {
			dst, err = s.element.append(append(dst, ','), unsafe.Add(unsafe.Pointer(unsafe.SliceData(elements)), i*int(s.element.typ.Size())))
		}
		return enclose(dst, start, '[', ']'), err
	case object:
		dst, err = s.appendMembers(dst, p)
		return enclose(dst, start, '{', '}'), err
	}
	value, err := json.Marshal(reflect.NewAt(s.typ, p).Interface(), s.options)
	return append(dst, value...), err
}

// enclose puts brackets round the items from start on, each of which follows a comma.
func enclose(dst []byte, start int, open, end byte) []byte {
	if len(dst) <= start {
		return append(dst, open, end)
	}
	dst[start] = open
	return append(dst, end)
}

func (s *shape) appendMembers(dst []byte, base unsafe.Pointer) (_ []byte, err error) {
	for i := 0; i < len(s.members) && err == nil; i++ {
		m := &s.members[i]
		switch p, start := unsafe.Add(base, m.offset), len(dst); {
		case m.omitZero && m.isZero(p):
		case m.alone != nil:
			var whole []byte
			if whole, err = json.Marshal(reflect.NewAt(m.alone, p).Interface(), s.options); len(whole) > len("{}") {
				dst = append(append(dst, ','), whole[1:len(whole)-1]...)
			}
		default:
			if dst, err = m.append(append(dst, m.label...), p); m.omitEmpty && err == nil && isEmpty(dst[start+len(m.label):]) {
				dst = dst[:start]
			}
		}
	}
	return dst, err
}

func isEmpty(value []byte) bool {
	switch string(value) {
	case `""`, "[]", "{}", "null":
		return true
	}
	return false
}
