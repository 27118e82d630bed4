package policy

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// MeantFor returns the name of rules that may be meant for a tool that has none:
// a name that resembles the tool's, and that does not exist itself.
func (m *MCP) MeantFor(tool string, exists func(name string) bool) (meant string) {
	if m.Tools[tool] != nil {
		return ""
	}
	for name := range m.Tools {
		if (meant == "" || name < meant) && !exists(name) && resembles(name, tool) {
			meant = name
		}
	}
	return meant
}

// StrayAdvice says how to part rules from a tool whose name resembles theirs.
func StrayAdvice(name, tool string) string {
	return fmt.Sprintf("correct %q to %q under mcp.tools or, if they are two tools, add `%[2]q: {}` there", name, tool)
}

// StrayRules warns of each reviewed tool that is denied because rules under
// another name may be meant for it. Nothing in the policy alone can show that.
func (p *Policy) StrayRules(b *Binding, reviewed []string) (warnings []*Error) {
	reviewed = slices.Compact(slices.Sorted(slices.Values(reviewed)))
	isReviewed := func(name string) bool {
		_, found := slices.BinarySearch(reviewed, name)
		return found
	}
	for _, tool := range reviewed {
		if name := b.MCP.MeantFor(tool, isReviewed); name != "" {
			e := b.MCP.Rules(name).errorf("", "the rules for %q match no reviewed tool of %s, and %q is denied unless the server lists both; %s", name, b.Name(), tool, StrayAdvice(name, tool))
			e.File = p.File
			warnings = append(warnings, e)
		}
	}
	return warnings
}

// resembles allows for slips of typing, for other capitals, separators or order
// of words, and for a prefix that a client adds or a person leaves out.
func resembles(a, b string) bool {
	if a, b = strings.ToLower(a), strings.ToLower(b); len(a) > len(b) {
		a, b = b, a
	}
	separates := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	short, long := strings.FieldsFunc(a, separates), strings.FieldsFunc(b, separates)
	a, b = strings.Join(short, ""), strings.Join(long, "")
	if slips := max(2, len(a)/5); max(len(a)-len(b), len(b)-len(a)) <= slips && editDistance(a, b) <= slips {
		return true
	}
	tail := long[max(0, len(long)-len(short)):]
	slices.Sort(short)
	slices.Sort(tail)
	return slices.Equal(short, tail)
}
