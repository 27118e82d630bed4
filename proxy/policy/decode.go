package policy

import (
	"encoding"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

// A section of the policy is a struct with yaml tags. The option "required"
// makes a key mandatory. The option "blank" lets it be written with no value
// or an empty list, which is otherwise an error, because "methods: []" could
// mean none or any. A time.Duration is written in seconds, numbers may not be
// negative, and a yaml.Node takes any value. A section may embed source and
// implement any of these hooks.
type (
	// A defaulter fills in defaults before its keys are read.
	defaulter interface{ defaults() }
	// A validator checks and compiles a section once its keys are read. A
	// plain error is placed at the section; source.errorf places one at a key.
	validator interface{ validate(l *loader) error }
	// A nodeDecoder reads itself from YAML of its own shape.
	nodeDecoder interface {
		decodeNode(l *loader, n *yaml.Node) error
	}
)

// A loader holds what reading one policy needs.
type loader struct {
	dir string
	// budget is how many more values may be read, which bounds what aliases expand to.
	budget  int
	depth   int
	files   map[string][]byte
	secrets []string
	// nulls lets a JSON value hold a null that is spelt out. In the policy it would be filled in.
	nulls bool
}

func newLoader(dir string, text []byte) *loader {
	return &loader{dir: dir, budget: 100_000 + 8*len(text), files: map[string][]byte{}}
}

// Decode reads a YAML file other than the policy, such as a manifest, by the
// same strict rules. what names it in errors.
func Decode[T any](text []byte, what string) (*T, error) {
	root, err := ParseYAML(text)
	if err != nil {
		return nil, err
	}
	value, l := new(T), newLoader("", text)
	l.nulls = true
	return value, l.decode(root, what, reflect.ValueOf(value).Elem())
}

const maxDepth = 64

type field struct {
	key             string
	index           int
	required, blank bool
}

var fieldCache sync.Map // reflect.Type to []field

func fieldsOf(t reflect.Type) []field {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.([]field)
	}
	var fields []field
	for i := range t.NumField() {
		tag := strings.Split(t.Field(i).Tag.Get("yaml"), ",")
		if tag[0] != "" && tag[0] != "-" {
			fields = append(fields, field{tag[0], i, slices.Contains(tag[1:], "required"), slices.Contains(tag[1:], "blank")})
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

// decode reads n, the value of key, into the addressable v.
func (l *loader) decode(n *yaml.Node, key string, v reflect.Value) error {
	n = resolveAlias(n)
	l.depth++
	defer func() { l.depth-- }()
	if l.budget--; l.budget < 0 || l.depth > maxDepth {
		return errorAt(n, "%s: aliases expand too far, or values nest too deeply", key)
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	target := v.Addr().Interface()
	if s, ok := target.(interface{ setSource(*yaml.Node) }); ok {
		s.setSource(n)
	}
	if d, ok := target.(defaulter); ok {
		d.defaults()
	}
	err := l.decodeValue(n, key, v)
	if hook, ok := target.(validator); ok && err == nil {
		err = hook.validate(l)
	}
	return placed(n, key, err)
}

func (l *loader) decodeValue(n *yaml.Node, key string, v reflect.Value) error {
	switch target := v.Addr().Interface().(type) {
	case nodeDecoder:
		return target.decodeNode(l, n)
	case *yaml.Node:
		*target = *n
		return nil
	case encoding.TextUnmarshaler:
		return decodeScalar(n, v)
	}
	switch v.Kind() {
	case reflect.Struct:
		return l.decodeStruct(n, v)
	case reflect.Map:
		return l.decodeMap(n, v)
	case reflect.Slice:
		items := n.Content
		if n.Kind != yaml.SequenceNode {
			if n.Kind == yaml.MappingNode {
				return errors.New(`expected a list; start each item with "- "`)
			}
			items = []*yaml.Node{n}
		}
		v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
		for i, item := range items {
			if isNull(item) && v.Type() != reflect.TypeFor[[]JSON]() {
				return errorAt(item, "%s has an empty item", key)
			}
			if err := l.decode(item, key, v.Index(i)); err != nil {
				return err
			}
		}
		return nil
	}
	return decodeScalar(n, v)
}

func (l *loader) decodeStruct(n *yaml.Node, v reflect.Value) error {
	pairs, err := l.pairs(n)
	if err != nil {
		return err
	}
	// Merged keys count as written.
	if s, ok := v.Addr().Interface().(interface{ setSource(*yaml.Node) }); ok {
		s.setSource(&yaml.Node{Kind: yaml.MappingNode, Line: n.Line, Column: n.Column, Content: pairs})
	}
	fields := fieldsOf(v.Type())
	for i := 0; i < len(pairs); i += 2 {
		key, value := pairs[i], resolveAlias(pairs[i+1])
		at := slices.IndexFunc(fields, func(f field) bool { return f.key == key.Value })
		if at < 0 {
			known := make([]string, len(fields))
			for j, f := range fields {
				known[j] = f.key
			}
			return errorAt(key, "unknown key %q; the nearest known key is %q%s", key.Value, nearest(key.Value, known), misplaced(key.Value, l.depth == 1))
		}
		target := v.Field(fields[at].index)
		if isBlank(value) && !takesAnyValue(target.Type()) {
			if fields[at].blank {
				continue
			}
			return errorAt(key, "%s has no value; give it one, or remove the key", key.Value)
		}
		if err := l.decode(value, key.Value, target); err != nil {
			return err
		}
	}
	written := source{&yaml.Node{Kind: yaml.MappingNode, Content: pairs}}
	for _, f := range fields {
		if f.required && !written.has(f.key) {
			return fmt.Errorf("the key %q is missing", f.key)
		}
	}
	return nil
}

// misplaced says so if an unknown key is a binding's, and was written at the top level.
func misplaced(key string, top bool) string {
	if top && slices.ContainsFunc(fieldsOf(reflect.TypeFor[Binding]()), func(f field) bool { return f.key == key }) {
		return fmt.Sprintf(", but %q is a key of a binding, so it may belong in an item under bindings", key)
	}
	return ""
}

func (l *loader) decodeMap(n *yaml.Node, v reflect.Value) error {
	pairs, err := l.pairs(n)
	if err != nil {
		return err
	}
	v.Set(reflect.MakeMapWithSize(v.Type(), len(pairs)/2))
	for i := 0; i < len(pairs); i += 2 {
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		if err := l.decode(pairs[i], "key", key); err != nil {
			return err
		}
		if v.MapIndex(key).IsValid() {
			return errorAt(pairs[i], "%q is another spelling of an earlier key", pairs[i].Value)
		}
		if err := l.decode(pairs[i+1], pairs[i].Value, value); err != nil {
			return err
		}
		v.SetMapIndex(key, value)
	}
	return nil
}

// pairs returns a mapping's keys and values in turn, with "<<" merges applied.
func (l *loader) pairs(n *yaml.Node) ([]*yaml.Node, error) {
	if isNull(n) {
		return nil, nil
	}
	if n.Kind != yaml.MappingNode {
		return nil, fmt.Errorf("expected keys with values, as in \"key: value\", not %s", describe(n))
	}
	l.depth++
	defer func() { l.depth-- }()
	if l.budget -= len(n.Content); l.budget < 0 || l.depth > maxDepth {
		return nil, errors.New("aliases expand too far, or values nest too deeply")
	}
	var merges []*yaml.Node
	pairs := make([]*yaml.Node, 0, len(n.Content))
	lines := map[string]int{}
	for i := 0; i < len(n.Content); i += 2 {
		key, value := resolveAlias(n.Content[i]), n.Content[i+1]
		if key.Kind != yaml.ScalarNode {
			return nil, errorAt(key, "a key must be plain text, not %s", describe(key))
		}
		if line, twice := lines[key.Value]; twice {
			return nil, errorAt(key, "the key %q is already set on line %d", key.Value, line)
		}
		lines[key.Value] = key.Line
		switch {
		case key.Tag != "!!merge":
			pairs = append(pairs, key, value)
		case value.Kind == yaml.SequenceNode:
			merges = value.Content
		default:
			merges = []*yaml.Node{value}
		}
	}
	for _, merge := range merges {
		merged, err := l.pairs(resolveAlias(merge))
		if err != nil {
			return nil, err
		}
		for i := 0; i < len(merged); i += 2 {
			if _, set := lines[merged[i].Value]; !set {
				lines[merged[i].Value] = merged[i].Line
				pairs = append(pairs, merged[i], merged[i+1])
			}
		}
	}
	return pairs, nil
}

func resolveAlias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

func isBlank(n *yaml.Node) bool {
	return isNull(n) || n.Kind == yaml.SequenceNode && len(n.Content) == 0 || n.Kind == yaml.ScalarNode && n.Value == ""
}

func takesAnyValue(t reflect.Type) bool {
	return t == reflect.TypeFor[yaml.Node]() || t == reflect.TypeFor[*yaml.Node]()
}

func describe(n *yaml.Node) string {
	switch {
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case n.Kind == yaml.MappingNode:
		return "keys with values"
	case isNull(n):
		return "nothing"
	}
	return "a single value"
}

func sortedKeys[K ~string, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
