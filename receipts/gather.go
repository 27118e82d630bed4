package receipts

import (
	"errors"
	"os"
	"runtime"
	"syscall"
	"time"
)

// maxGather bounds how long a group goes on growing while the process is busy.
const maxGather = time.Millisecond

// gather lets the requests that are ready to run join the next group, and spare
// a sync each. It never waits: it ends as soon as a turn adds no record.
func (l *Log) gather() {
	runtime.Gosched()
	w := &l.writer
	if !w.crowded {
		return
	}
	queued := func() int {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.queue)
	}
	for start, before := time.Now(), -1; time.Since(start) < maxGather; {
		now := queued()
		if now == before {
			return
		}
		before = now
		w.turns.yield()
	}
}

// turns is a pipe by which a goroutine takes its turn among the sockets.
// runtime.Gosched alone would not poll them.
type turns struct {
	in, out *os.File
	raw     syscall.RawConn
}

func newTurns() (t turns, err error) {
	if t.in, t.out, err = os.Pipe(); err == nil {
		t.raw, err = t.in.SyscallConn()
	}
	return t, err
}

// yield returns once the goroutines whose sockets are ready have run.
func (t turns) yield() {
	var token [1]byte
	rung := false
	_ = t.raw.Read(func(fd uintptr) (done bool) {
		if done, rung = rung, true; done {
			_, _ = syscall.Read(int(fd), token[:])
			return true
		}
		_, err := t.out.Write(token[:])
		return err != nil
	})
	runtime.Gosched()
}

func (t turns) close() error { return errors.Join(t.in.Close(), t.out.Close()) }
