package policy

// A site is all the bindings on one host pattern and port. They share a scheme
// and differ by path.
type site struct {
	// first stands for the site where no path is known.
	first *Binding
	all   []*Binding
	// exact and loose hold each reading of every prefix. They are nil where one
	// binding takes any path, which then needs no reading.
	exact, loose map[string]pathRule
	longest      int
}

type pathRule struct {
	binding *Binding
	// prefix is empty for a binding that takes any path.
	prefix PathPrefix
}

func (p *Policy) addToSite(b *Binding) error {
	if p.sites == nil {
		p.sites = make(hostTable[*site], len(p.Bindings))
	}
	key := keyOf(Host(b.Host), b.Port)
	s := p.sites[key]
	if s == nil {
		s = &site{first: b, all: []*Binding{b}}
		p.sites[key] = s
		if len(b.Paths) == 0 {
			return nil
		}
		return s.addPaths(b)
	}
	other, where := s.first, b.Origin().Authority()
	switch {
	case other.Scheme != b.Scheme:
		return b.errorf("scheme", "%s is %s here and %s on line %d; a host and port have one scheme", where, b.Scheme, other.Scheme, other.Line())
	case other.Tunnel() || b.Tunnel():
		return b.errorf("host", "%s is also bound on line %d; a tunnel shows no paths, so it must be the only binding there", where, other.Line())
	case (other.MCP == nil) != (b.MCP == nil):
		return b.errorf("host", "%s is also bound on line %d, and only one of the two has mcp; the other would lead round its checks", where, other.Line())
	}
	s.all = append(s.all, b)
	if s.exact == nil {
		if err := s.addPaths(other); err != nil {
			return err
		}
	}
	return s.addPaths(b)
}

func (s *site) addPaths(b *Binding) error {
	if s.exact == nil {
		s.exact, s.loose = map[string]pathRule{}, map[string]pathRule{}
	}
	prefixes := b.Paths
	if len(prefixes) == 0 {
		prefixes = []PathPrefix{""}
	}
	for _, prefix := range prefixes {
		loose, _ := appendLoose(nil, string(prefix))
		if other := s.loose[string(loose)].binding; other != nil && other != b {
			return b.errorf("paths", "this binding ties with the one on line %d: both cover %s%s/; merge them, or give them different paths",
				other.Line(), b.Origin(), loose)
		}
		s.exact[string(prefix)], s.loose[string(loose)] = pathRule{b, prefix}, pathRule{b, prefix}
		s.longest = max(s.longest, len(prefix), len(loose))
	}
	return nil
}

// pathFault says why a path has no binding.
type pathFault int

const (
	pathBound pathFault = iota
	pathUnlisted
	pathAmbiguous
)

// match finds the binding with the longest prefix of a request target.
func (s *site) match(target string) (pathRule, pathFault) {
	whole := pathRule{binding: s.first}
	if s.exact == nil {
		return whole, pathBound
	}
	path := pathOf(target)
	var buffer pathBuffer
	rule, found := longestRule(s.exact, appendExact(buffer[:0], path), s.longest)
	if !found {
		return whole, pathUnlisted
	}
	loose, safe := appendLoose(buffer[:0], path)
	if !safe {
		return rule, pathAmbiguous
	}
	if len(s.all) > 1 {
		if other, _ := longestRule(s.loose, loose, s.longest); other.binding != rule.binding {
			return rule, pathAmbiguous
		}
	}
	return rule, pathBound
}

func longestRule(rules map[string]pathRule, path []byte, limit int) (pathRule, bool) {
	for n := range boundaries(path, limit) {
		if rule, ok := rules[string(path[:n])]; ok {
			return rule, true
		}
	}
	return pathRule{}, false
}

// BindingsAt returns the bindings of the most specific pattern that covers a host and port.
func (p *Policy) BindingsAt(host Host, port uint16) []*Binding {
	if s := p.sites.find(host, port); s != nil {
		return s.all
	}
	return nil
}
