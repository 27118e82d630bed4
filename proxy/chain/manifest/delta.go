package manifest

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/mcp"
)

// delta says how two contracts differ, one change to a line.
func delta(before, after *mcp.Tool) []string {
	schema, _ := mcp.ParseObject(after.InputSchema)
	names, _ := mcp.ParseArray(schema.Get("required"))
	required := map[string]bool{}
	for _, name := range names {
		text, _ := mcp.Text(name)
		required[text] = true
	}
	var lines []string
	var compare func(path []string, was, is jsontext.Value)
	compare = func(path []string, was, is jsontext.Value) {
		switch {
		case bytes.Equal(was, is):
		case was.Kind() == '{' && is.Kind() == '{':
			old, _ := mcp.ParseObject(was)
			now, _ := mcp.ParseObject(is)
			names := append(old.Names(), now.Names()...)
			slices.Sort(names)
			oldValues, newValues := byName(old), byName(now)
			for _, name := range slices.Compact(names) {
				compare(append(slices.Clip(path), name), oldValues[name], newValues[name])
			}
		case was == nil && isArgument(path):
			need := "optional"
			if required[path[2]] {
				need = "required"
			}
			lines = append(lines, fmt.Sprintf("adds the %s %s: %s", need, place(path), is))
		case was == nil:
			lines = append(lines, fmt.Sprintf("adds the %s: %s", place(path), is))
		case is == nil:
			lines = append(lines, fmt.Sprintf("removes the %s, which was %s", place(path), was))
		default:
			lines = append(lines, fmt.Sprintf("changes the %s from %s to %s", place(path), was, is))
		}
	}
	compare(nil, before.Contract, after.Contract)
	return lines
}

func byName(o mcp.Object) map[string]jsontext.Value {
	values := make(map[string]jsontext.Value, len(o))
	for _, m := range o {
		values[m.Name] = m.Value
	}
	return values
}

func isArgument(path []string) bool {
	return len(path) == 3 && path[0] == "inputSchema" && path[1] == "properties"
}

// place names a part of a contract as a reviewer would.
func place(path []string) string {
	switch {
	case isArgument(path):
		return "argument " + path[2]
	case len(path) > 3 && isArgument(path[:3]):
		return strings.Join(path[3:], ".") + " of argument " + path[2]
	}
	return strings.Join(path, ".")
}
