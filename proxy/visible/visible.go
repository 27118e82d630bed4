// Package visible keeps other people's text as text. It spells out each
// character that a terminal would obey or that a reader could not see.
package visible

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Line returns s as one line, with hidden characters written as Go escapes.
func Line(s string) string { return spell(s, "", goEscape) }

// Block is Line for text that keeps its line breaks and tabs.
func Block(s string) string { return spell(s, "\n\t", goEscape) }

// JSON returns JSON text with the same value and no hidden character.
func JSON(text string) string { return spell(text, "\n\t", jsonEscape) }

// Hidden reports whether r is a control character, or shows as nothing or as
// a plain space while being something else.
func Hidden(r rune) bool {
	const brailleBlank = '\u2800'
	if r < utf8.RuneSelf {
		return r < ' ' || r == 0x7f
	}
	return !unicode.IsPrint(r) || r == brailleBlank ||
		unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}

func spell(s, keep string, escape func(rune) string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, Hidden) {
		return s
	}
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&out, `\x%02x`, s[0])
		case Hidden(r) && !strings.ContainsRune(keep, r):
			out.WriteString(escape(r))
		default:
			out.WriteRune(r)
		}
		s = s[size:]
	}
	return out.String()
}

func goEscape(r rune) string { return strings.Trim(fmt.Sprintf("%+q", r), "'") }

func jsonEscape(r rune) (escaped string) {
	for _, unit := range utf16.AppendRune(nil, r) {
		escaped += fmt.Sprintf(`\u%04x`, unit)
	}
	return escaped
}
