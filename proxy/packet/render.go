package packet

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"strings"
	"sync"

	"github.com/waybill-proxy/waybill/proxy/view"
	"github.com/waybill-proxy/waybill/proxy/visible"
)

// spanBreakers could end a code span or a table cell, or start HTML in a careless reader.
var spanBreakers = strings.NewReplacer("`", `\u0060`, "|", `\u007c`, "<", `\u003c`)

// code puts text in a code span, where Markdown makes no link, image or mention of it.
func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + spanBreakers.Replace(visible.Line(text)) + "`"
}

func writeMarkdown(p *Packet, w io.Writer) error {
	var out strings.Builder
	fmt.Fprintf(&out, "# Review packet for run %s\n", code(p.Evidence.RunID))
	for _, s := range p.sections() {
		level := "##"
		if s.Minor {
			level = "###"
		}
		fmt.Fprintf(&out, "\n%s\n", view.Phrase(" ", level, s.Title, code(s.Subject)))
		if s.Note != "" {
			fmt.Fprintf(&out, "\n%s\n", s.Note)
		}
		if len(s.Facts) > 0 {
			out.WriteString("\n")
		}
		for _, f := range s.Facts {
			fmt.Fprintf(&out, "- %s: %s\n", f.Label, code(f.Value))
		}
		if len(s.Rows) > 0 {
			fmt.Fprintf(&out, "\n| %s |\n|%s\n", strings.Join(s.Head, " | "), strings.Repeat("---|", len(s.Head)))
		}
		for _, row := range s.Rows {
			for _, cell := range row {
				fmt.Fprintf(&out, "| %s ", code(cell))
			}
			out.WriteString("|\n")
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}

//go:embed packet.html
var pageSource string

var page = sync.OnceValue(func() *template.Template { return template.Must(view.Templates().New("packet").Parse(pageSource)) })

func writeHTML(p *Packet, w io.Writer) error {
	hash := sha256.Sum256([]byte(view.Style))
	return view.Render(w, page(), "packet", struct {
		*Evidence
		Sections []section
		Style    template.CSS
		Policy   string
	}{
		p.Evidence, p.sections(), template.CSS(view.Style),
		"default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(hash[:]) + "'",
	})
}
