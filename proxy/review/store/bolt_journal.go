package store

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"

	"github.com/waybill-proxy/waybill/receipts/durable"
)

// A bbolt commit takes two syncs and rewrites many pages, and a write call needs
// two commits. A busy store therefore commits to a journal, with one sync, and
// moves that into the file in batches.
const (
	// busyAfter is how many commits go straight to the file before a journal is made.
	busyAfter = 16
	// A move is made when the changes come to moveBytes, half of the space that
	// is kept for a halt, or when the journal holds moveLines.
	moveBytes, moveLines = 512 << 10, 2 << 20
)

func (b *Bolt) journalPath() string { return b.db.Path() + ".journal" }

// journalPlace is journalPath as a folder and a name.
func (b *Bolt) journalPlace() (durable.Folder, string) {
	path := b.journalPath()
	return durable.Folder{Dir: filepath.Dir(path), Disk: durable.Direct}, filepath.Base(path)
}

// openJournal returns the journal, and the lines in it after from.
func (b *Bolt) openJournal(from durable.Mark) (*durable.Journal, []byte, error) {
	folder, name := b.journalPlace()
	journal, err := folder.OpenJournal(name, from)
	if err != nil {
		return nil, nil, err
	}
	lines, err := journal.Replay()
	if err != nil {
		return nil, nil, errors.Join(err, journal.Close())
	}
	return journal, lines, nil
}

// commit makes c durable. The caller holds b.writing.
func (b *Bolt) commit(c changes) error {
	if b.commits++; b.journal == nil && b.commits > busyAfter {
		// A disk that has no room for a journal may have some for a commit.
		b.commits = 0
		_ = b.startJournal()
	}
	if b.journal != nil {
		b.lines = c.appendLines(b.lines[:0])
	}
	if b.journal == nil || len(b.lines) > durable.MaxAppendBytes {
		b.lines = nil
		if err := b.standAlone(); err != nil {
			return err
		}
		return b.store(c)
	}
	if used := b.journal.Mark().Position - b.stored.Position; used > moveLines || b.recent.Load().bytes > moveBytes {
		if err := b.moveUpTo(b.journal.Mark()); err != nil && used > durable.JournalRoom {
			return err
		}
	}
	if err := b.journal.Append(b.lines); err != nil {
		// It may be on disk all the same, and must not come back after a later
		// transaction that wrote nothing. The next one makes the file stand alone.
		b.endJournal()
		return err
	}
	b.recent.Load().add(c)
	return nil
}

func (b *Bolt) startJournal() error {
	folder, name := b.journalPlace()
	if err := folder.CreateJournal(name); err != nil {
		return err
	}
	// No Mark of another journal fits this one.
	journal, _, err := b.openJournal(durable.Mark{Index: rand.Int64N(1 << 52)})
	if err != nil {
		return err
	}
	b.marked = true
	if err := b.moveUpTo(journal.Mark()); err != nil {
		return errors.Join(err, journal.Close())
	}
	b.journal = journal
	return nil
}

// moveUpTo stores the recent changes, which end at mark.
func (b *Bolt) moveUpTo(mark durable.Mark) error {
	text, err := json.Marshal(mark)
	if err == nil {
		err = b.store(b.recent.Load().changes, changes{formatKey: []byte(journalled), markKey: text})
	}
	if err == nil {
		b.stored = mark
		b.recent.Store(newRecent(len(b.recent.Load().changes)))
	}
	return err
}

func (b *Bolt) endJournal() {
	if b.journal != nil {
		_ = b.journal.Close() // all that counts in it is synced
		b.journal, b.commits = nil, 0
	}
}

// standAlone makes the file hold everything, durably, and removes the journal.
func (b *Bolt) standAlone() error {
	if !b.marked {
		return b.store()
	}
	// A commit that fails may take effect, so the journal is ended first.
	b.endJournal()
	if err := b.store(b.recent.Load().changes, changes{formatKey: []byte(alone), markKey: nil}); err != nil {
		return err
	}
	b.marked = false
	b.recent.Store(newRecent(0))
	_ = os.Remove(b.journalPath()) // one that the file does not name is never read
	return nil
}

// replay takes up what a process that died had left in the journal.
func (b *Bolt) replay(mark string) error {
	var from durable.Mark
	if err := json.Unmarshal([]byte(mark), &from); err != nil {
		return fmt.Errorf("its place in its journal is damaged: %w", err)
	}
	journal, lines, err := b.openJournal(from)
	if err != nil {
		return fmt.Errorf("its newest changes are in a journal that cannot be read: %w", err)
	}
	_ = journal.Close() // nothing was written
	b.marked = true
	return b.recent.Load().readLines(lines)
}

// appendLines writes a line for each change: the table, the name and, unless it
// is a deletion, the value, with a space between them. Each is in base64, except
// that a value which starts with a brace and fits in a line stands as it is.
func (c changes) appendLines(dst []byte) []byte {
	encoding := base64.RawStdEncoding
	for k, value := range c {
		dst = encoding.AppendEncode(append(encoding.AppendEncode(dst, []byte(k.Table)), ' '), []byte(k.Name))
		if braced(value) && bytes.IndexByte(value, '\n') < 0 && bytes.IndexByte(value, 0) < 0 {
			dst = append(append(dst, ' '), value...)
		} else if value != nil {
			dst = encoding.AppendEncode(append(dst, ' '), value)
		}
		dst = append(dst, '\n')
	}
	return dst
}

func braced(value []byte) bool { return len(value) > 0 && value[0] == '{' }

var errBadLine = errors.New("its journal holds a line that is not a change")

func (c changes) readLines(lines []byte) (err error) {
	for line := range bytes.Lines(lines) {
		fields := bytes.SplitN(bytes.TrimSuffix(line, []byte("\n")), []byte(" "), 3)
		if len(fields) < 2 {
			return errBadLine
		}
		var decoded [3][]byte
		for i, field := range fields {
			if braced(field) {
				decoded[i] = field
			} else if decoded[i], err = base64.RawStdEncoding.AppendDecode([]byte{}, field); err != nil {
				return errBadLine
			}
		}
		c[Key{Table(decoded[0]), string(decoded[1])}] = decoded[2]
	}
	return nil
}
