package confine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	"github.com/go-json-experiment/json"
	"golang.org/x/sys/unix"
)

const maxMessageBytes = 16 << 20

// A Channel carries messages of type T, each with any number of sockets, over
// a Unix stream. Many goroutines may send, and one may receive.
type Channel[T any] struct {
	conn    *net.UnixConn
	sending sync.Mutex
}

// NewChannel takes over conn.
func NewChannel[T any](conn *net.UnixConn) *Channel[T] { return &Channel[T]{conn: conn} }

type envelope[T any] struct {
	Message T      `json:"message"`
	Roles   []Role `json:"roles"`
}

// Send passes on message and sockets, and closes its own copies of them.
func (c *Channel[T]) Send(message T, sockets ...Socket) error {
	defer closeAll(sockets)
	e := envelope[T]{Message: message}
	for _, s := range sockets {
		e.Roles = append(e.Roles, s.Role)
	}
	text, err := json.Marshal(e)
	if err != nil {
		return err
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	if _, err := c.conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(text))), text...)); err != nil {
		return err
	}
	// Each descriptor rides on a byte of its own, so their number has no limit.
	for _, s := range sockets {
		raw, err := s.File.SyscallConn()
		if err != nil {
			return err
		}
		if failed := raw.Control(func(fd uintptr) { _, _, err = c.conn.WriteMsgUnix([]byte{0}, unix.UnixRights(int(fd)), nil) }); failed != nil || err != nil {
			return errors.Join(failed, err)
		}
	}
	return nil
}

// Receive waits for the next message. The caller owns its sockets.
func (c *Channel[T]) Receive() (T, []Socket, error) {
	var e envelope[T]
	var size uint32
	if err := binary.Read(c.conn, binary.BigEndian, &size); err != nil {
		return e.Message, nil, err
	}
	if size > maxMessageBytes {
		return e.Message, nil, fmt.Errorf("a message of %d bytes is over the limit", size)
	}
	if err := json.UnmarshalRead(io.LimitReader(c.conn, int64(size)), &e); err != nil {
		return e.Message, nil, err
	}
	var sockets []Socket
	for _, role := range e.Roles {
		file, err := c.receiveFile()
		if err != nil {
			closeAll(sockets)
			return e.Message, nil, err
		}
		sockets = append(sockets, Socket{role, file})
	}
	return e.Message, sockets, nil
}

func (c *Channel[T]) receiveFile() (*os.File, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := c.conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:n]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) > 0 {
			return os.NewFile(uintptr(fds[0]), "socket"), nil
		}
	}
	return nil, errors.New("a socket did not arrive; the limit on open files may be too low")
}

// Close ends the channel, and any call that waits on it.
func (c *Channel[T]) Close() { _ = c.conn.Close() }

func closeAll(sockets []Socket) {
	for _, s := range sockets {
		_ = s.File.Close()
	}
}

// Listener turns a stream socket into a listener, which takes its place.
func (s Socket) Listener() (net.Listener, error) {
	defer s.File.Close()
	return net.FileListener(s.File)
}

// PacketConn turns a datagram socket into a connection, which takes its place.
func (s Socket) PacketConn() (net.PacketConn, error) {
	defer s.File.Close()
	return net.FilePacketConn(s.File)
}
