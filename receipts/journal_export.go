package receipts

import (
	"math/rand/v2"
	"path/filepath"
)

// A Journal gives another store what the log's journal gives the log: commits of
// one sync each, until the store takes them in together. An Append must start
// within JournalRoom of the last Mark that the store has made durable.
type Journal struct {
	journal
	frame []byte
}

// The bounds of a Journal: on one Append, and on all since a Mark.
const (
	MaxAppendBytes = maxRecordBytes
	JournalRoom    = journalBytes - 3*maxFrameBytes
)

// A Mark is a place between a Journal's commits.
type Mark struct {
	Position int64 `json:"position"`
	Index    int64 `json:"index"`
}

func folderOf(path string) folder { return folder{filepath.Dir(path), Options{}.withDefaults().Disk} }

// CreateJournal makes an empty Journal, in place of any at path.
func CreateJournal(path string) (*Journal, error) {
	f, name := folderOf(path), filepath.Base(path)
	if err := f.writeFile(name, make([]byte, journalBytes)); err != nil {
		return nil, err
	}
	// No Mark of another journal fits this one.
	j, _, err := openJournal(f, name, 0, rand.Int64N(1<<52))
	return &Journal{journal: j}, err
}

// ReadJournal returns the lines that were committed after a Mark.
func ReadJournal(path string, from Mark) ([]byte, error) {
	j, lines, err := openJournal(folderOf(path), filepath.Base(path), position(from.Position), from.Index)
	_ = j.file.Close() // nothing was written
	return lines, err
}

// Append makes whole lines of text durable. After an error, ReadJournal may still
// find them, until the next Append takes their place.
func (j *Journal) Append(lines []byte) error {
	j.frame = append(append(j.frame[:0], make([]byte, frameHead)...), lines...)
	return j.commit(j.frame)
}

// Mark returns the place after the last commit.
func (j *Journal) Mark() Mark { return Mark{int64(j.end), j.index} }

// Close closes the file.
func (j *Journal) Close() error { return j.file.Close() }
