package arguments

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/dlclark/regexp2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// What a schema may cost. A server writes it, and a reviewer cannot be expected
// to see that one takes exponential time.
const (
	maxSchemaValues = 20_000
	baseSteps       = 100_000
	stepsPerByte    = 16
	patternTime     = 2 * time.Second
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
	// defaults holds each subschema's default as JSON, so that every use gets a value of its own.
	defaults map[*jsonschema.Schema][]byte
	fuel     int
	deadline time.Time
	// sound holds the long collections in which this call has found no fault.
	sound map[collection]bool
}

func (s *Schema) borrow() (*compiled, error) {
	if c, ok := s.copies.Get().(*compiled); ok {
		return c, nil
	}
	document, err := decode(s.source, maxSchemaValues)
	if err != nil {
		return nil, fmt.Errorf("it holds %w", err)
	}
	c := &compiled{defaults: map[*jsonschema.Schema][]byte{}}
	// The library checks a format before it descends, which makes that the place
	// for the meter. Real formats are annotations, as 2020-12 has them.
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(noLoader{})
	compiler.UseRegexpEngine(c.compilePattern)
	compiler.AssertVocabs()
	compiler.RegisterVocabulary(&jsonschema.Vocabulary{
		URL: "urn:waybill:meter",
		Compile: func(ctx *jsonschema.CompilerContext, keywords object) (jsonschema.SchemaExt, error) {
			subschema := ctx.Enqueue(nil)
			subschema.Format = &jsonschema.Format{Name: "metered", Validate: func(v value) error { return c.enter(subschema, v) }}
			if fallback := keywords["default"]; fallback != nil {
				c.defaults[subschema] = encode(fallback)
			}
			return nil, nil
		},
	})
	const location = "waybill://tool/inputSchema"
	if err := compiler.AddResource(location, document); err != nil {
		return nil, err
	}
	if c.root, err = compiler.Compile(location); err != nil {
		return nil, err
	}
	return c, nil
}

type noLoader struct{}

func (noLoader) Load(string) (value, error) {
	return nil, errors.New("it is neither a part of this schema nor a known dialect, and Waybill fetches no schema")
}

// allow starts the meter for arguments of the given size.
func (c *compiled) allow(size int) {
	c.fuel, c.sound = baseSteps+stepsPerByte*size, nil
	c.deadline = time.Now().Add(baseTime + timePerByte*time.Duration(size))
}

func (c *compiled) step() error {
	if c.fuel--; c.fuel%64 == 0 && time.Now().After(c.deadline) {
		c.fuel = -1
	}
	if c.exhausted() {
		return errTooCostly
	}
	return nil
}

// exhausted reports that the meter ran out, after which no verdict means anything.
func (c *compiled) exhausted() bool { return c.fuel < 0 }

// A pattern is an ECMA-262 expression. Those can backtrack, so their time is metered.
type pattern struct {
	*regexp2.Regexp
	meter *compiled
}

func (c *compiled) compilePattern(source string) (jsonschema.Regexp, error) {
	re, err := regexp2.Compile(source, regexp2.ECMAScript|regexp2.Unicode)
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
