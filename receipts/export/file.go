package export

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/waybill-proxy/waybill/receipts/durable"
)

// file appends events to a file as JSON Lines. It opens the file anew for each
// batch, so that the file may be renamed or removed at any time.
type file struct {
	immediate
	path   string
	buffer []byte
}

func (s *file) send(ctx context.Context, events []event) ([]rejection, error) {
	s.buffer = s.buffer[:0]
	for _, e := range events {
		s.buffer = append(append(s.buffer, e.json...), '\n')
	}
	// A mount that hangs must not hang a reload or a shutdown.
	done := make(chan error, 1)
	go func() { done <- appendLines(s.path, eventStart, s.buffer) }()
	select {
	case err := <-done:
		return nil, err
	case <-ctx.Done():
		return nil, fmt.Errorf("write %s: %w", s.path, ctx.Err())
	}
}

func (s *file) close() {}

// appendLines adds lines, each of which begins with start, and makes them durable.
func appendLines(path, start string, lines []byte) (err error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", path, err)
	}
	info, err := f.Stat()
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", path)
	case info.Size() == 0:
		err = durable.SyncFolder(filepath.Dir(path))
	default:
		err = endLine(f, info.Size(), start)
	}
	if err == nil {
		_, err = f.Write(lines)
	}
	if err == nil {
		err = f.Sync()
	}
	if len(lines) >= backlogBytes {
		uncache(f)
	}
	return err
}

// backlogBytes is a batch so large that the sink is catching up. Kept in the page
// cache, its gigabytes would crowd out the log, and getting pages would halve its speed.
const backlogBytes = 1 << 20

// maxLineBytes is more than the largest event.
const maxLineBytes = 8 << 20

// endLine removes half a line that a crash or a full disk left. A last line
// that something else wrote is kept, and given its newline.
func endLine(f *os.File, size int64, start string) error {
	var last [1]byte
	if _, err := f.ReadAt(last[:], size-1); err != nil || last[0] == '\n' {
		return err
	}
	tail := make([]byte, min(size, maxLineBytes))
	if _, err := f.ReadAt(tail, size-int64(len(tail))); err != nil {
		return err
	}
	tail = tail[bytes.LastIndexByte(tail, '\n')+1:]
	// After a power cut, what never reached the disk may read as zeros.
	if begins := bytes.TrimRight(tail[:min(len(tail), len(start))], "\x00"); strings.HasPrefix(start, string(begins)) {
		return f.Truncate(size - int64(len(tail)))
	}
	_, err := f.WriteString("\n")
	return err
}
