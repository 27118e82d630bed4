package visible

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
)

var samples = map[string]string{
	"plain: a\\b 'c' \"d\"": "plain: a\\b 'c' \"d\"",
	"bücher 本 😀":            "bücher 本 😀",
	"\x1b[2J\r\n\t\x00\x7f": `\x1b[2J\r\n\t\x00\x7f`,
	"\u009b31m":             `\u009b31m`,
	"gnp.\u202eexe":         `gnp.\u202eexe`,
	"a\u200bb\u00a0c\u2028": `a\u200bb\u00a0c\u2028`,
	"tag\U000e0041":         `tag\U000e0041`,
	"x\ufe0f\u3164\u2800":   `x\ufe0f\u3164\u2800`,
	"cut \xe2\x80":          `cut \xe2\x80`,
}

func TestLineSpellsOutWhatCannotBeSeen(t *testing.T) {
	for text, want := range samples {
		if got := Line(text); got != want {
			t.Errorf("Line(%+q) = %s, want %s", text, got, want)
		}
	}
	if got := Block("a\r\n\tb"); got != "a\\r\n\tb" {
		t.Errorf("Block gave %q", got)
	}
}

func FuzzNothingHiddenIsLeft(f *testing.F) {
	for text := range samples {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if line := Line(text); !utf8.ValidString(line) || strings.ContainsFunc(line, Hidden) {
			t.Errorf("Line(%+q) = %+q", text, line)
		}
		encoded, err := json.Marshal(text)
		if err != nil {
			return
		}
		shown, decoded := JSON(string(encoded)), ""
		if err := json.Unmarshal([]byte(shown), &decoded); err != nil || decoded != text || strings.ContainsFunc(shown, Hidden) {
			t.Errorf("JSON(%s) = %+q, %v", encoded, shown, err)
		}
	})
}
