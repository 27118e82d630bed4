package receipts

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
)

func TestKindsListsEveryKind(t *testing.T) {
	var declared []Kind
	for _, name := range must(filepath.Glob("*.go")) {
		for _, match := range regexp.MustCompile(`Kind\w+ +Kind = "(\w+)"`).FindAllSubmatch(must(os.ReadFile(name)), -1) {
			declared = append(declared, Kind(match[1]))
		}
	}
	if slices.Sort(declared); !slices.Equal(declared, slices.Sorted(slices.Values(Kinds))) {
		t.Errorf("the package declares %v, and Kinds has %v", declared, Kinds)
	}
}
