package advice

import (
	"bytes"
	"errors"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/waybill-proxy/waybill/proxy/policy"
)

// A document is a policy's text under edit. Each edit splices the text and
// parses it again, so comments, order, quoting and line ends stay as they were.
// After the first error, edits do nothing.
type document struct {
	text    []byte
	root    *yaml.Node
	newline string
	err     error
}

var errLayout = errors.New("this part of the file is written in a way that cannot be edited safely")

func newDocument(source []byte) *document {
	d := &document{newline: "\n"}
	if d.text, d.err = policy.Text(source); bytes.Contains(d.text, []byte("\r\n")) {
		d.newline = "\r\n"
	}
	d.splice(0, 0, "")
	return d
}

func (d *document) splice(from, to int, insert string) {
	if d.err != nil {
		return
	}
	d.text = bytes.Join([][]byte{d.text[:from], []byte(strings.ReplaceAll(insert, "\n", d.newline)), d.text[to:]}, nil)
	var err error
	if d.root, err = policy.ParseYAML(d.text); err != nil {
		d.err = errLayout
	}
}

// binding returns the node of the policy's binding number i, or nil after an error.
func (d *document) binding(i int) *yaml.Node {
	if d.err != nil {
		return nil
	}
	if _, list := lookup(d.root, "bindings"); list != nil && i < len(list.Content) && list.Content[i].Kind == yaml.MappingNode {
		return list.Content[i]
	}
	d.err = errLayout
	return nil
}

// addBindings appends bindings, each given as its "key: value" lines.
func (d *document) addBindings(bindings [][]string) {
	if d.err != nil || len(bindings) == 0 {
		return
	}
	key, list := lookup(d.root, "bindings")
	if isFlow(d.root) || isFlow(list) && len(list.Content) > 0 {
		items := make([]string, len(bindings))
		for i, lines := range bindings {
			items[i] = "{" + strings.Join(lines, ", ") + "}"
		}
		d.extend(d.root, "bindings", nil, items)
		return
	}
	var at int
	indent, text := "  ", ""
	switch {
	case key == nil:
		at = len(bytes.TrimRight(d.text, "\r\n"))
		if at > 0 {
			text = "\n\n"
		}
		text += "bindings:"
	case len(list.Content) > 0:
		indent, at = strings.Repeat(" ", list.Column-1), d.lineEnd(d.end(list))
	default:
		// The list is empty: drop what stands for that, and go past its indented comments.
		at = d.lineEnd(d.end(key))
		if list.Kind == yaml.SequenceNode || list.Value != "" {
			d.splice(d.end(key)+1, d.end(list), "")
			at = d.lineEnd(d.end(key))
		}
		for next := at + len(d.newline); next < len(d.text) && d.text[next] == ' '; next = at + len(d.newline) {
			at = d.lineEnd(next)
		}
	}
	for _, lines := range bindings {
		text += "\n" + blockItem(indent, lines)
	}
	if at == len(d.text) {
		text += "\n"
	}
	d.splice(at, at, text)
}

func blockItem(indent string, lines []string) string {
	return indent + "- " + strings.Join(lines, "\n"+indent+"  ")
}

// set gives a key of mapping a value, which is YAML text on one line.
func (d *document) set(mapping *yaml.Node, key, value string) {
	if d.err != nil {
		return
	}
	switch name, old := lookup(mapping, key); {
	case old != nil:
		from := d.offset(old)
		if old.Line != name.Line || old.Value == "" && old.Kind == yaml.ScalarNode {
			from, value = d.end(name), ": "+value
		}
		d.splice(from, d.end(old), value)
	case len(mapping.Content) == 0:
		d.splice(d.offset(mapping)+1, d.offset(mapping)+1, key+": "+value)
	case isFlow(mapping):
		at := d.end(mapping.Content[len(mapping.Content)-1])
		d.splice(at, at, ", "+key+": "+value)
	default:
		at := d.lineEnd(d.end(mapping))
		d.splice(at, at, "\n"+strings.Repeat(" ", mapping.Content[0].Column-1)+key+": "+value)
	}
}

// extend adds items to the list under a key of mapping, which now holds old.
func (d *document) extend(mapping *yaml.Node, key string, old, items []string) {
	if d.err != nil {
		return
	}
	switch _, list := lookup(mapping, key); {
	case list == nil || list.Kind != yaml.SequenceNode || len(list.Content) == 0:
		d.set(mapping, key, flowList(append(old, items...)))
	case isFlow(list):
		at := d.end(list.Content[len(list.Content)-1])
		d.splice(at, at, ", "+strings.Join(items, ", "))
	default:
		at, dash := d.lineEnd(d.end(list)), "\n"+strings.Repeat(" ", list.Column-1)+"- "
		d.splice(at, at, dash+strings.Join(items, dash))
	}
}

func lookup(mapping *yaml.Node, key string) (name, value *yaml.Node) {
	if mapping == nil || mapping.Kind != yaml.MappingNode {
		return nil, nil
	}
	for i := 0; i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i], mapping.Content[i+1]
		}
	}
	return nil, nil
}

func isFlow(n *yaml.Node) bool { return n != nil && n.Style&yaml.FlowStyle != 0 }

// offset is where n starts in the text.
func (d *document) offset(n *yaml.Node) int {
	at := 0
	for range n.Line - 1 {
		at += bytes.IndexByte(d.text[at:], '\n') + 1
	}
	for range n.Column - 1 {
		_, size := utf8.DecodeRune(d.text[at:])
		at += size
	}
	return at
}

// end is where n's last character ends.
func (d *document) end(n *yaml.Node) int {
	at := d.offset(n)
	if n.Anchor != "" {
		at = d.skip(at+1+len(n.Anchor), "")
	}
	switch {
	case n.Kind == yaml.AliasNode:
		at += 1 + len(n.Value)
	case n.Kind != yaml.ScalarNode && len(n.Content) == 0:
		at = d.skip(at+1, "") + 1
	case n.Kind != yaml.ScalarNode:
		if at = d.end(n.Content[len(n.Content)-1]); isFlow(n) {
			at = d.skip(at, ",") + 1
		}
	case n.Style == yaml.DoubleQuotedStyle || n.Style == yaml.SingleQuotedStyle:
		at = d.closingQuote(at) + 1
	case n.Style == 0 && bytes.HasPrefix(d.text[at:], []byte(n.Value)):
		at += len(n.Value)
	default:
		d.err = errLayout
	}
	return min(at, len(d.text))
}

func (d *document) closingQuote(open int) int {
	at := open + 1
	for ; at < len(d.text); at++ {
		if rest := d.text[at:]; d.text[open] == '"' && rest[0] == '\\' || d.text[open] == '\'' && bytes.HasPrefix(rest, []byte("''")) {
			at++
		} else if rest[0] == d.text[open] {
			break
		}
	}
	return at
}

// skip passes white space, comments and the bytes in also.
func (d *document) skip(at int, also string) int {
	for ; at < len(d.text) && strings.IndexByte(" \t\r\n#"+also, d.text[at]) >= 0; at++ {
		if d.text[at] == '#' {
			at = d.lineEnd(at) - 1
		}
	}
	return min(at, len(d.text))
}

func (d *document) lineEnd(at int) int {
	if n := bytes.IndexAny(d.text[at:], "\r\n"); n >= 0 {
		return at + n
	}
	return len(d.text)
}
