package gateway

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// originalDestination asks the firewall's connection table what the client dialled.
func originalDestination(conn *net.TCPConn) (netip.AddrPort, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return netip.AddrPort{}, err
	}
	// The answer is a sockaddr_in or a sockaddr_in6, and the option has one number for both.
	var answer [unix.SizeofSockaddrInet6]byte
	size, level, address := uint32(len(answer)), unix.SOL_IPV6, answer[8:24]
	if localAddress(conn).Addr().Is4() {
		level, address = unix.SOL_IP, answer[4:8]
	}
	failed := raw.Control(func(fd uintptr) {
		if _, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, uintptr(level), unix.SO_ORIGINAL_DST,
			uintptr(unsafe.Pointer(&answer)), uintptr(unsafe.Pointer(&size)), 0); errno != 0 {
			err = errno
		}
	})
	addr, _ := netip.AddrFromSlice(address)
	return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(answer[2:])), errors.Join(failed, err)
}
