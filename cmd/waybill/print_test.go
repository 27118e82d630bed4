package main

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/waybill-proxy/waybill/proxy/problem"
)

func printed(a app, print func(*app)) string {
	var out strings.Builder
	a.out = bufio.NewWriter(&out)
	print(&a)
	_ = a.out.Flush()
	return out.String()
}

func TestOthersTextStaysTextInEveryKindOfOutput(t *testing.T) {
	const hostile = "x\x1b[2J\nok\u202e"
	list := func(a *app) {
		table := newTable(a, []string{"TOOL", "NOTE"}, func(tool string) []string { return []string{tool, ""} })
		if err := table.end(table.add(hostile)); err != nil {
			t.Error(err)
		}
	}
	for _, c := range []struct{ name, got, want string }{
		{"a line", printed(app{}, func(a *app) { a.sayf("%s %3d %s", hostile, 7, block("a\nb\r")) }), `x\x1b[2J\nok\u202e   7 a` + "\n" + `b\r` + "\n"},
		{"a table", printed(app{}, list), "TOOL                NOTE\n" + `x\x1b[2J\nok\u202e  -` + "\n"},
		{"JSON at a terminal", printed(app{json: true, terminal: true}, list), `"x\u001b[2J\nok\u202e"` + "\n"},
	} {
		if c.got != c.want {
			t.Errorf("%s:\n%q\nwant\n%q", c.name, c.got, c.want)
		}
	}
}

func TestALongTableIsWholeAndHasOneHeading(t *testing.T) {
	out := printed(app{}, func(a *app) {
		table := newTable(a, []string{"HEAD"}, func(int) []string { return []string{"row"} })
		for i := range 2500 {
			_ = table.add(i)
		}
		_ = table.end(nil)
	})
	if out != "HEAD\n"+strings.Repeat("row\n", 2500) {
		t.Errorf("%d headings and %d rows", strings.Count(out, "HEAD"), strings.Count(out, "row"))
	}
}

func TestConfirmNeverTakesAnAnswerFromAPipe(t *testing.T) {
	pipe, input, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func(stdin *os.File) { os.Stdin = stdin }(os.Stdin)
	os.Stdin = pipe
	_, _ = input.WriteString("yes\n")
	if err := newApp().confirm(false, "Sure?"); err == nil || !strings.Contains(problem.From(err).Hint, "--yes") {
		t.Errorf("got %v", err)
	}
	if err := newApp().confirm(true, "Sure?"); err != nil {
		t.Error(err)
	}
}

func TestAShellReadsAWordBackUnchanged(t *testing.T) {
	for _, word := range []string{"", "plain/path-1.yaml", "a b", "it's", `"$HOME" $(id) \n`, "~", "a\nb", "*", "a=b;c|d", "ü"} {
		if out, err := exec.Command("sh", "-c", "printf '[%s]' "+shellWord(word)).Output(); err != nil || string(out) != "["+word+"]" {
			t.Errorf("%q came back as %s, %v", word, out, err)
		}
	}
}
