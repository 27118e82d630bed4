package admin

import (
	"bytes"
	"io"
	"os"
	"time"
)

// patience is how long a spool's writer waits for its reader.
const patience = 250 * time.Millisecond

// A spool is a pipe whose writer is never held up for long. Once the reader
// stalls, as behind a pager, the rest goes to a file that it reads last.
type spool struct {
	chunks chan []byte
	unread []byte
	// overflow is the writer's until chunks is closed.
	overflow *os.File
	cancel   func()
}

// newSpool runs produce, which must return soon after cancel is called.
func newSpool(cancel func(), produce func(io.Writer)) *spool {
	s := &spool{chunks: make(chan []byte, 4), cancel: cancel}
	go func() {
		defer close(s.chunks)
		produce(s)
		if s.overflow != nil {
			_, _ = s.overflow.Seek(0, io.SeekStart) // If it fails, the reader finds the answer cut short.
		}
	}()
	return s
}

func (s *spool) Write(p []byte) (int, error) {
	if s.overflow == nil {
		select {
		case s.chunks <- bytes.Clone(p):
			return len(p), nil
		case <-time.After(patience):
		}
		file, err := os.CreateTemp("", "waybill")
		if err != nil {
			return 0, err
		}
		s.overflow = file
		if err := os.Remove(file.Name()); err != nil {
			return 0, err
		}
	}
	return s.overflow.Write(p)
}

func (s *spool) Read(p []byte) (int, error) {
	if len(s.unread) == 0 {
		var open bool
		if s.unread, open = <-s.chunks; !open {
			if s.overflow == nil {
				return 0, io.EOF
			}
			return s.overflow.Read(p)
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// Close returns once produce has.
func (s *spool) Close() error {
	s.cancel()
	for range s.chunks {
	}
	if s.overflow == nil {
		return nil
	}
	return s.overflow.Close()
}
