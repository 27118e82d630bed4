package arguments

import (
	"bytes"
	stdjson "encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/receipts/quickjson"
)

// A value is decoded JSON in the form that the schema library takes: nil, bool,
// string, number, array or object.
type (
	value  = any
	object = map[string]value
	array  = []value
	number = stdjson.Number
)

var null = jsontext.Value("null")

// encode writes v as mcp.Canonical would write any spelling of it.
func encode(v value) jsontext.Value { return appendValue(make([]byte, 0, 16), v) }

func appendValue(dst []byte, v value) []byte {
	switch v := v.(type) {
	case string:
		return quickjson.AppendQuote(dst, v)
	case bool:
		return strconv.AppendBool(dst, v)
	case number:
		dst, _ = mcp.AppendNumber(dst, []byte(v)) // parseNumber is the stricter
		return dst
	case array:
		dst = append(dst, '[')
		for i, item := range v {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = appendValue(dst, item)
		}
		return append(dst, ']')
	case object:
		names := appendKeys(make([]string, 0, 8), v)
		slices.SortFunc(names, compareUTF16)
		dst = append(dst, '{')
		for i, name := range names {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = appendValue(append(quickjson.AppendQuote(dst, name), ':'), v[name])
		}
		return append(dst, '}')
	}
	return append(dst, "null"...)
}

// compareUTF16 is the order of RFC 8785. It is that of UTF-8, except that the
// characters from U+E000 to U+FFFF, which start with 0xEE or 0xEF, come last.
func compareUTF16(a, b string) int {
	rank := func(c byte) int {
		if c == 0xEE || c == 0xEF {
			return int(c) + 0x100
		}
		return int(c)
	}
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			return rank(a[i]) - rank(b[i])
		}
	}
	return len(a) - len(b)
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

// appendAllAt appends the fields that a dotted path names in v, through each
// element of any array on the way. Where it finds none, it appends null.
func appendAllAt(found []value, v value, path string) []value {
	if items, _ := v.(array); len(items) > 0 {
		for _, item := range items {
			found = appendAllAt(found, item, path)
		}
		return found
	}
	fields, _ := v.(object)
	name, rest, nested := strings.Cut(path, ".")
	if nested {
		return appendAllAt(found, fields[name], rest)
	}
	return append(found, fields[name])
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
