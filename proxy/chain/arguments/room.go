package arguments

import (
	"slices"
	"strings"
)

// HasRoomFor reports whether any call could give a field at the dotted path.
func (s *Schema) HasRoomFor(path string) (bool, error) {
	c, err := s.borrow()
	if err != nil {
		return false, err
	}
	defer s.copies.Put(c)
	c.allow(len(path))
	found := c.hasRoom(shape{{c.root, true}}, unmarked(path))
	if c.exhausted() {
		return false, errTooCostly
	}
	return found, nil
}

func (c *compiled) hasRoom(s shape, path string) bool {
	// A path leads through arrays.
	s = c.expand(s, unseenValue{})
	for before := 0; len(s) > before; {
		before, s = len(s), c.expand(append(s, s.item(0)...), unseenValue{})
	}
	name, rest, nested := strings.Cut(path, ".")
	field, allowed := s.field(name)
	// A declared name may itself hold a dot.
	return slices.Contains(c.names(s), path) || allowed && (!nested || c.hasRoom(field, rest))
}
