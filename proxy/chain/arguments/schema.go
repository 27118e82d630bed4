package arguments

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// What a schema may cost. A server writes it, and a reviewer cannot be expected
// to see that one takes exponential time.
const (
	maxSchemaValues = 20_000
	baseSteps       = 100_000
	stepsPerByte    = 16
	maxKept         = 250_000
	patternTime     = 2 * time.Second
	patternStack    = 8 << 20 // words
	maxPatternBytes = 64 << 10
	// Steps differ in cost, so there is a limit on time too, far above what honest work takes.
	baseTime    = 10 * time.Second
	timePerByte = 4 * time.Microsecond
)

var errTooCostly = errors.New("checking these arguments against it takes too much work")

// A Schema is a tool's reviewed input schema. It is safe for concurrent use.
type Schema struct {
	source []byte
	// The library has no per-call state, so each call borrows a compiled copy
	// that has a meter of its own.
	copies sync.Pool
	// compiling makes calls wait for a copy to come back, and not all compile at once.
	compiling sync.Mutex
}

// Compile reads a schema of draft 4, 6, 7, 2019-09 or 2020-12. It fetches nothing.
func Compile(source []byte) (*Schema, error) {
	s := &Schema{source: source}
	c, err := s.borrow()
	if err != nil {
		return nil, err
	}
	s.copies.Put(c)
	return s, nil
}

// compiled is one copy of a Schema.
type compiled struct {
	root *jsonschema.Schema
	// outline is nil if a subschema could mean something else when judged alone.
	outline  *outline
	defaults map[*jsonschema.Schema]*fallback
	// ordered holds the names of a subschema's fields, once they have been needed.
	ordered  map[*jsonschema.Schema][]string
	fuel     int
	deadline time.Time
	ticks    int
	// kept bounds how many faults and member names the library holds at this moment.
	kept int
	// failed is the collection whose further members need no check.
	failed place
	// These are set if the schema has unevaluatedProperties, and unevaluatedItems.
	tracksFields, tracksItems bool
}

func (s *Schema) borrow() (*compiled, error) {
	if c, ok := s.copies.Get().(*compiled); ok {
		return c, nil
	}
	s.compiling.Lock()
	defer s.compiling.Unlock()
	if c, ok := s.copies.Get().(*compiled); ok {
		return c, nil
	}
	document, err := decode(s.source, maxSchemaValues)
	if err != nil {
		return nil, fmt.Errorf("it holds %w", err)
	}
	c := &compiled{defaults: map[*jsonschema.Schema]*fallback{}, ordered: map[*jsonschema.Schema][]string{}}
	var subschemas []*jsonschema.Schema
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(noLoader{})
	compiler.UseRegexpEngine(c.compilePattern)
	compiler.AssertVocabs()
	compiler.RegisterVocabulary(&jsonschema.Vocabulary{
		URL: "urn:waybill:meter",
		Compile: func(ctx *jsonschema.CompilerContext, keywords object) (jsonschema.SchemaExt, error) {
			subschema := ctx.Enqueue(nil)
			subschemas = append(subschemas, subschema)
			if given := keywords["default"]; given != nil {
				c.defaults[subschema] = &fallback{raw: slices.Clip(encode(given))}
			}
			return nil, nil
		},
	})
	const location, blankLocation = "waybill://tool/inputSchema", "waybill://blank/"
	if err := errors.Join(compiler.AddResource(location, document), compiler.AddResource(blankLocation, true)); err != nil {
		return nil, err
	}
	if c.root, err = compiler.Compile(location); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(subschemas, func(s *jsonschema.Schema) bool { return s.DynamicAnchor != "" || s.RecursiveAnchor }) {
		c.outline = outlineOf(c.root)
	}
	blank := compiler.MustCompile(blankLocation)
	for _, s := range subschemas {
		c.tracksFields, c.tracksItems = c.tracksFields || s.UnevaluatedProperties != nil, c.tracksItems || s.UnevaluatedItems != nil
		// The library checks a format before it descends, which makes that the place
		// for the meter. Real formats are annotations, as 2020-12 has them.
		s.Format = &jsonschema.Format{Name: "metered", Validate: c.meter(s, blank)}
		c.guardMembers(s, blank)
	}
	return c, nil
}

type noLoader struct{}

func (noLoader) Load(string) (value, error) {
	return nil, errors.New("it is neither a part of this schema nor a known dialect, and Waybill fetches no schema")
}

// allow starts the meter for arguments of the given size.
func (c *compiled) allow(size int) {
	c.fuel, c.kept, c.ticks = baseSteps+stepsPerByte*size, 0, 0
	c.deadline = time.Now().Add(baseTime + timePerByte*time.Duration(size))
}

// step is one step outside the library, which then holds nothing.
func (c *compiled) step() error {
	c.kept = 0
	return c.spend(1)
}

func (c *compiled) spend(steps int) error {
	c.fuel -= steps
	if c.ticks++; c.kept > maxKept || c.ticks%16 == 0 && time.Now().After(c.deadline) {
		c.fuel = -1
	}
	if c.exhausted() {
		return errTooCostly
	}
	return nil
}

// exhausted reports that the meter ran out, after which no verdict means anything.
func (c *compiled) exhausted() bool { return c.fuel < 0 }

// A pattern is an ECMA-262 expression. Those can backtrack, so their time and memory are metered.
type pattern struct {
	*regexp2.Regexp
	meter *compiled
}

func (c *compiled) compilePattern(source string) (jsonschema.Regexp, error) {
	if len(source) > maxPatternBytes {
		return nil, fmt.Errorf("it is over %d bytes", maxPatternBytes)
	}
	re, err := regexp2.Compile(source, regexp2.ECMAScript|regexp2.Unicode, regexp2.OptionMaxBacktrackingStackSize(patternStack))
	if err != nil {
		return nil, err
	}
	re.MatchTimeout = patternTime
	return pattern{re, c}, nil
}

func (p pattern) MatchString(text string) bool {
	if p.meter.exhausted() {
		return false
	}
	matched, err := p.Regexp.MatchString(text)
	if err != nil || time.Now().After(p.meter.deadline) {
		p.meter.fuel = -1
	}
	return matched
}
