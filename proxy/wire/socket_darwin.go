package wire

import (
	"errors"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Darwin sets POLLHUP beside POLLIN once the peer has sent its FIN.
const pollForHangUp, pollHungUp = unix.POLLIN, unix.POLLHUP

// Here every call goes through the C library, and so is announced.
func readNow(fd uintptr, p []byte) (int, syscall.Errno)  { return numbered(unix.Read(int(fd), p)) }
func writeNow(fd uintptr, p []byte) (int, syscall.Errno) { return numbered(unix.Write(int(fd), p)) }

func pollNow(fd *unix.PollFd) syscall.Errno {
	_, errno := numbered(unix.Poll(unsafe.Slice(fd, 1), 0))
	return errno
}

func numbered(n int, err error) (int, syscall.Errno) {
	errno, _ := errors.AsType[syscall.Errno](err)
	return n, errno
}

func unsent(fd int) (int, error) { return unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE) }
