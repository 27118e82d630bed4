// Package view is how evidence looks to a person, in the console and in a
// review packet alike: the style sheet, the words, and the drawing of a route.
package view

import (
	"bytes"
	_ "embed"
	"fmt"
	"html"
	"html/template"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/visible"
)

// Style is the style sheet.
//
//go:embed style.css
var Style string

//go:embed parts.html
var parts string

// Templates returns a new set that has the shared parts and functions.
func Templates() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"text": func(value any) template.HTML { return marked(fmt.Sprint(value), "") },
		"json": func(value jsontext.Value) template.HTML { return marked(Readable(value), "\n") },
		"value": func(value jsontext.Value) template.HTML {
			// A long list wraps between its items, and not inside a number.
			return template.HTML(strings.ReplaceAll(string(marked(string(value), "")), ",", ",<wbr>"))
		},
		"raw":       func(value jsontext.Value) string { return string(value) },
		"words":     func(value any) string { return Words(fmt.Sprint(value)) },
		"tone":      func(value any) Tone { return tones[fmt.Sprint(value)] },
		"fact":      func(label string, value any) Fact { return Fact{label, fmt.Sprint(value)} },
		"stamp":     Stamp,
		"who":       Who,
		"join":      List[string],
		"event":     Describe,
		"route":     Route,
		"source":    Source,
		"compare":   Compare,
		"authority": Authority,
	}).Parse(parts))
}

// Render executes a template. Whatever a template passes through, no hidden
// character reaches the page, and nothing is written if it fails.
func Render[T any](w io.Writer, set *template.Template, name string, data T) error {
	var page strings.Builder
	if err := set.ExecuteTemplate(&page, name, data); err != nil {
		return err
	}
	_, err := io.WriteString(w, visible.Block(page.String()))
	return err
}

// marked is s as HTML text, with each run of hidden characters but those in
// keep spelled out and highlighted. Its direction does not affect its neighbours.
func marked(s, keep string) template.HTML {
	hidden := func(r rune) bool { return visible.Hidden(r) && !strings.ContainsRune(keep, r) }
	ascii := utf8.RuneCountInString(s) == len(s)
	var out strings.Builder
	for s != "" {
		start := indexOrEnd(s, hidden)
		end := start + indexOrEnd(s[start:], func(r rune) bool { return !hidden(r) })
		if out.WriteString(html.EscapeString(s[:start])); end > start {
			fmt.Fprintf(&out, `<mark title="Invisible characters">%s</mark>`, html.EscapeString(visible.Line(s[start:end])))
		}
		s = s[end:]
	}
	if ascii {
		return template.HTML(out.String())
	}
	return template.HTML(`<bdi dir="ltr">` + out.String() + `</bdi>`)
}

func indexOrEnd(s string, is func(rune) bool) int {
	if i := strings.IndexFunc(s, is); i >= 0 {
		return i
	}
	return len(s)
}

// Indented is JSON with one member to a line. What is not JSON is unchanged.
func Indented(value jsontext.Value) []byte {
	value = value.Clone()
	_ = value.Indent(jsontext.WithIndent("  "))
	return value
}

// Readable is Indented, unless a long list would then push the rest out of sight.
func Readable(value jsontext.Value) string {
	const maxLines = 150
	if indented := Indented(value); bytes.Count(indented, []byte("\n")) < maxLines {
		return string(indented)
	}
	return string(value)
}

// A Fact is one labelled value. One with no value is not shown.
type Fact struct{ Label, Value string }

// Stamp is a time in UTC, or empty for the zero time.
func Stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// Who names a principal with its tenant.
func Who(principal, tenant string) string {
	if tenant == "" {
		return principal
	}
	return principal + " (" + tenant + ")"
}

// Words turns a name from one of Waybill's own lists into a label.
func Words(name string) string {
	if name == "" {
		return ""
	}
	return strings.ToUpper(name[:1]) + strings.ReplaceAll(name[1:], "_", " ")
}

// List puts commas between values.
func List[T any](values []T) string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = fmt.Sprint(value)
	}
	return strings.Join(texts, ", ")
}

// Phrase joins the parts that are not empty.
func Phrase(separator string, parts ...string) string {
	var kept []string
	for _, part := range parts {
		if part != "" {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, separator)
}

// A Tone is the colour of a status. The empty one is neutral.
type Tone string

// The tones.
const (
	Good Tone = "good"
	Warn Tone = "warn"
	Bad  Tone = "bad"
	Info Tone = "info"
)

var tones = func() map[string]Tone {
	all := map[string]Tone{}
	for tone, statuses := range map[Tone]string{
		Good: "allowed approved imported completed executed committed up resume same read_only",
		Warn: "pending unknown failed stopped expired silent renewal in_doubt partly_committed",
		Bad:  "blocked rejected revoked halt differs binding irreversible_external_write safer_alternative_chosen",
		Info: "call contract sending open task review_opened",
	} {
		for status := range strings.FieldsSeq(statuses) {
			all[status] = tone
		}
	}
	return all
}()
