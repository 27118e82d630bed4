package policy

import (
	"bytes"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

var yamlErrorPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

// syntaxError places an error of the YAML parser. The library's text has no
// column and often names another line, so the place is read from its state.
func syntaxError(text []byte, decoder *yaml.Decoder, err error) *Error {
	outer := reflect.ValueOf(decoder).Elem().FieldByName("parser").Elem()
	state := outer.FieldByName("parser")
	place := func(mark reflect.Value) (line, column int) {
		return int(mark.FieldByName("line").Int()) + 1, int(mark.FieldByName("column").Int()) + 1
	}
	cause := yamlErrorPrefix.ReplaceAllString(err.Error(), "")
	context := state.FieldByName("context").String()
	e := &Error{}
	e.Line, e.Column = place(state.FieldByName("problem_mark"))
	switch offset := int(state.FieldByName("problem_offset").Int()); {
	case strings.Contains(cause, "UTF-") || strings.HasPrefix(cause, "control characters") || strings.HasPrefix(cause, "invalid Unicode"):
		before := text[:min(offset, len(text))]
		e.Line = bytes.Count(before, []byte("\n")) + 1
		e.Column = utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:]) + 1
		cause += "; save the file as UTF-8 text"
	case strings.HasPrefix(cause, "unknown anchor"):
		e.Line, e.Column = place(outer.FieldByName("event").FieldByName("start_mark"))
	case strings.HasSuffix(context, "alias"):
		e.Line, e.Column = place(state.FieldByName("context_mark"))
		cause = `a value that starts with * needs quotes, as in "*.example.com"`
	case strings.HasSuffix(context, "simple key"):
		e.Line, e.Column = place(state.FieldByName("context_mark"))
	case strings.HasPrefix(context, "while parsing a block") && likelyCause(string(text), e.Line) == "":
		cause += "; check that this line is indented like the keys or items that it belongs with"
	case strings.Contains(context, "flow") || strings.HasSuffix(context, "quoted scalar"):
		line, column := place(state.FieldByName("context_mark"))
		cause += fmt.Sprintf(" %s that starts at line %d, column %d", context, line, column)
	}
	e.Message = "not valid YAML: " + cause + likelyCause(string(text), e.Line)
	return e
}

// likelyCause looks for what is hard to see, on the line of a syntax error and the one before.
func likelyCause(text string, errorLine int) string {
	lines := strings.SplitN(text, "\n", errorLine+1)
	for number := min(errorLine, len(lines)); number >= max(errorLine-1, 1); number-- {
		line, _, _ := strings.Cut(strings.TrimPrefix(lines[number-1], "\ufeff"), "#")
		switch pasted := pastedCharacter(line); {
		case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
			return "; indent with spaces, not tabs"
		case strings.HasPrefix(line, "```"):
			return "; remove the Markdown fence"
		case pasted != "":
			return fmt.Sprintf("; line %d holds %s", number, pasted)
		}
	}
	return ""
}

// pastedCharacter describes the first character in text that word processors
// and web pages put in place of a plain space or quote, if there is one.
func pastedCharacter(text string) string {
	for _, r := range text {
		switch {
		case r < utf8.RuneSelf:
		case unicode.Is(unicode.Zs, r) || r == '\u200b' || r == '\ufeff':
			return fmt.Sprintf("a space that is not a plain one (%U)", r)
		case strings.ContainsRune("‘’“”„", r):
			return fmt.Sprintf("a typographic quote (%U)", r)
		}
	}
	return ""
}
