package confine

import (
	_ "embed"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

//go:embed seatbelt.sb
var seatbeltBase string

// SeatbeltArguments returns the options of sandbox-exec that close the hidden
// paths, keep the read-only ones as they are, and leave only the given loopback
// ports. Paths are parameters, so that none is read as part of the profile.
func SeatbeltArguments(hidden, readOnly []string, ports []uint16) (args []string) {
	var profile strings.Builder
	profile.WriteString(seatbeltBase)
	for _, port := range ports {
		fmt.Fprintf(&profile, "(allow network-outbound (remote ip \"localhost:%d\"))\n", port)
	}
	deny := func(operations, filter, path string) {
		name := fmt.Sprint("PATH", len(args)/2)
		args = append(args, "-D", name+"="+path)
		fmt.Fprintf(&profile, "(deny %s (%s (param %q)))\n", operations, filter, name)
	}
	hidden, readOnly = append(resolved(hidden...), hidden...), append(resolved(readOnly...), readOnly...)
	pinned := map[string]bool{"/": true}
	for _, path := range union(hidden, readOnly) {
		if slices.Contains(hidden, path) {
			deny("file-read* file-write*", "subpath", path)
		} else {
			deny("file-write*", "subpath", path)
		}
		// A folder that was renamed would take the file from under its rule.
		for folder := filepath.Dir(path); !pinned[folder]; folder = filepath.Dir(folder) {
			pinned[folder] = true
			deny("file-write-unlink", "literal", folder)
		}
	}
	return append(args, "-p", profile.String())
}
