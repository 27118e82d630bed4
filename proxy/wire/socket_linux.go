package wire

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const pollForHangUp, pollHungUp = unix.POLLRDHUP, unix.POLLRDHUP

func readNow(fd uintptr, p []byte) (int, syscall.Errno) { return callNow(unix.SYS_RECVFROM, fd, p, 0) }
func writeNow(fd uintptr, p []byte) (int, syscall.Errno) {
	return callNow(unix.SYS_SENDTO, fd, p, unix.MSG_NOSIGNAL)
}

// callNow makes a call of the socket's own, which skips the checks that a file needs.
func callNow(call, fd uintptr, p []byte, flags uintptr) (int, syscall.Errno) {
	n, _, errno := unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), flags, 0, 0)
	return int(n), errno
}

func pollNow(fd *unix.PollFd) syscall.Errno {
	var noWait unix.Timespec
	_, _, errno := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(fd)), 1, uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
	return errno
}

func unsent(fd int) (int, error) { return unix.IoctlGetInt(fd, unix.SIOCOUTQNSD) }
