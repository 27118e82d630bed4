// Package gather makes group commits larger without making anyone wait on a timer.
//
// A writer that commits as soon as it is woken runs before the requests whose
// sockets are ready, and on a busy core spends a quarter of the time on syncs.
package gather

import (
	"errors"
	"os"
	"runtime"
	"syscall"
	"time"
)

// longest bounds how long a group goes on growing while the process is busy.
const longest = time.Millisecond

// A Gatherer serves one writer. Its pipe lets that goroutine take a turn among
// the sockets, which runtime.Gosched alone would not poll.
type Gatherer struct {
	in, out *os.File
	raw     syscall.RawConn
	// crowded means that the last group came from several requests.
	crowded bool
}

// New returns a Gatherer, which must be closed.
func New() (g *Gatherer, err error) {
	g = new(Gatherer)
	if g.in, g.out, err = os.Pipe(); err == nil {
		g.raw, err = g.in.SyscallConn()
	}
	return g, err
}

// Gather lets all that is ready run, until a turn adds nothing to waiting.
func (g *Gatherer) Gather(waiting func() int) {
	runtime.Gosched()
	n := waiting()
	for start, before := time.Now(), -1; g.crowded && n != before && time.Since(start) < longest; {
		g.yield()
		before, n = n, waiting()
	}
	g.crowded = n > 2 // a lone request brings its own start and the last one's end
}

func (g *Gatherer) yield() {
	var token [1]byte
	rung := false
	_ = g.raw.Read(func(fd uintptr) (done bool) {
		if done, rung = rung, true; done {
			_, _ = syscall.Read(int(fd), token[:])
			return true
		}
		_, err := g.out.Write(token[:])
		return err != nil
	})
	runtime.Gosched()
}

// Close releases the pipe.
func (g *Gatherer) Close() error { return errors.Join(g.in.Close(), g.out.Close()) }
