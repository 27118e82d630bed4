package arguments

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/mcp"
)

// Absent returns those of the dotted paths at which no call could give a field,
// under a tool's definition. A schema that cannot be read rules out none.
func Absent(definition jsontext.Value, paths []string) []string {
	if len(paths) == 0 {
		return nil
	}
	c, err := (&Schema{source: mcp.Find(definition, "inputSchema")}).borrow()
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		c.allow(len(path))
		return c.hasRoom(shape{{c.root, true}}, unmarked(path)) || c.exhausted()
	})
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
