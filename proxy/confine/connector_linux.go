package confine

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"github.com/moby/sys/mountinfo"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A connector makes every connect call for the command, and refuses the Unix
// sockets that were not made inside. It never lets the caller's own call go
// on, since another thread could change the address once it has been checked.
// Its value is the seccomp listener.
type connector int

// A call is struct seccomp_notif, and a result struct seccomp_notif_resp.
type (
	call struct {
		id            uint64
		thread, _     uint32
		_, _          uint32
		_             uint64
		socket        uint64
		address, size uint64
		_             [3]uint64
	}
	result struct {
		id    uint64
		_     int64
		errno int32
		_     uint32
	}
)

func (c connector) control(request uintptr, argument unsafe.Pointer) unix.Errno {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(c), request, uintptr(argument))
	return errno
}

func (c connector) serve() {
	defer unix.Close(int(c)) // Every later call then fails.
	for {
		var next call
		switch c.control(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&next)) {
		case 0:
			go c.answer(next)
		case unix.EINTR, unix.ENOENT:
		default:
			return
		}
	}
}

func (c connector) answer(asked call) {
	r := result{id: asked.id}
	if err := c.connect(asked); err != nil {
		errno := unix.EACCES
		errors.As(err, &errno)
		r.errno = -int32(errno)
	}
	_ = c.control(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&r)) // The caller may have been killed.
}

func (c connector) connect(asked call) error {
	var buffer [128]byte // struct sockaddr_storage
	size := int(int32(asked.size))
	if size < 2 || size > len(buffer) {
		return unix.EINVAL
	}
	local := []unix.Iovec{{Base: &buffer[0], Len: uint64(size)}}
	if _, err := unix.ProcessVMReadv(int(asked.thread), local, []unix.RemoteIovec{{Base: uintptr(asked.address), Len: size}}, 0); err != nil {
		return err
	}
	process := fmt.Sprint("/proc/", asked.thread)
	socket, err := borrow(process, int(int32(asked.socket)))
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	// If the call still waits, the thread's number has not gone to another.
	if errno := c.control(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&asked.id)); errno != 0 {
		return errno
	}

	if path, _, _ := bytes.Cut(buffer[2:size], []byte{0}); binary.NativeEndian.Uint16(buffer[:]) == unix.AF_UNIX && len(path) > 0 {
		return connectPath(socket, process, string(path))
	}
	if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(socket), uintptr(unsafe.Pointer(&buffer)), uintptr(size)); errno != 0 {
		return errno
	}
	return nil
}

// borrow copies a descriptor from the thread whose folder in /proc is process.
func borrow(process string, fd int) (int, error) {
	status, err := os.ReadFile(process + "/status")
	if err != nil {
		return -1, err
	}
	var pid int
	_, rest, _ := strings.Cut(string(status), "\nTgid:")
	if _, err := fmt.Sscan(rest, &pid); err != nil {
		return -1, err
	}
	handle, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(handle)
	return unix.PidfdGetfd(handle, fd, 0)
}

func connectPath(socket int, process, path string) error {
	if own, ok := strings.CutPrefix(path, "/proc/self/"); ok {
		path = process + "/" + own
	} else if filepath.IsAbs(path) {
		path = process + "/root" + path
	} else {
		path = process + "/cwd/" + path
	}
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if inside, err := boundInside(fd); err != nil {
		return err
	} else if !inside {
		// As for a stale socket, which its program then knows to replace.
		return unix.ECONNREFUSED
	}
	return unix.Connect(socket, &unix.SockaddrUnix{Name: place(fd).path()})
}

// boundInside reports whether a socket of this network namespace is bound to the open file.
func boundInside(fd int) (bool, error) {
	var file unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_MNT_ID, &file); err != nil {
		return false, err
	}
	// The mount has the disk's number. The file may show another, on btrfs or an overlay.
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		found := uint64(m.ID) == file.Mnt_id
		return !found, found
	})
	if err != nil || len(mounts) == 0 {
		return false, err
	}
	const showFile, fileAttribute, answerHeader, minorBits = 2, 1, 16, 20
	wanted := binary.NativeEndian.AppendUint32(nil, uint32(file.Ino))
	wanted = binary.NativeEndian.AppendUint32(wanted, uint32(mounts[0].Major<<minorBits|mounts[0].Minor))

	query := make([]byte, 24) // struct unix_diag_req
	query[0] = unix.AF_UNIX
	binary.NativeEndian.PutUint32(query[4:], 1<<unix.BPF_TCP_LISTEN)
	binary.NativeEndian.PutUint32(query[12:], showFile)
	request := nl.NewNetlinkRequest(unix.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
	request.AddRawData(query)
	listeners, err := request.Execute(unix.NETLINK_SOCK_DIAG, unix.SOCK_DIAG_BY_FAMILY)
	for _, listener := range listeners {
		attributes, _ := nl.ParseRouteAttrAsMap(listener[answerHeader:]) // What cannot be read matches nothing.
		if bytes.Equal(attributes[fileAttribute].Value, wanted) {
			return true, nil
		}
	}
	return false, err
}
