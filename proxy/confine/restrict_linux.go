package confine

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// restrict takes this thread's privileges for good, and those of all that it starts.
func restrict() error {
	if err := dropCapabilities(); err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	// A Unix socket with a path belongs to no network namespace. Where Landlock
	// cannot refuse the host's, the keeper makes each connection itself.
	const landlockWithUnixSockets = 9
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno == 0 && version >= landlockWithUnixSockets {
		if err := refuseHostSockets(); err != nil {
			return fmt.Errorf("apply Landlock: %w", err)
		}
		_, err := loadFilter(0, rules(false))
		return err
	}
	// From Linux 5.19, a signal can be kept from restarting a call that is being made.
	calls, err := loadFilter(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, rules(true))
	if errors.Is(err, unix.EINVAL) {
		calls, err = loadFilter(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, rules(true))
	}
	if err == nil {
		go connector(calls).serve()
	}
	return err
}

// keptCapabilities lets root work in a folder that another user owns.
func keptCapabilities() uint32 {
	if os.Geteuid() != 0 {
		return 0
	}
	return 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER
}

var capabilityHeader = unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}

func dropCapabilities() error {
	kept := keptCapabilities()
	for capability := range uintptr(64) {
		if kept>>capability&1 == 0 {
			if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil && !errors.Is(err, unix.EINVAL) {
				return err
			}
		}
	}
	sets := [2]unix.CapUserData{{Effective: kept, Permitted: kept}}
	return errors.Join(unix.Capset(&capabilityHeader, &sets[0]), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
}

// refuseHostSockets leaves only the sockets and processes that this thread's descendants make.
func refuseHostSockets() error {
	attributes := unix.LandlockRulesetAttr{
		Handled_access_fs: unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX | unix.LANDLOCK_ACCESS_FS_REFER,
		Scoped:            unix.LANDLOCK_SCOPE_SIGNAL,
	}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attributes)), unsafe.Sizeof(attributes), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(ruleset))
	root, err := openPlace("/")
	if err != nil {
		return err
	}
	defer root.close()
	// Any ruleset forbids moving files between folders, unless it says otherwise.
	moves := unix.LandlockPathBeneathAttr{Allowed_access: unix.LANDLOCK_ACCESS_FS_REFER, Parent_fd: int32(root)}
	if _, _, errno = unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&moves)), 0, 0, 0); errno != 0 {
		return errno
	}
	if _, _, errno = unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// A program is part of a seccomp filter. It gives a verdict, or goes on to what follows.
type program = []bpf.Instruction

// Where struct seccomp_data has the call's number, its architecture, and the low half of each argument.
const callNumber, architecture, firstArgument, secondArgument = 0, 4, 16, 24

func load(offset uint32) program { return program{bpf.LoadAbsolute{Off: offset, Size: 4}} }

func verdict(action uint32) program { return program{bpf.RetConstant{Val: action}} }

func refuse(errno unix.Errno) program { return verdict(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

// when runs then, which must give a verdict, if what was loaded is one of values.
func when(values []uint32, then ...program) (p program) {
	body := slices.Concat(then...)
	for _, value := range values {
		p = append(append(p, bpf.JumpIf{Cond: bpf.JumpEqual, Val: value, SkipFalse: uint8(len(body))}), body...)
	}
	return p
}

// rules refuses the calls that namespaces do not contain.
func rules(withConnector bool) program {
	type is = []uint32
	allow := verdict(unix.SECCOMP_RET_ALLOW)
	native := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	const x32 = 1 << 30

	unixSockets, connections := allow, program{}
	if withConnector {
		// A datagram is sent to a path with no connect, and F_SETSIG aims any signal at the terminal's job.
		unixSockets = slices.Concat(load(secondArgument), program{bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: 0xf}},
			when(is{unix.SOCK_STREAM, unix.SOCK_SEQPACKET}, allow), refuse(unix.EACCES))
		connections = slices.Concat(when(is{unix.SYS_CONNECT}, verdict(unix.SECCOMP_RET_USER_NOTIF)),
			when(is{unix.SYS_FCNTL}, load(secondArgument), when(is{unix.F_SETSIG}, refuse(unix.EPERM)), allow))
	}
	return slices.Concat(
		// Another architecture numbers its calls in another way.
		load(architecture), program{bpf.JumpIf{Cond: bpf.JumpEqual, Val: native, SkipTrue: 1}}, verdict(unix.SECCOMP_RET_KILL_PROCESS),
		load(callNumber), program{bpf.JumpIf{Cond: bpf.JumpLessThan, Val: x32, SkipTrue: 1}}, refuse(unix.ENOSYS),
		// These type into the terminal, for the user's shell to read.
		when(is{unix.SYS_IOCTL}, load(secondArgument), when(is{unix.TIOCSTI, unix.TIOCLINUX}, refuse(unix.EPERM)), allow),
		// Other families, such as vsock, lead past the network namespace.
		when(is{unix.SYS_SOCKET, unix.SYS_SOCKETPAIR}, load(firstArgument),
			when(is{unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}, allow), when(is{unix.AF_UNIX}, unixSockets), refuse(unix.EAFNOSUPPORT)),
		// A ring makes calls that no filter sees, keyrings are the user's own and
		// run helpers on the host, and a handle opens a file without its path.
		when(is{unix.SYS_IO_URING_SETUP, unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_OPEN_BY_HANDLE_AT}, refuse(unix.ENOSYS)),
		connections, allow)
}

// loadFilter filters this thread's calls, and returns the listener if flags ask for one.
func loadFilter(flags uintptr, p program) (int, error) {
	code, err := bpf.Assemble(p)
	if err != nil {
		return -1, err
	}
	filter := unix.SockFprog{Len: uint16(len(code)), Filter: (*unix.SockFilter)(unsafe.Pointer(&code[0]))}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&filter)))
	if errno != 0 {
		return -1, fmt.Errorf("load the seccomp filter: %w", errno)
	}
	return int(listener), nil
}
