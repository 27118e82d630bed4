package policy

import (
	"embed"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
)

//go:embed starter.yaml
var starter string

//go:embed presets/*.yaml
var presets embed.FS

// Presets names the sets of bindings that Starter can add.
func Presets() []string {
	names, _ := fs.Glob(presets, "presets/*.yaml")
	for i, name := range names {
		names[i] = strings.TrimSuffix(path.Base(name), ".yaml")
	}
	return names
}

// Starter returns a commented policy that allows nothing but the named presets.
func Starter(names []string) ([]byte, error) {
	text := starter
	var written []string
	for _, name := range names {
		name = strings.ToLower(strings.TrimSpace(name))
		if !slices.Contains(Presets(), name) {
			return nil, fmt.Errorf("there is no preset %q; the presets are %s", name, strings.Join(Presets(), ", "))
		}
		content, err := presets.ReadFile("presets/" + name + ".yaml")
		if err != nil {
			return nil, err
		}
		// A preset has one commented binding a paragraph, and presets share a host by sharing its paragraph.
		for paragraph := range strings.SplitSeq(strings.TrimSpace(string(content)), "\n\n") {
			if !slices.Contains(written, paragraph) {
				written = append(written, paragraph)
				text += "\n  " + strings.ReplaceAll(paragraph, "\n", "\n  ") + "\n"
			}
		}
	}
	return []byte(text), nil
}
