package wire

import (
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
)

// Lean returns conn with reads and writes that are not announced to the
// scheduler, as they never block. Told of one that takes the kernel over 20 µs,
// the scheduler would move a busy core's work to another thread.
func Lean(conn net.Conn) net.Conn {
	inner, early := Unprefixed(conn)
	socket, ok := inner.(*net.TCPConn)
	if !ok {
		return conn
	}
	c := &lean{Conn: socket, raw: SocketOf(socket).raw, in: transfer{call: readNow}, out: transfer{call: writeNow}}
	c.in.try, c.out.try = c.in.attempt, c.out.attempt
	return Prefixed(c, early)
}

// Multiplex tells a Lean connection that many streams share it. Each write then
// gives them a turn, so that the next one carries the frames of several.
func Multiplex(conn net.Conn) {
	if c, ok := under[*lean](conn); ok {
		c.shared.Store(true)
	}
}

type lean struct {
	net.Conn
	raw     syscall.RawConn
	in, out transfer
	// asked is set by a write, until the next read.
	shared, asked atomic.Bool
}

// A transfer is one direction of a socket, and the call that is under way on it.
type transfer struct {
	call func(fd uintptr, p []byte) (int, syscall.Errno)
	try  func(fd uintptr) bool

	mu    sync.Mutex
	bytes []byte
	n     int
	errno syscall.Errno
}

func (t *transfer) attempt(fd uintptr) (done bool) {
	for t.errno = syscall.EINTR; t.errno == syscall.EINTR; {
		t.n, t.errno = t.call(fd, t.bytes)
	}
	return t.errno != syscall.EAGAIN
}

func (c *lean) NetConn() net.Conn { return c.Conn }

func (c *lean) Read(p []byte) (int, error) {
	t := &c.in
	t.mu.Lock()
	defer t.mu.Unlock()
	// An answer takes longer than a busy core's other work, and a read that finds none is wasted.
	if c.asked.Swap(false) {
		runtime.Gosched()
	}
	t.bytes = p
	err := c.raw.Read(t.try)
	switch t.bytes = nil; {
	case err != nil:
		return 0, err
	case t.errno != 0:
		return 0, os.NewSyscallError("read", t.errno)
	case t.n == 0 && len(p) > 0:
		return 0, io.EOF
	}
	return t.n, nil
}

func (c *lean) Write(p []byte) (n int, err error) {
	t := &c.out
	t.mu.Lock()
	defer t.mu.Unlock()
	for n < len(p) && err == nil {
		t.bytes = p[n:]
		if err = c.raw.Write(t.try); err == nil && t.errno != 0 {
			err = os.NewSyscallError("write", t.errno)
		} else if err == nil {
			n += t.n
		}
	}
	if t.bytes = nil; c.shared.Load() {
		runtime.Gosched()
	} else {
		c.asked.Store(true)
	}
	return n, err
}
