package arguments

import (
	"bytes"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/mcp"
)

// A value is decoded JSON in the form that the schema library takes: nil, bool,
// string, number, array or object.
type (
	value  = any
	object = map[string]value
	array  = []value
	number = stdjson.Number
)

// A decoded value takes many times the memory of its text, and the schema
// library does exact arithmetic on numbers, so both are bounded.
const (
	maxValues      = 1_000_000
	maxNumberScale = 1000
)

// decode reads one JSON value that holds at most limit values in all.
func decode(raw []byte, limit int) (value, error) {
	d := decoder{jsontext.NewDecoder(bytes.NewBuffer(raw)), limit}
	v, err := d.next()
	if errors.Is(err, errTooManyValues) {
		return nil, fmt.Errorf("more than %d JSON values", limit)
	}
	if err == nil && len(bytes.TrimSpace(raw[d.InputOffset():])) > 0 {
		return nil, errors.New("more text after the JSON value")
	}
	return v, err
}

var errTooManyValues = errors.New("too many values")

type decoder struct {
	*jsontext.Decoder
	left int
}

func (d *decoder) next() (value, error) {
	if d.left--; d.left < 0 {
		return nil, errTooManyValues
	}
	token, err := d.ReadToken()
	if err != nil {
		return nil, err
	}
	switch token.Kind() {
	case '"':
		return token.String(), nil
	case 't', 'f':
		return token.Bool(), nil
	case '0':
		return parseNumber(token.String())
	case '[':
		items := array{}
		for d.PeekKind() != ']' {
			item, err := d.next()
			if err != nil {
				return nil, err
			}
			items = append(items, item)
		}
		_, err = d.ReadToken()
		return items, err
	case '{':
		fields := object{}
		for d.PeekKind() != '}' {
			if token, err = d.ReadToken(); err != nil {
				return nil, err
			}
			name := token.String()
			if fields[name], err = d.next(); err != nil {
				return nil, err
			}
		}
		_, err = d.ReadToken()
		return fields, err
	}
	return nil, nil
}

func parseNumber(text string) (number, error) {
	exponent := 0
	if i := strings.IndexAny(text, "eE"); i >= 0 {
		exponent, _ = strconv.Atoi(text[i+1:]) // out of range gives the largest int
	}
	if len(text) > maxNumberScale || exponent > maxNumberScale || exponent < -maxNumberScale {
		return "", fmt.Errorf("a number with more than %d digits, or an exponent beyond that", maxNumberScale)
	}
	return number(text), nil
}

// encode writes v by the canonical rule.
func encode(v value) jsontext.Value {
	raw, err := stdjson.Marshal(v)
	if err == nil {
		raw, err = mcp.Canonical(raw)
	}
	if err != nil {
		panic("arguments: a decoded value does not encode: " + err.Error())
	}
	return raw
}

func equal(a, b value) bool { return bytes.Equal(encode(a), encode(b)) }

// at returns the field that a dotted path names.
func at(v value, path string) (_ value, present bool) {
	for name := range strings.SplitSeq(path, ".") {
		fields, _ := v.(object)
		if v, present = fields[name]; !present {
			break
		}
	}
	return v, present
}

// within reports whether path is outer or lies inside it.
func within(path, outer string) bool {
	rest, ok := strings.CutPrefix(path, outer)
	return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

// clip shortens text that the agent or a server chose.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
