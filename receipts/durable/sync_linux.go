package durable

import (
	"os"
	"syscall"
)

// syncData makes a file's contents durable, and not its times.
func syncData(f *os.File) error {
	return os.NewSyscallError("fdatasync", syscall.Fdatasync(int(f.Fd())))
}
