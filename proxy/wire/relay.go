package wire

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

const relayBufferSize = 256 << 10

var relayBuffers = sync.Pool{New: func() any { return new([relayBufferSize]byte) }}

// shift is how long one goroutine relays a socket. Its stack grows with the work,
// and a new one that only waits needs half as much.
const shift = 100 * time.Millisecond

// A Relay copies from one connection to the other until the first ends, and
// passes that end on. Between pieces it holds no buffer, so an idle tunnel costs
// little memory. It takes over From's read deadline.
type Relay struct {
	To, From net.Conn
	// Admit, if set, returns as much of a piece as may pass now. It may wait or refuse.
	Admit func(piece []byte) ([]byte, error)
	// Done is called at the end. Both errors are nil if that was a clean one.
	Done func(readErr, writeErr error)

	writeErr error
	raw      syscall.RawConn
	// try is read as a value, and these are what it last got.
	try     func(fd uintptr) bool
	buffer  *[relayBufferSize]byte
	n       int
	readErr error
}

// Start has r run in the background.
func (r *Relay) Start() { go r.begin() }

func (r *Relay) begin() {
	var early []byte
	r.From, early = Unprefixed(r.From)
	if err := r.forward(early); err != nil {
		r.end(err)
		return
	}
	socket, ok := r.From.(*net.TCPConn)
	if !ok {
		r.end(r.copyStream())
		return
	}
	r.raw, r.try = SocketOf(socket).raw, r.read
	r.beginShift()
	r.copySocket(true)
}

func (r *Relay) beginShift() { _ = r.From.SetReadDeadline(time.Now().Add(shift)) }

func (r *Relay) copySocket(working bool) {
	var err error
	for err == nil {
		switch err = r.raw.Read(r.try); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			_ = r.From.SetReadDeadline(time.Time{})
			go r.copySocket(false)
			return
		case err != nil:
		case r.readErr != nil:
			err = r.readErr
		case r.n == 0:
			err = io.EOF
		default:
			if !working {
				working = true
				r.beginShift()
			}
			err = r.forward(r.buffer[:r.n])
			r.returnBuffer()
		}
	}
	r.end(err)
}

func (r *Relay) read(fd uintptr) (done bool) {
	r.buffer = relayBuffers.Get().(*[relayBufferSize]byte)
	for r.readErr = syscall.EINTR; errors.Is(r.readErr, syscall.EINTR); {
		r.n, r.readErr = syscall.Read(int(fd), r.buffer[:])
	}
	if r.n <= 0 {
		r.returnBuffer()
	}
	return !errors.Is(r.readErr, syscall.EAGAIN)
}

func (r *Relay) returnBuffer() {
	relayBuffers.Put(r.buffer)
	r.buffer = nil
}

func (r *Relay) copyStream() error {
	buffer := Borrow()
	defer buffer.Return()
	for {
		n, readErr := r.From.Read(buffer.Bytes)
		if err := r.forward(buffer.Bytes[:n]); err != nil {
			return err
		}
		if readErr != nil {
			return readErr
		}
	}
}

func (r *Relay) forward(p []byte) error {
	for len(p) > 0 && r.writeErr == nil {
		part := p
		if r.Admit != nil {
			part, r.writeErr = r.Admit(p)
		}
		if r.writeErr == nil {
			p, r.writeErr = p[len(part):], write(r.To, part)
		}
	}
	return r.writeErr
}

func (r *Relay) end(err error) {
	if r.writeErr != nil {
		err = nil
	} else if errors.Is(err, io.EOF) {
		CloseWrite(r.To)
		err = nil
	}
	r.Done(err, r.writeErr)
}
