package durable_test

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/receipts/durable"
)

// Whatever is written over the journal, it gives back whole commits, in order, from the first.
func FuzzJournal(f *testing.F) {
	commits := []string{"{\"a\":1}\n", "{\"b\":2}\n{\"c\":3}\n", "{}\n"}
	for _, at := range []uint8{0, 4, 15, 24, 40, 75, 200} {
		f.Add(at, []byte{0xff, 0})
	}
	f.Fuzz(func(t *testing.T, at uint8, damage []byte) {
		home := durable.Folder{Dir: t.TempDir(), Disk: durable.Direct}
		file := testkit.Must(os.Create(home.Path("journal")))(t)
		defer file.Close()
		testkit.Check(t, file.Truncate(durable.JournalBytes))
		written, intact := testkit.Must(home.OpenJournal("journal", durable.Mark{}))(t), ""
		defer written.Close()
		for _, lines := range commits {
			testkit.Check(t, written.Append([]byte(lines)))
			if written.Mark().Position <= durable.Position(at) {
				intact += lines
			}
		}
		testkit.Must(file.WriteAt(damage, int64(at)))(t)
		j := testkit.Must(home.OpenJournal("journal", durable.Mark{}))(t)
		defer j.Close()
		got, err := j.Replay()
		if err != nil || !strings.HasPrefix(strings.Join(commits, ""), string(got)) || len(got) < len(intact) ||
			j.Mark().Index != int64(bytes.Count(got, []byte("\n"))) || j.Mark().Index == 2 {
			t.Errorf("read %q up to record %d: %v", got, j.Mark().Index, err)
		}
	})
}
