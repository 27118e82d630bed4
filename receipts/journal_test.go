package receipts

import (
	"bytes"
	"os"
	"strings"
	"testing"
)

// Whatever is written over the journal, it gives back whole commits, in order, from the first.
func FuzzJournal(f *testing.F) {
	commits := []string{"{\"a\":1}\n", "{\"b\":2}\n{\"c\":3}\n", "{}\n"}
	for _, at := range []uint8{0, 4, 15, 24, 40, 75, 200} {
		f.Add(at, []byte{0xff, 0})
	}
	f.Fuzz(func(t *testing.T, at uint8, damage []byte) {
		home := folder{dir: t.TempDir(), disk: func(_ Op, _ string, do func() error) error { return do() }}
		file := must(os.Create(home.path(journalName)))
		defer file.Close()
		if err := file.Truncate(journalBytes); err != nil {
			t.Fatal(err)
		}
		written, intact := journal{file: file, disk: home.disk}, ""
		for _, lines := range commits {
			if err := written.commit(append(make([]byte, frameHead), lines...)); err != nil {
				t.Fatal(err)
			}
			if written.end <= position(at) {
				intact += lines
			}
		}
		must(file.WriteAt(damage, int64(at)))
		j, got, err := openJournal(home, journalName, 0, 0)
		_ = j.file.Close()
		if err != nil || !strings.HasPrefix(strings.Join(commits, ""), string(got)) || len(got) < len(intact) ||
			j.index != int64(bytes.Count(got, []byte("\n"))) || j.index == 2 {
			t.Errorf("read %q up to record %d: %v", got, j.index, err)
		}
	})
}
