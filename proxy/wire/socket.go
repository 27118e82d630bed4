package wire

import (
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Socket asks the kernel about a connection without reading from it.
type Socket struct{ raw syscall.RawConn }

// under returns the outermost layer of conn that is a T.
func under[T any](conn net.Conn) (found T, ok bool) {
	for {
		switch c := conn.(type) {
		case T:
			return c, true
		case interface{ NetConn() net.Conn }:
			conn = c.NetConn()
		case interface{ Raw() net.Conn }:
			conn = c.Raw()
		default:
			return found, false
		}
	}
}

// SocketOf finds the socket under conn. If there is none, it is always quiet.
func SocketOf(conn net.Conn) (s Socket) {
	if c, ok := under[syscall.Conn](conn); ok {
		s.raw, _ = c.SyscallConn()
	}
	return s
}

// Quiet reports that the peer has neither sent anything nor hung up.
func (s Socket) Quiet() bool { return s.poll(unix.POLLIN) == 0 }

// HungUp reports that the peer will send no more. It may still be reading.
func (s Socket) HungUp() bool {
	return s.poll(pollForHangUp)&(pollHungUp|unix.POLLHUP|unix.POLLERR) != 0
}

// Backlog reports bytes that were written, and have yet to leave.
func (s Socket) Backlog() bool {
	n := 0
	return s.raw != nil && s.raw.Control(func(fd uintptr) { n, _ = unsent(int(fd)) }) == nil && n > 0
}

func (s Socket) poll(events int16) int16 {
	if s.raw == nil {
		return 0
	}
	p := polls.Get().(*poll)
	defer polls.Put(p)
	if p.Events, p.Revents = events, 0; s.raw.Control(p.run) != nil {
		return unix.POLLERR
	}
	return p.Revents
}

// A poll is one question about a socket. Every request asks one, so they are reused.
type poll struct {
	unix.PollFd
	run func(fd uintptr)
}

var polls = sync.Pool{New: func() any {
	p := new(poll)
	p.run = func(fd uintptr) {
		for p.Fd = int32(fd); pollNow(&p.PollFd) == syscall.EINTR; {
		}
	}
	return p
}}

// CloseWrite tells conn's peer that nothing more will be sent.
func CloseWrite(conn net.Conn) {
	if c, ok := under[interface{ CloseWrite() error }](conn); ok {
		_ = c.CloseWrite()
	} else {
		_ = conn.Close()
	}
}

// CloseSocket closes conn without waiting to say goodbye in TLS.
func CloseSocket(conn net.Conn) {
	if c, ok := under[*net.TCPConn](conn); ok {
		conn = c
	}
	_ = conn.Close()
}

// Reset closes conn so that its peer sees an error and not a clean end.
func Reset(conn net.Conn) {
	if c, ok := under[*net.TCPConn](conn); ok {
		_ = c.SetLinger(0)
	}
	CloseSocket(conn)
}

// Prefixed returns conn with bytes that were read from it put back in front.
func Prefixed(conn net.Conn, read []byte) net.Conn {
	if len(read) == 0 {
		return conn
	}
	return &prefixed{conn, read}
}

// Unprefixed is the inverse of Prefixed: what is still to be replayed, and the
// connection to read after it.
func Unprefixed(conn net.Conn) (net.Conn, []byte) {
	p, ok := conn.(*prefixed)
	if !ok {
		return conn, nil
	}
	inner, later := Unprefixed(p.Conn)
	return inner, append(p.rest, later...)
}

type prefixed struct {
	net.Conn
	rest []byte
}

func (p *prefixed) NetConn() net.Conn { return p.Conn }

func (p *prefixed) Read(b []byte) (int, error) {
	if p.rest == nil {
		return p.Conn.Read(b)
	}
	n := copy(b, p.rest)
	if p.rest = p.rest[n:]; len(p.rest) == 0 {
		p.rest = nil
	}
	return n, nil
}
