package arguments

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/receipts"
)

// maxDepth stops a schema whose defaults contain themselves.
const maxDepth = 256

// anyName stands in the log for a key of a map, which is the caller's data.
const anyName = "*"

// A walk makes one call's arguments explicit, in place.
type walk struct {
	*compiled
	contract *Contract
	lookup   Lookup
	tab      tab
	// steps tells where each field came from, with the values.
	steps []receipts.Transformation
	noted map[step]bool
	// changed is false while the input is still the canonical form.
	changed bool
	depth   int
}

var walks = sync.Pool{New: func() any { return &walk{noted: map[step]bool{}} }}

// end gives up what the walk holds.
func (w *walk) end() {
	w.tab.release()
	if len(w.noted) <= 64 {
		clear(w.noted)
		*w = walk{noted: w.noted}
		walks.Put(w)
	}
}

type step struct {
	field  string
	action receipts.Action
}

// note records a change. Inside an array, the first element stands for all.
func (w *walk) note(t receipts.Transformation) {
	w.changed = true
	if !w.noted[step{t.Field, t.Action}] {
		w.noted[step{t.Field, t.Action}] = true
		w.steps = append(w.steps, t)
	}
}

// refuse records why a field stops the call, and words the denial.
func (w *walk) refuse(cause denial.Cause, field string, input jsontext.Value, format string, args ...any) *denial.Error {
	field, action := clip(field, 128), receipts.RejectedValue
	if cause == denial.UnknownField {
		action = receipts.RejectedField
	}
	w.note(receipts.Transformation{Field: field, Action: action, Input: input})
	return denial.With(cause.Hintf(format, args...), struct {
		Error      string         `json:"error"`
		Field      string         `json:"field,omitzero"`
		Input      jsontext.Value `json:"input,omitzero"`
		Dispatched bool           `json:"dispatched"`
	}{Error: "argument_normalization_failed", Field: field, Input: brief(input)})
}

func join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

