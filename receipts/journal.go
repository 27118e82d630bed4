package receipts

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
)

// The journal is a ring of frames in a file that is written in full when the
// log is created. A commit therefore changes no metadata and needs no space.
//
//	frame: CRC-32C of the rest (4) | length of lines (4) | first index (8) | lines
//
// Lines are JSON, so they hold no zero byte and cannot pass for a frame.
const (
	journalBytes = 8 << 20
	frameHead    = 16
	// maxRecordBytes bounds a record, without the fields that the log sets.
	maxRecordBytes = 1 << 20
	maxFrameBytes  = maxRecordBytes + 8<<10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A position is an offset in the journal that goes on rising when it wraps.
type position int64

// after returns where the frame that follows one of n bytes starts. It wraps as
// soon as the largest frame would not fit, so that a frame's place does not
// depend on its own size, and a retry always overwrites a failed attempt.
func (p position) after(n int) position {
	p += position(n)
	if left := journalBytes - p%journalBytes; left < maxFrameBytes {
		p += left
	}
	return p
}

func (p position) offset() int64 { return int64(p % journalBytes) }

type journal struct {
	file  *os.File
	disk  Disk
	end   position // where the next frame goes
	index int64    // of the next record
}

// openJournal returns the journal and its lines from a position on.
func openJournal(f folder, name string, from position, index int64) (journal, []byte, error) {
	file, err := os.OpenFile(f.path(name), os.O_RDWR, 0)
	if err != nil {
		return journal{}, nil, err
	}
	j := journal{file, f.disk, from, index}
	var all []byte
	for {
		frame, err := j.read()
		if err != nil {
			return j, nil, fmt.Errorf("%w: read %s: %w", ErrDamaged, file.Name(), err)
		}
		if frame == nil {
			return j, all, nil
		}
		all = append(all, frame[frameHead:]...)
		j.advance(frame)
	}
}

// read returns the next frame, or nil at one that is torn, stale or empty.
func (j *journal) read() ([]byte, error) {
	frame := make([]byte, frameHead)
	if _, err := j.file.ReadAt(frame, j.end.offset()); err != nil {
		return nil, err
	}
	length := binary.BigEndian.Uint32(frame[4:])
	if length == 0 || length > maxFrameBytes-frameHead || int64(binary.BigEndian.Uint64(frame[8:])) != j.index {
		return nil, nil
	}
	frame = append(frame, make([]byte, length)...)
	if _, err := j.file.ReadAt(frame, j.end.offset()); err != nil {
		return nil, err
	}
	if binary.BigEndian.Uint32(frame) != crc32.Checksum(frame[4:], castagnoli) {
		return nil, nil
	}
	return frame, nil
}

// commit fills in the head of a frame and makes it durable. A frame with no
// lines only tests the disk, and the next one takes its place.
func (j *journal) commit(frame []byte) error {
	binary.BigEndian.PutUint32(frame[4:], uint32(len(frame)-frameHead))
	binary.BigEndian.PutUint64(frame[8:], uint64(j.index))
	binary.BigEndian.PutUint32(frame, crc32.Checksum(frame[4:], castagnoli))
	err := j.disk(OpWrite, j.file.Name(), func() error {
		_, err := j.file.WriteAt(frame, j.end.offset())
		return err
	})
	if err == nil {
		err = j.disk(OpSync, j.file.Name(), func() error { return syncData(j.file) })
	}
	if err != nil {
		return err
	}
	if len(frame) > frameHead {
		j.advance(frame)
	}
	return nil
}

func (j *journal) advance(frame []byte) {
	j.end = j.end.after(len(frame))
	j.index += int64(bytes.Count(frame[frameHead:], []byte{'\n'}))
}
