package durable

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
)

// The bounds of a Journal.
const (
	// JournalBytes is the size of its file.
	JournalBytes = 8 << 20
	// FrameHead is the space that Commit needs before a frame's lines.
	FrameHead = 16
	// MaxAppendBytes bounds the lines of one Append. A frame has a little more
	// room, for what a caller of Commit adds to so many bytes.
	MaxAppendBytes = 1 << 20
	MaxFrameBytes  = MaxAppendBytes + 8<<10
	// JournalRoom is how far past the last Mark that its store has made durable an Append may start.
	JournalRoom = JournalBytes - 3*MaxFrameBytes
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Position is an offset in a Journal that goes on rising when it wraps.
type Position int64

// after returns where the frame that follows one of n bytes starts. It wraps as
// soon as the largest frame would not fit, so that a frame's place does not
// depend on its own size, and a retry always overwrites a failed attempt.
func (p Position) after(n int) Position {
	p += Position(n)
	if left := JournalBytes - p%JournalBytes; left < MaxFrameBytes {
		p += left
	}
	return p
}

func (p Position) offset() int64 { return int64(p % JournalBytes) }

// A Mark is a place between a Journal's commits.
type Mark struct {
	// Position is where the next frame goes, and Index the number of its first line.
	Position Position `json:"position"`
	Index    int64    `json:"index"`
}

// A Journal gives a store commits of one sync each, until the store takes them in
// together. It is a ring of frames in a file that is written in full when it is
// created. A commit therefore changes no metadata and needs no space.
//
//	frame: CRC-32C of the rest (4) | length of lines (4) | first index (8) | lines
//
// Lines are text, so they hold no zero byte and cannot pass for a frame.
type Journal struct {
	file  *os.File
	disk  Disk
	end   Mark
	frame []byte // for Append
}

// CreateJournal makes the file of an empty Journal, in place of any of that name.
func (f Folder) CreateJournal(name string) error {
	return f.WriteFile(name, make([]byte, JournalBytes))
}

// OpenJournal opens a Journal at a Mark. Call Replay before the first commit.
func (f Folder) OpenJournal(name string, from Mark) (*Journal, error) {
	file, err := os.OpenFile(f.Path(name), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	return &Journal{file: file, disk: f.Disk, end: from}, nil
}

// Replay returns the lines that were committed after j's Mark, and moves it past them.
func (j *Journal) Replay() ([]byte, error) {
	var all []byte
	for {
		frame, err := j.read()
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", j.file.Name(), err)
		}
		if frame == nil {
			return all, nil
		}
		all = append(all, frame[FrameHead:]...)
		j.advance(frame)
	}
}

// read returns the next frame, or nil at one that is torn, stale or empty.
func (j *Journal) read() ([]byte, error) {
	frame := make([]byte, FrameHead)
	if _, err := j.file.ReadAt(frame, j.end.Position.offset()); err != nil {
		return nil, err
	}
	length := binary.BigEndian.Uint32(frame[4:])
	if length == 0 || length > MaxFrameBytes-FrameHead || int64(binary.BigEndian.Uint64(frame[8:])) != j.end.Index {
		return nil, nil
	}
	frame = append(frame, make([]byte, length)...)
	if _, err := j.file.ReadAt(frame, j.end.Position.offset()); err != nil {
		return nil, err
	}
	if binary.BigEndian.Uint32(frame) != crc32.Checksum(frame[4:], castagnoli) {
		return nil, nil
	}
	return frame, nil
}

// Append makes whole lines of text durable. After an error, Replay may still
// find them, until the next commit takes their place.
func (j *Journal) Append(lines []byte) error {
	j.frame = append(append(j.frame[:0], make([]byte, FrameHead)...), lines...)
	return j.Commit(j.frame)
}

// Commit fills in the head of a frame and makes it durable. A frame with no
// lines only tests the disk, and the next one takes its place.
func (j *Journal) Commit(frame []byte) error {
	binary.BigEndian.PutUint32(frame[4:], uint32(len(frame)-FrameHead))
	binary.BigEndian.PutUint64(frame[8:], uint64(j.end.Index))
	binary.BigEndian.PutUint32(frame, crc32.Checksum(frame[4:], castagnoli))
	err := j.disk(OpWrite, j.file.Name(), func() error {
		_, err := j.file.WriteAt(frame, j.end.Position.offset())
		return err
	})
	if err == nil {
		err = j.disk(OpSync, j.file.Name(), func() error { return syncData(j.file) })
	}
	if err != nil {
		return err
	}
	if len(frame) > FrameHead {
		j.advance(frame)
	}
	return nil
}

func (j *Journal) advance(frame []byte) {
	j.end.Position = j.end.Position.after(len(frame))
	j.end.Index += int64(bytes.Count(frame[FrameHead:], []byte{'\n'}))
}

// Mark returns the place after the last commit.
func (j *Journal) Mark() Mark { return j.end }

// Close closes the file.
func (j *Journal) Close() error { return j.file.Close() }