// visit normalises whatever lies inside v.
func (w *walk) visit(path string, v value, s shape) error {
	if w.depth++; w.depth > maxDepth || w.exhausted() {
		return errTooCostly
	}
	defer func() { w.depth-- }()
	switch v := v.(type) {
	case object:
		return w.visitObject(path, v, s)
	case array:
		s, path = w.expand(s, v), path+"[]"
		for i, item := range v {
			if isContainer(item) {
				if err := w.visit(path, item, s.item(i)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func isContainer(v value) bool {
	switch v.(type) {
	case object, array:
		return true
	}
	return false
}

func (w *walk) visitObject(path string, fields object, s shape) error {
	ruled := w.contract.fieldsUnder(path)
	for _, name := range ruled {
		if err := w.gather(join(path, name), name, fields); err != nil {
			return err
		}
	}
	s = w.expand(s, fields)
	declared := w.names(s)
	known := append(slices.Clip(declared), ruled...)
	// A scalar in a declared field is left to the schema, unless a rule or the manifest may speak of it.
	open := make([]string, 0, 8)
	for name, v := range fields {
		if _, listed := slices.BinarySearch(declared, name); !listed || isContainer(v) || len(ruled) > 0 {
			open = append(open, name)
		}
	}
	slices.Sort(open)
	for _, name := range open {
		field, inner := s.declared(name), join(path, name)
		if w.contract.forbids(inner) {
			return w.refuse(denial.ArgumentNotAllowed, inner, encode(fields[name]), "the tool's manifest forbids the argument %q; leave it out", inner)
		}
		if field == nil {
			var allowed bool
			field, allowed = s.freeForm(name)
			if meant, ok := w.lookalike(name, known); ok {
				return w.refuse(denial.UnknownField, inner, nil, "%q differs only in case from the argument %q", clip(name, 128), meant)
			}
			if !allowed && slices.ContainsFunc(s, func(p part) bool { return p.PatternProperties != nil }) {
				return w.refuse(denial.UnknownField, join(path, anyName), nil, "the name %q fits no argument or pattern of the reviewed schema", clip(inner, 128))
			}
			if !allowed {
				return w.refuse(denial.UnknownField, inner, nil, "the reviewed schema has no argument %q and the policy has no such alias; it has: %s",
					clip(inner, 128), clip(strings.Join(declared, ", "), 1000))
			}
			if !slices.Contains(ruled, name) {
				inner = join(path, anyName)
			}
		}
		if err := w.visit(inner, fields[name], field); err != nil {
			return err
		}
	}
	for _, name := range known {
		if _, present := fields[name]; !present {
			if err := w.fill(join(path, name), name, fields, s); err != nil {
				return err
			}
		}
	}
	return nil
}

// gather brings every spelling of a field under its name, with its final value.
func (w *walk) gather(path, name string, fields object) error {
	rule := w.contract.Rules[path]
	if rule == nil {
		return nil
	}
	var final value
	first := ""
	for _, spelling := range append([]string{name}, rule.Aliases...) {
		input, present := fields[spelling]
		if !present {
			continue
		}
		if spelling != name {
			delete(fields, spelling)
			w.note(receipts.Transformation{Field: path, Action: receipts.RenamedAlias, Alias: spelling, Input: encode(input), Output: encode(input)})
		}
		output, err := w.translate(path, rule, input)
		if err != nil {
			return err
		}
		if first != "" && !equal(final, output) {
			return w.refuse(denial.ConflictingAliases, path, encode(input), "%q and %q name one argument and disagree; give only %q", first, spelling, name)
		}
		first, final = spelling, output
	}
	if first != "" {
		fields[name] = final
	}
	return nil
}

// fill gives an omitted field the policy's default, or else the schema's, if that is valid.
func (w *walk) fill(path, name string, fields object, s shape) error {
	field := s.declared(name)
	given, rule, action := w.fallback(field), w.contract.Rules[path], receipts.AppliedServerDefault
	if rule != nil && rule.Default != "" {
		given, action = &fallback{raw: []byte(rule.Default)}, receipts.AppliedPolicyDefault
	}
	if given == nil || w.contract.forbids(path) {
		return nil
	}
	// What defaults add is paid for, so that a short input cannot become a huge one.
	if w.fuel -= len(given.raw) / 4; w.exhausted() {
		return errTooCostly
	}
	plain := rule == nil && len(field) == 1
	if plain && given.fits == field[0] {
		w.note(receipts.Transformation{Field: path, Action: action, Input: null, Output: given.raw})
		fields[name] = given.scalar
		return w.tab.add(valueBytes + len(given.raw))
	}
	v, err := w.tab.decode(given.raw, maxSchemaValues)
	if err = cmp.Or(err, w.tab.add(len(given.raw))); err != nil {
		return err
	}
	mark := len(w.steps)
	w.note(receipts.Transformation{Field: path, Action: action, Input: null, Output: encode(v)})
	if rule != nil {
		v, err = w.translate(path, rule, v)
	}
	if err == nil {
		err = w.visit(path, v, field)
	}
	switch {
	case err == nil && v != nil && field.validate(v) == nil:
		if fields[name] = v; plain && !isContainer(v) && !w.exhausted() {
			given.scalar, given.fits = v, field[0]
		}
	case err != nil && !denial.UnknownField.In(err):
		return err
	default:
		for _, undone := range w.steps[mark:] {
			delete(w.noted, step{undone.Field, undone.Action})
		}
		w.steps = w.steps[:mark]
	}
	return nil
}

// translate applies a rule's value map, coercion and resolution to a value, or
// to each element of an array.
func (w *walk) translate(path string, rule *policy.Argument, v value) (value, error) {
	for _, stage := range []struct {
		declared bool
		action   receipts.Action
		apply    func(path string, rule *policy.Argument, v value) (value, error)
	}{
		{rule.Values != nil, receipts.MappedValue, w.mapValue},
		{rule.Coerce != "", receipts.CoercedType, w.coerce},
		{rule.Resolve != nil, receipts.ResolvedFromTable, w.resolve},
		{rule.Lookup != nil, receipts.ResolvedByLookup, w.lookUp},
	} {
		if !stage.declared || v == nil {
			continue
		}
		before := encode(v)
		items, isArray := v.(array)
		if !isArray {
			items = array{v}
		}
		if stage.action == receipts.ResolvedByLookup && len(items) > maxLookups {
			return nil, w.refuse(denial.LookupFailed, path, nil, "one argument may need at most %d lookups, and this needs %d", maxLookups, len(items))
		}
		for i := range items {
			var err error
			if items[i], err = stage.apply(path, rule, items[i]); err != nil {
				return nil, err
			}
		}
		if !isArray {
			v = items[0]
		}
		if after := encode(v); string(after) != string(before) {
			w.note(receipts.Transformation{Field: path, Action: stage.action, Input: before, Output: after})
		}
	}
	return v, nil
}

func (w *walk) mapValue(_ string, rule *policy.Argument, v value) (value, error) {
	if text, ok := v.(string); ok {
		if mapped, ok := rule.Values[text]; ok {
			return decode([]byte(mapped), maxSchemaValues)
		}
	}
	return v, nil
}

// coerce converts between a string and the scalar that it spells in JSON.
// Whatever else it is given is left for the schema to judge.
func (w *walk) coerce(path string, rule *policy.Argument, v value) (value, error) {
	text, isText := v.(string)
	if rule.Coerce == policy.CoerceString {
		if isText || isContainer(v) || v == nil {
			return v, nil
		}
		return string(encode(v)), nil
	}
	if !isText {
		return v, nil
	}
	if raw := jsontext.Value(text); raw.IsValid() && text == strings.TrimSpace(text) {
		kind := raw.Kind()
		if rule.Coerce == policy.CoerceNumber && kind == '0' || rule.Coerce == policy.CoerceBoolean && (kind == 't' || kind == 'f') {
			if scalar, err := decode(raw, 1); err == nil {
				return scalar, nil
			}
		}
	}
	return nil, w.refuse(denial.InvalidArguments, path, encode(v), "%q is not a %s as JSON writes one", clip(text, 128), rule.Coerce)
}

// resolve takes a name from the table, or an id that the table leads to.
func (w *walk) resolve(path string, rule *policy.Argument, v value) (value, error) {
	if name, ok := v.(string); ok {
		if id, ok := rule.Resolve[name]; ok {
			return decode([]byte(id), maxSchemaValues)
		}
	}
	raw := encode(v)
	if rule.ResolvesTo(raw) {
		return v, nil
	}
	return nil, w.refuse(denial.UnknownValue, path, raw, "the policy's table for %q has no %s; a person can add it under resolve", path, brief(raw))
}
