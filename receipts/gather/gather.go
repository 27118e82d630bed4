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
const longest = 4 * time.Millisecond

// crowdMemory is how many small groups it takes to show that a crowd has gone.
// A crowd of tool calls makes one now and then, for the contract check that they share.
const crowdMemory = 8

// A Gatherer serves one writer. Its pipe lets that goroutine take a turn among
// the sockets, which runtime.Gosched alone would not poll.
type Gatherer struct {
	in, out *os.File
	raw     syscall.RawConn
	// crowded counts down from the last group that came from several requests.
	crowded int
	// due is when the share of the processor that Share last gave is used up.
	due time.Time
}

// Open readies g, which must then be closed.
func (g *Gatherer) Open() (err error) {
	if g.in, g.out, err = os.Pipe(); err == nil {
		g.raw, err = g.in.SyscallConn()
	}
	return err
}

// Gather lets all that is ready run, until a turn adds nothing to waiting.
func (g *Gatherer) Gather(waiting func() int) {
	runtime.Gosched()
	n := waiting()
	for start, before := time.Now(), -1; g.crowded > 0 && n != before && time.Since(start) < longest; {
		g.yield()
		before, n = n, waiting()
	}
	// A lone request brings its own start and the last one's end.
	if g.crowded = max(g.crowded-1, 0); n > 2 {
		g.crowded = crowdMemory
	}
}

// Share is called between the steps of a long job. Every so often it lets all
// that is ready run, and leaves the job a fifth of a busy core.
func (g *Gatherer) Share() {
	const leastShare = 200 * time.Microsecond
	if start := time.Now(); start.After(g.due) {
		g.yield()
		g.due = time.Now().Add(max(time.Since(start)/4, leastShare))
	}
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
