package mcp

import (
	"math"
	"math/big"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

func TestCanonical(t *testing.T) {
	for input, want := range map[string]string{
		` { "b" : [ 2, 1 ] , "a" : null } `: `{"a":null,"b":[2,1]}`,
		`{"\ud83d\ude00":1,"\ufb33":2}`:     "{\"\U0001F600\":1,\"\ufb33\":2}",
		`"\u0041\/\u000a\u001f\" 1.0"`:      `"A/\n\u001f\" 1.0"`,
		`["\\",1.0]`:                        `["\\",1]`,
		`[1.0,1e0,10e-1,0.1E+1]`:            `[1,1,1,1]`,
		`[-0,0.0,-0e99]`:                    `[0,0,0]`,
		`9007199254740993`:                  `9007199254740993`,
		`-1234567890123456789012345678900`:  `-1234567890123456789012345678900`,
		`0.10000000000000000000000001`:      `0.10000000000000000000000001`,
		`[4.50,0.000001,0.0000001,-25e-9]`:  `[4.5,0.000001,1e-7,-2.5e-8]`,
		`1e21`:                              `1000000000000000000000`,
		`[1e41,12e998,1e-999]`:              `[1e+41,1.2e+999,1e-999]`,
	} {
		if got, err := Canonical(jsontext.Value(input)); err != nil || string(got) != want {
			t.Errorf("Canonical(%s) = %s, %v; want %s", input, got, err, want)
		}
	}
	for _, input := range []string{``, `{"a":1,"\u0061":2}`, `"\ud800"`, "\"\xff\"", `1e99999999999999999999`, `10e9223372036854775807`, `1 2`, `01`} {
		if got, err := Canonical(jsontext.Value(input)); err == nil {
			t.Errorf("Canonical(%q) = %s, want an error", input, got)
		}
	}
}

func TestCanonicalAgreesWithRFC8785OnDoublesBelow1e21(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		f := random.NormFloat64() * math.Pow(10, float64(random.IntN(60)-40))
		want := jsontext.Value(strconv.FormatFloat(f, 'e', -1, 64))
		got, err := Canonical(want)
		if err != nil || want.Canonicalize() != nil || string(got) != string(want) {
			t.Fatalf("%v: got %s, %v; RFC 8785 gives %s", f, got, err, want)
		}
	}
}

func FuzzCanonical(f *testing.F) {
	for _, seed := range []string{`{"b":[1.50,-0],"a":"\u00e9"}`, `9007199254740993`, `1.25e-7`, `120e39`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		once, err := Canonical(jsontext.Value(input))
		if err != nil {
			return
		}
		if twice, err := Canonical(once); err != nil || string(twice) != string(once) {
			t.Fatalf("%s became %s, and then %s, %v", input, once, twice, err)
		}
		if _, exponent, _ := strings.Cut(strings.ToLower(input), "e"); once.Kind() == '0' && len(exponent) < 5 {
			before, _ := new(big.Rat).SetString(strings.TrimSpace(input))
			if after, _ := new(big.Rat).SetString(string(once)); before.Cmp(after) != 0 {
				t.Fatalf("%s became %s", input, once)
			}
		}
	})
}
