package arguments

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/mcp"
)

// A decoded value takes many times the memory of its text, and the schema
// library does exact arithmetic on numbers, so both are bounded.
const (
	maxValues      = 1_000_000
	maxNumberScale = 1000
)

// Roughly what decoded JSON takes in memory, beside its text.
const valueBytes, memberBytes, objectBytes = 48, 48, 320

// A tab counts the memory of decoded values, and reserves it a step at a time.
// The first step is free, and so is everything on a nil tab.
type tab struct {
	reserve  func(n int64) (release func(), err error)
	owed     int64
	releases []func()
	// room is how much more is counted. What goes past it is free.
	room int64
}

func (t *tab) add(n int) error {
	const step = 256 << 10
	if t == nil || t.reserve == nil {
		return nil
	}
	counted := min(int64(n), t.room)
	t.room -= counted
	if t.owed += counted; t.owed < step {
		return nil
	}
	release, err := t.reserve(t.owed)
	if err == nil {
		t.owed, t.releases = 0, append(t.releases, release)
	}
	return err
}

func (t *tab) release() {
	for _, release := range t.releases {
		release()
	}
}

type decoder struct {
	jsontext.Decoder
	buffer bytes.Buffer
	left   int
	tab    *tab
}

var decoders = sync.Pool{New: func() any { return new(decoder) }}

// A map finds a repeated name sooner than the library would.
var decoding = jsontext.AllowDuplicateNames(true)

var errTooManyValues = errors.New("too many values")

// decode reads one JSON value that holds at most limit values in all.
func decode(raw []byte, limit int) (value, error) { return (*tab)(nil).decode(raw, limit) }

func (t *tab) decode(raw []byte, limit int) (value, error) {
	d := decoders.Get().(*decoder)
	defer decoders.Put(d)
	defer d.reset(nil, 0, nil)
	d.reset(raw, limit, t)
	v, err := d.next()
	if errors.Is(err, errTooManyValues) {
		return nil, fmt.Errorf("more than %d JSON values", limit)
	}
	if err == nil && len(bytes.TrimLeft(raw[d.InputOffset():], " \t\r\n")) > 0 {
		return nil, errors.New("more text after the JSON value")
	}
	return v, err
}

func (d *decoder) reset(raw []byte, limit int, t *tab) {
	d.buffer, d.left, d.tab = *bytes.NewBuffer(raw), limit, t
	d.Reset(&d.buffer, decoding)
}

func (d *decoder) next() (value, error) {
	if d.left--; d.left < 0 {
		return nil, errTooManyValues
	}
	if err := d.tab.add(valueBytes); err != nil {
		return nil, err
	}
	if d.PeekKind() == '"' {
		// A token's String would go through a long text again, a byte at a time.
		quoted, err := d.ReadValue()
		text, _ := mcp.Text(quoted)
		return text, err
	}
	token, err := d.ReadToken()
	if err != nil {
		return nil, err
	}
	switch token.Kind() {
	case 't', 'f':
		return token.Bool(), nil
	case '0':
		return parseNumber(token.String())
	case '[':
		return d.array()
	case '{':
		return d.object()
	}
	return nil, nil
}

func (d *decoder) array() (value, error) {
	items := array{}
	for d.PeekKind() != ']' {
		item, err := d.next()
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	_, err := d.ReadToken()
	return items, err
}

func (d *decoder) object() (value, error) {
	fields := object{}
	for size := objectBytes; ; size = memberBytes {
		token, err := d.ReadToken()
		if err == nil {
			err = d.tab.add(size)
		}
		if err != nil || token.Kind() == '}' {
			return fields, err
		}
		name, before := token.String(), len(fields)
		if fields[name], err = d.next(); err != nil {
			return nil, err
		}
		if len(fields) == before {
			return nil, fmt.Errorf("one object with %.64q twice", name)
		}
	}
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
