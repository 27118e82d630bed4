package policy

import (
	"slices"
	"strings"
)

// StrayRules warns of each rule that names none of a server's reviewed tools,
// but nearly names one that has no rules. Such a tool is called unchecked by
// them, and nothing in the policy alone can show it.
func (p *Policy) StrayRules(b *Binding, reviewed []string) (warnings []*Error) {
	for _, name := range sortedKeys(b.MCP.Tools) {
		if slices.Contains(reviewed, name) {
			continue
		}
		i := slices.IndexFunc(reviewed, func(tool string) bool { return b.MCP.Tools[tool] == nil && resembles(name, tool) })
		if i < 0 {
			continue
		}
		e := b.MCP.Rules(name).errorf("", "the rules for %q match no reviewed tool of %s, and %q is called without them; correct the name if that tool is meant", name, b.Name(), reviewed[i])
		e.File = p.File
		warnings = append(warnings, e)
	}
	return warnings
}

// resembles allows for a slip of typing, and for a prefix that a client adds or a person leaves out.
func resembles(a, b string) bool {
	const slips = 2
	if a, b = strings.ToLower(a), strings.ToLower(b); len(a) > len(b) {
		a, b = b, a
	}
	if prefix, ok := strings.CutSuffix(b, a); ok && strings.TrimRight(prefix, "._-/") != prefix {
		return true
	}
	return len(b)-len(a) <= slips && editDistance(a, b) <= slips
}
