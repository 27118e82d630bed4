// Package advice helps a person write a policy. It turns receipts into bindings
// and edits for review, and tells what a policy would make of a request.
// Nothing in it puts a rule in force.
package advice

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

// A Draft is a binding for a person to review. Its JSON has the policy's keys.
type Draft struct {
	Host      policy.Host     `json:"host"`
	Scheme    policy.Scheme   `json:"scheme"`
	Port      uint16          `json:"port"`
	Pins      []pinning.Pin   `json:"tls_spki_sha256,omitempty"`
	Ranges    []string        `json:"allowed_ip_ranges,omitempty"`
	Methods   []string        `json:"methods,omitempty"`
	Paths     []string        `json:"paths,omitempty"`
	Redirects *DraftRedirects `json:"redirects,omitzero"`
	MCP       *DraftMCP       `json:"mcp,omitzero"`
	// Notes say what the reviewer should know. They become comments.
	Notes []string `json:"-"`
}

// DraftRedirects is a draft's redirects key.
type DraftRedirects struct {
	Allow   []string `json:"allow"`
	MaxHops int      `json:"max_hops,omitzero"`
}

// DraftMCP is a draft's mcp key.
type DraftMCP struct {
	Path string `json:"path,omitzero"`
}

func newDraft(o policy.Origin) *Draft { return &Draft{Host: o.Host, Scheme: o.Scheme, Port: o.Port} }

// lines writes each key that differs from its default.
func (d *Draft) lines() []string {
	lines := []string{"host: " + scalar(string(d.Host))}
	add := func(key string, set bool, value string) {
		if set {
			lines = append(lines, key+": "+value)
		}
	}
	add("scheme", d.Scheme != policy.HTTPS, string(d.Scheme))
	add("port", d.Port != d.Scheme.DefaultPort(), strconv.Itoa(int(d.Port)))
	add("tls_spki_sha256", len(d.Pins) > 0, flowList(scalars(d.Pins)))
	add("allowed_ip_ranges", len(d.Ranges) > 0, flowList(scalars(d.Ranges)))
	add("methods", len(d.Methods) > 0, flowList(scalars(d.Methods)))
	add("paths", len(d.Paths) > 0, flowList(scalars(d.Paths)))
	if r := d.Redirects; r != nil {
		add("redirects", true, redirectsValue(scalars(r.Allow), r.MaxHops))
	}
	if d.MCP != nil {
		add("mcp", d.MCP.Path == "", "{}")
		add("mcp", d.MCP.Path != "", "{path: "+scalar(d.MCP.Path)+"}")
	}
	return lines
}

func redirectsValue(allow []string, maxHops int) string {
	if maxHops == 0 {
		return "{allow: " + flowList(allow) + "}"
	}
	return fmt.Sprintf("{allow: %s, max_hops: %d}", flowList(allow), maxHops)
}

// YAML writes drafts as a policy's bindings key.
func YAML(drafts []*Draft) string {
	text := "bindings:\n"
	for _, d := range drafts {
		for _, note := range d.Notes {
			text += "  # " + note + "\n"
		}
		text += blockItem("  ", d.lines()) + "\n"
	}
	return text
}

var plainScalar = regexp.MustCompile(`^[\w/][\w./-]*$`)

// scalar writes text from a receipt so that YAML reads it as that text and no more.
func scalar(text string) string {
	if plainScalar.MatchString(text) && !strings.EqualFold(text, "null") {
		return text
	}
	return strconv.QuoteToASCII(text)
}

func scalars[T any](items []T) []string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = scalar(fmt.Sprint(item))
	}
	return texts
}

func flowList(items []string) string { return "[" + strings.Join(items, ", ") + "]" }
