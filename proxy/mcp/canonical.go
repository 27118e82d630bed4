package mcp

import (
	"bytes"
	"fmt"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// maxPlainZeros is how many trailing zeros a whole number may have and still
// be written without an exponent. Many servers read an exponent as a float.
const maxPlainZeros = 40

// Canonical returns the one spelling of a JSON value. It is RFC 8785, except
// that no number is rounded to a double: each keeps its exact decimal value,
// and a whole number is written in plain digits unless it ends in more than 40
// zeros. Repeated names and invalid Unicode are errors.
func Canonical(value jsontext.Value) (jsontext.Value, error) {
	sorted, err := jsontext.AppendFormat(nil, value, jsontext.ReorderRawObjects(true), jsontext.PreserveRawStrings(false))
	if err != nil {
		return nil, err
	}
	out := make([]byte, 0, len(sorted))
	for start := 0; start < len(sorted); {
		end := start + 1
		switch c := sorted[start]; {
		case c == '"':
			for ; sorted[end] != '"'; end++ {
				if sorted[end] == '\\' {
					end++
				}
			}
			end++
			out = append(out, sorted[start:end]...)
		case c == '-' || '0' <= c && c <= '9':
			for end < len(sorted) && sorted[end] != ',' && sorted[end] != ']' && sorted[end] != '}' {
				end++
			}
			if out, err = AppendNumber(out, sorted[start:end]); err != nil {
				return nil, err
			}
		default:
			out = append(out, c)
		}
		start = end
	}
	return out, nil
}

// AppendNumber lays a valid JSON number's exact digits out as ECMAScript does a double's.
func AppendNumber(out, number []byte) ([]byte, error) {
	if len(number) <= maxPlainZeros && number[0] > '0' && !bytes.ContainsAny(number, ".eE") {
		return append(out, number...), nil
	}
	mantissa, negative := bytes.CutPrefix(number, []byte("-"))
	var exponent int64
	if i := bytes.IndexAny(mantissa, "eE"); i >= 0 {
		var err error
		if exponent, err = strconv.ParseInt(string(mantissa[i+1:]), 10, 64); err != nil {
			return nil, exponentError(string(number))
		}
		mantissa = mantissa[:i]
	}
	whole, fraction, _ := bytes.Cut(mantissa, []byte("."))
	significant := bytes.TrimLeft(append(whole[:len(whole):len(whole)], fraction...), "0")
	digits := bytes.TrimRight(significant, "0")
	if len(digits) == 0 {
		return append(out, '0'), nil
	}
	// The value is 0.digits × 10^point.
	point, count := exponent+int64(len(significant)-len(fraction)), int64(len(digits))
	if point > 1e9 || point < -1e9 {
		return nil, exponentError(string(number))
	}
	if negative {
		out = append(out, '-')
	}
	zeros := func(n int64) []byte { return bytes.Repeat([]byte("0"), int(n)) }
	switch {
	case count <= point && point-count <= maxPlainZeros:
		return append(append(out, digits...), zeros(point-count)...), nil
	case 0 < point && point < count:
		return append(append(append(out, digits[:point]...), '.'), digits[point:]...), nil
	case -6 < point && point <= 0:
		return append(append(append(out, "0."...), zeros(-point)...), digits...), nil
	}
	out = append(out, digits[0])
	if count > 1 {
		out = append(append(out, '.'), digits[1:]...)
	}
	return fmt.Appendf(out, "e%+d", point-1), nil
}

func exponentError(number string) error {
	return fmt.Errorf("the exponent of %.40s is beyond a billion", number)
}

// Equal reports whether a and b are two spellings of one JSON value.
func Equal(a, b jsontext.Value) bool {
	if bytes.Equal(a, b) {
		return true
	}
	x, errA := Canonical(a)
	y, errB := Canonical(b)
	return errA == nil && errB == nil && bytes.Equal(x, y)
}
