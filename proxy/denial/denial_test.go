package denial

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestAnswerIsOneFlatObject(t *testing.T) {
	e := With(NoBinding.Hintf("a \"%s\"\xff", "hint"), struct {
		Host string `json:"host"`
	}{"a.test"})
	e.ReceiptID = "r1"
	if got, want := string(e.JSON()), `{"decision":"dispatch_blocked","reason":"no_binding","receipt_id":"r1","hint":"a \"hint\"�","host":"a.test"}`; got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
	if got := From(errors.New("private")); got.Cause != InternalError || strings.Contains(got.Hint, "private") {
		t.Errorf("another error gave %v", got)
	}
}

func TestTheManualListsEveryReason(t *testing.T) {
	find := func(pattern, files string) (found []string) {
		names, _ := filepath.Glob(files)
		for _, name := range names {
			text, err := os.ReadFile(name)
			if err != nil {
				t.Fatal(err)
			}
			for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(text, -1) {
				found = append(found, string(match[1]))
			}
		}
		return found
	}
	defined := find(`= (?:Refusal\(\w+, |Failure\(|Cause\{\w+, )"(\w+)"`, "*.go")
	defined = append(defined, string(ClientLeft.Reason)) // The log's package spells this one.
	documented := find("(?m)^\\| `(\\w+)` \\|", "../../docs/denials.md")
	for _, reason := range slices.Concat(defined, documented) {
		if slices.Contains(defined, reason) != slices.Contains(documented, reason) {
			t.Errorf("%s must be both defined and in docs/denials.md", reason)
		}
	}
	if !slices.Contains(defined, string(NoBinding.Reason)) {
		t.Error("no reasons were found")
	}
}
