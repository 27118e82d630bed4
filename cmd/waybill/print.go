package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/visible"
)

// A block is an argument of sayf or notef that may span lines.
type block string

// safe formats its value with every hidden character spelled out.
type safe struct{ value any }

func (s safe) Format(f fmt.State, verb rune) {
	text := fmt.Sprintf(fmt.FormatString(f, verb), s.value)
	if _, ok := s.value.(block); ok {
		fmt.Fprint(f, visible.Block(text))
	} else {
		fmt.Fprint(f, visible.Line(text))
	}
}

// safef is fmt.Sprintf for arguments that an agent or a server may have written.
func safef(format string, args ...any) string {
	wrapped := make([]any, len(args))
	for i, arg := range args {
		wrapped[i] = safe{arg}
	}
	return fmt.Sprintf(format, wrapped...)
}

// sayf prints a line for people to standard output. Its arguments stay text.
func (a *app) sayf(format string, args ...any) { fmt.Fprintln(a.out, safef(format, args...)) }

// notef is sayf to standard error, for words that are not the command's result.
func (a *app) notef(format string, args ...any) {
	_ = a.out.Flush() // execute reports the error.
	fmt.Fprintln(os.Stderr, safef(format, args...))
}

// show prints one result: as a line of JSON with --json, or else by forPeople.
func show[T any](a *app, result T, forPeople func()) error {
	if a.json {
		return printJSON(a, result)
	}
	forPeople()
	return nil
}

// printJSON prints one line of JSON.
func printJSON[T any](a *app, value T) error {
	line, err := json.Marshal(&value, json.Deterministic(true), jsontext.PreserveRawStrings(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	if a.terminal {
		line = []byte(visible.JSON(string(line)))
	}
	_, err = a.out.Write(append(line, '\n'))
	return err
}

// A table prints a list of any length: in columns, or with --json an object a line.
type table[T any] struct {
	// empty is said on standard error if the list has no row.
	empty string

	app     *app
	cells   func(T) []string
	waiting [][]string
	widths  []int
	rows    int
}

// collectSeldom trades memory for time, in a command that decodes a long list and ends.
func collectSeldom() { debug.SetGCPercent(400) }

// newTable starts a list. Give each item to add, and then call end.
func newTable[T any](a *app, headings []string, cells func(T) []string) *table[T] {
	collectSeldom()
	return &table[T]{app: a, cells: cells, waiting: [][]string{headings}, widths: make([]int, len(headings))}
}

func (t *table[T]) add(item T) error {
	const rowsPerBatch = 1000
	if t.app.json {
		return printJSON(t.app, item)
	}
	row := t.cells(item)
	for i, cell := range row {
		if row[i] = visible.Line(cell); cell == "" {
			row[i] = "-"
		}
	}
	t.waiting = append(t.waiting, row)
	if t.rows++; len(t.waiting) < rowsPerBatch {
		return nil
	}
	return t.flush()
}

// flush prints the rows so far. A list that follows live events calls it after each.
func (t *table[T]) flush() error {
	const maxPadding = 60
	if t.rows > 0 {
		for _, row := range t.waiting {
			for i, cell := range row {
				t.widths[i] = max(t.widths[i], min(utf8.RuneCountInString(cell), maxPadding))
			}
		}
		for _, row := range t.waiting {
			line := t.app.out.AvailableBuffer()
			for i, cell := range row {
				line = append(append(line, cell...), strings.Repeat(" ", max(t.widths[i]-utf8.RuneCountInString(cell), 0)+2)...)
			}
			_, _ = t.app.out.Write(append(bytes.TrimRight(line, " "), '\n')) // Flush reports the error.
		}
		t.waiting = t.waiting[:0]
	}
	return t.app.out.Flush()
}

// end prints what is left and passes on err, the error that ended the list.
func (t *table[T]) end(err error) error {
	if flushErr := t.flush(); err == nil {
		err = flushErr
	}
	if err == nil && t.rows == 0 && !t.app.json && t.empty != "" {
		t.app.notef("%s", t.empty)
	}
	return err
}

// A visibleWriter spells out hidden characters in whole lines of text.
type visibleWriter struct{ w io.Writer }

func (v visibleWriter) Write(p []byte) (int, error) {
	_, err := io.WriteString(v.w, visible.Block(string(p)))
	return len(p), err
}

// counted is "1 run" or "2 runs".
func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// shellWord quotes s, if it must, as one word for a POSIX shell.
func shellWord(s string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:,@"
	if s != "" && strings.Trim(s, plain) == "" {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
