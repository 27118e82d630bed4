package arguments

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/receipts/quickjson"
)

// Rule names the canonical rule that docs/arguments.md publishes.
const Rule = "waybill-canonical/1"

// A Contract is all that decides how a tool's arguments are read.
type Contract struct {
	Tool           string
	Schema         *Schema
	SchemaDigest   string
	AdapterVersion string
	// Rules are the policy's, by dotted path.
	Rules map[string]*policy.Argument
	// Allowed and Forbidden are the manifest's.
	Allowed   map[string]jsontext.Value
	Forbidden []string
	// Reserve, if set, is told of the memory that many values take once decoded.
	Reserve func(n int64) (release func(), err error)
	// Room is the most that Reserve could ever grant.
	Room int64
}

// fieldsUnder lists the fields of the object at path that a rule or the manifest names.
func (c *Contract) fieldsUnder(path string) (names []string) {
	if len(c.Rules)+len(c.Forbidden)+len(c.Allowed) == 0 {
		return nil
	}
	if path != "" {
		path += "."
	}
	add := func(named, under string) {
		if rest, ok := strings.CutPrefix(named, under); ok {
			name, _, _ := strings.Cut(rest, ".")
			names = append(names, name)
		}
	}
	for named := range c.Rules {
		add(named, path)
	}
	for _, named := range appendKeys(slices.Clip(c.Forbidden), c.Allowed) {
		add(unmarked(named), unmarked(path))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// forbids reports whether the manifest forbids the field at path. A forbidden
// path leads through arrays, whether or not it marks them.
func (c *Contract) forbids(path string) bool {
	return slices.ContainsFunc(c.Forbidden, func(forbidden string) bool { return unmarked(forbidden) == unmarked(path) })
}

func unmarked(path string) string { return strings.ReplaceAll(path, "[]", "") }

// Normalize builds the canonical request for a call's input. With an error,
// which is a *denial.Error, it returns what it had found so far.
func (c *Contract) Normalize(input jsontext.Value, lookup Lookup) (*chain.Canonical, error) {
	w, r := walks.Get().(*walk), &chain.Canonical{}
	defer w.end()
	w.contract, w.lookup, w.tab.reserve, w.steps = c, lookup, c.Reserve, make([]receipts.Transformation, 0, 4)
	err := w.run(input, r)
	r.Steps = w.steps
	if _, worded := errors.AsType[*denial.Error](err); err != nil && !worded {
		return r, unusable(err)
	}
	return r, err
}

func unusable(err error) error {
	return denial.UnusableSchema.Hintf("the tool's reviewed schema cannot be used: %s", clip(err.Error(), 400))
}

func (w *walk) run(input jsontext.Value, r *chain.Canonical) error {
	// The input's own values take half of the room at most, so a call that comes alone fits.
	w.tab.room = max(0, w.contract.Room-int64(len(input))) / 2
	root, err := w.tab.decode(input, maxValues)
	w.tab.room = math.MaxInt64
	if _, worded := errors.AsType[*denial.Error](err); worded {
		return err
	} else if err != nil {
		return w.refuse(denial.InvalidArguments, "", nil, "the arguments cannot be read: %v", err)
	}
	const roomForDefaults = 64
	r.Arguments = appendValue(make([]byte, 0, len(input)+roomForDefaults), root)
	r.InputDigest = receipts.Digest(r.Arguments)
	if w.compiled, err = w.contract.Schema.borrow(); err != nil {
		return err
	}
	defer w.contract.Schema.copies.Put(w.compiled)
	w.allow(len(input))

	top := shape{{w.root, true}}
	if err = w.visit("", root, top); err == nil {
		if err = w.validate(root); err != nil {
			location, words := firstFault(err)
			err = w.refuse(denial.InvalidArguments, w.fieldAt(location, root, top), nil, "the arguments do not fit the tool's reviewed schema: %s", words)
		}
	}
	if err == nil {
		err = w.noteSupplied(root, w.expand(top, root))
	}
	if w.exhausted() {
		return errTooCostly
	}
	if err != nil {
		return err
	}
	if r.ArgumentsDigest = r.InputDigest; w.changed {
		r.Arguments = appendValue(r.Arguments[:0], root)
		r.ArgumentsDigest = receipts.Digest(r.Arguments)
	}
	w.contract.seal(r, root, w.steps)
	return w.checkAllowed(root)
}

// fieldAt names a location in v for the log, without the names that are the caller's data.
func (w *walk) fieldAt(location []string, v value, s shape) (path string) {
	for _, name := range location {
		s = w.expand(s, v)
		switch outer := v.(type) {
		case array:
			i, _ := strconv.Atoi(name) // the validator wrote it
			v, s = outer[i], s.item(i)
		case object:
			field := s.declared(name)
			if v = outer[name]; field == nil {
				field, _ = s.freeForm(name)
				if !slices.Contains(w.contract.fieldsUnder(path), name) {
					name = anyName
				}
			}
			s = field
		}
		path = join(path, name)
	}
	return path
}

// noteSupplied accounts for the declared and ruled fields that came as they are.
func (w *walk) noteSupplied(root value, top shape) error {
	paths := w.names(top)
	for _, path := range sortedKeys(w.contract.Rules) {
		if slices.Contains(paths, path) {
			continue
		}
		if !w.declares(top, root, path) {
			return denial.UnusableSchema.Hintf("the policy has a rule for the argument %q, which the tool's reviewed schema does not have; a person must correct the rule", path)
		}
		paths = append(paths, path)
	}
	for _, path := range paths {
		explained := slices.ContainsFunc(w.steps, func(t receipts.Transformation) bool {
			return t.Field == path || isDefault(t) && within(path, t.Field)
		})
		v, present := at(root, path)
		if fields, _ := root.(object); !present {
			v, present = fields[path] // a declared name may itself hold a dot
		}
		switch rule := w.contract.Rules[path]; {
		case explained:
		case present && rule != nil && rule.Boundary:
			w.steps = append(w.steps, receipts.Transformation{Field: path, Action: receipts.Supplied, Output: encode(v)})
		case present:
			w.steps = append(w.steps, receipts.Transformation{Field: path, Action: receipts.Supplied})
		case rule != nil && rule.Boundary:
			w.steps = append(w.steps, receipts.Transformation{Field: path, Action: receipts.Omitted})
		}
	}
	return nil
}

// declares reports whether the schema has room for the field at path.
func (w *walk) declares(s shape, v value, path string) bool {
	name, rest, nested := strings.Cut(path, ".")
	field, allowed := s.field(name)
	inner, present := at(v, name)
	if !allowed || !nested || !present {
		return allowed
	}
	return w.declares(w.expand(field, inner), inner, rest)
}

func isDefault(t receipts.Transformation) bool {
	return t.Action == receipts.AppliedServerDefault || t.Action == receipts.AppliedPolicyDefault
}

// checkAllowed holds the final values against those that the manifest fixes.
func (w *walk) checkAllowed(root value) error {
	for _, path := range sortedKeys(w.contract.Allowed) {
		allowed, spellings := w.contract.Allowed[path], map[string]bool{}
		choices, _ := mcp.ParseArray(allowed)
		for _, choice := range append(choices, allowed) {
			canonical, _ := mcp.Canonical(choice) // what has no canonical form matches nothing
			spellings[string(canonical)] = true
		}
		for _, v := range appendAllAt(nil, root, unmarked(path)) {
			if actual := encode(v); !spellings[string(actual)] {
				return w.refuse(denial.ArgumentNotAllowed, path, actual, "the tool's manifest allows only %s for %q, and this call comes to %s", brief(allowed), path, brief(actual))
			}
		}
	}
	return nil
}

// seal finds the boundary and the resources, and writes the canonical request.
func (c *Contract) seal(r *chain.Canonical, root value, steps []receipts.Transformation) {
	for _, path := range sortedKeys(c.Rules) {
		rule := c.Rules[path]
		v, _ := at(root, path)
		if rule.Resolve != nil || rule.Lookup != nil {
			r.Resources = append(r.Resources, mcp.Member{Name: path, Value: encode(v)})
		}
		if !rule.Boundary {
			continue
		}
		if r.Boundary == nil {
			r.Boundary = map[string]jsontext.Value{}
		}
		r.Boundary[path] = encode(v)
		// A server gives a missing or blank value a meaning that nobody has seen.
		if v == nil || v == "" || slices.ContainsFunc(steps, func(t receipts.Transformation) bool {
			return isDefault(t) && (within(path, t.Field) || within(t.Field, path))
		}) {
			r.Defaulted = append(r.Defaulted, path)
		}
	}
	// The arguments may be large, and only a review needs them inside the request.
	before, after := c.frame(make([]byte, 0, 256), r.Defaulted)
	r.Digest = receipts.Digest(before, r.Arguments, after)
	r.Request = func() jsontext.Value {
		before, after := c.frame(nil, r.Defaulted)
		return slices.Concat(before, r.Arguments, after)
	}
}

// frame writes, in room, what the canonical request has on either side of the arguments.
func (c *Contract) frame(room []byte, defaulted []string) (before, after []byte) {
	before = append(quickjson.AppendQuote(append(room, `{"adapter_version":`...), c.AdapterVersion), `,"arguments":`...)
	after = append(before[len(before):], `,"defaulted":[`...)
	for i, path := range defaulted {
		if i > 0 {
			after = append(after, ',')
		}
		after = quickjson.AppendQuote(after, path)
	}
	after = quickjson.AppendQuote(append(after, `],"rule":"`+Rule+`","schema_digest":`...), c.SchemaDigest)
	return before, append(quickjson.AppendQuote(append(after, `,"tool":`...), c.Tool), '}')
}
