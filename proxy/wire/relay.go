package wire

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
)

const relayBufferSize = 256 << 10

var relayBuffers = sync.Pool{New: func() any { return new([relayBufferSize]byte) }}

// Relay copies from one connection to the other until the first ends, and
// passes that end on. It reports each piece to count, which may wait or refuse.
// Between pieces it holds no buffer, so an idle tunnel costs little memory.
func Relay(to, from net.Conn, count func(n int) error) (readErr, writeErr error) {
	forward := func(p []byte) error {
		if writeErr = count(len(p)); writeErr == nil {
			writeErr = write(to, p)
		}
		return writeErr
	}
	from, early := Unprefixed(from)
	err := forward(early)
	if socket, ok := from.(*net.TCPConn); ok && err == nil {
		err = relaySocket(socket, forward)
	} else if err == nil {
		err = relayStream(from, forward)
	}
	if writeErr != nil {
		return nil, writeErr
	}
	if errors.Is(err, io.EOF) {
		CloseWrite(to)
		return nil, nil
	}
	return err, nil
}

func relaySocket(from *net.TCPConn, forward func([]byte) error) error {
	raw, err := from.SyscallConn()
	if err != nil {
		return err
	}
	var (
		buffer  *[relayBufferSize]byte
		n       int
		readErr error
	)
	read := func(fd uintptr) bool {
		buffer = relayBuffers.Get().(*[relayBufferSize]byte)
		for readErr = syscall.EINTR; errors.Is(readErr, syscall.EINTR); {
			n, readErr = syscall.Read(int(fd), buffer[:])
		}
		if n <= 0 {
			relayBuffers.Put(buffer)
			buffer = nil
		}
		return !errors.Is(readErr, syscall.EAGAIN)
	}
	for err == nil {
		switch err = raw.Read(read); {
		case err != nil:
		case readErr != nil:
			err = readErr
		case n == 0:
			err = io.EOF
		default:
			err = forward(buffer[:n])
			relayBuffers.Put(buffer)
		}
	}
	return err
}

func relayStream(from io.Reader, forward func([]byte) error) error {
	buffer := Borrow()
	defer buffer.Return()
	for {
		n, readErr := from.Read(buffer.Bytes)
		if err := forward(buffer.Bytes[:n]); err != nil {
			return err
		}
		if readErr != nil {
			return readErr
		}
	}
}
