package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/waybill-proxy/waybill/proxy/problem"
)

const (
	// ownFolder exists only inside.
	ownFolder = "/dev/.waybill"
	// deniedFile is a device on a mount that allows none, so not even root can open it.
	deniedFile   = ownFolder + "/denied"
	emptyFolder  = ownFolder + "/empty"
	canarySocket = ownFolder + "/canary"
	resolvConf   = ownFolder + "/resolv.conf"
)

// devices are the host's that the command keeps. Disks and other terminals are not among them.
var devices = []string{"null", "zero", "full", "random", "urandom", "tty", "dri", "nvidia*", "kfd", "dxg", "accel", "snd"}

// newView turns this mount namespace into what the command sees: the host's
// files, with its own /dev and /proc, and with guards on Waybill's.
func newView(spec Spec, canary *os.File) (*guard, error) {
	g, err := newGuard(spec)
	if err != nil {
		return nil, err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, fmt.Errorf("make its mounts private: %w", err)
	}
	if err := setMount("/", unix.AT_RECURSIVE, unix.MOUNT_ATTR_NODEV, 0); err != nil {
		return nil, err
	}
	root := os.Geteuid() == 0
	if root {
		if err := closeSystem(g.open); err != nil {
			return nil, err
		}
	}
	if err := mountNew("proc", "/proc", ""); err != nil {
		return nil, err
	}
	// A file can be renamed from under its cover by a process in another mount
	// namespace, so the command may make none.
	if err := os.WriteFile("/proc/sys/user/max_mnt_namespaces", []byte("0"), 0); err != nil {
		return nil, err
	}
	keepShared := slices.ContainsFunc(g.open, func(folder string) bool { return within(folder, "/dev/shm") })
	if g.backstage, err = makeDev(keepShared); err != nil {
		return nil, err
	}
	if err := makeOwnFolder(canary); err != nil {
		return nil, err
	}
	if err := unlessGone(coverReadOnly("/sys", "/sys")); err != nil {
		return nil, err
	}
	if root {
		if err := closeRootControls(); err != nil {
			return nil, err
		}
	}
	if err := unlessGone(cover("/etc/resolv.conf", resolvConf)); err != nil {
		return nil, err
	}
	for target, source := range spec.Replace {
		for _, target := range resolved(target) {
			if err := coverReadOnly(target, source); err != nil {
				return nil, err
			}
		}
	}
	return g, nil
}

// closeSystem leaves root only the open folders to write in. Elsewhere, cron
// or systemd would run what it wrote.
func closeSystem(open []string) error {
	kept := map[string]int{}
	for _, folder := range open {
		covered := func(other string) bool { return other != folder && within(folder, other) }
		if _, done := kept[folder]; done || slices.ContainsFunc(open, covered) {
			continue
		}
		tree, err := unix.OpenTree(unix.AT_FDCWD, folder, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
		if err != nil {
			return &fs.PathError{Op: "keep", Path: folder, Err: err}
		}
		defer unix.Close(tree)
		kept[folder] = tree
	}
	if err := setMount("/", unix.AT_RECURSIVE, unix.MOUNT_ATTR_RDONLY, 0); err != nil {
		return err
	}
	for folder, tree := range kept {
		if err := unix.MoveMount(tree, "", unix.AT_FDCWD, folder, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return &fs.PathError{Op: "keep", Path: folder, Err: err}
		}
	}
	return nil
}

// closeRootControls covers what obeys user 0 without asking for a capability:
// the kernel's settings, and the pipes of services such as init.
func closeRootControls() error {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		info, failed := entry.Info()
		if _, notProcess := strconv.Atoi(entry.Name()); failed != nil || notProcess == nil || entry.Type() == fs.ModeSymlink {
			continue
		}
		if path := "/proc/" + entry.Name(); entry.IsDir() || info.Mode()&0o222 != 0 {
			err = errors.Join(err, coverReadOnly(path, path))
		}
	}
	entries, _ = os.ReadDir("/run") // Not every system has it.
	for _, entry := range entries {
		if entry.Type() == fs.ModeNamedPipe {
			err = errors.Join(err, unlessGone(cover("/run/"+entry.Name(), deniedFile)))
		}
	}
	return err
}

// makeDev mounts a new /dev. It returns a folder beneath that, which only the keeper can reach.
func makeDev(keepShared bool) (backstage place, err error) {
	host, err := openPlace("/dev")
	if err != nil {
		return -1, err
	}
	defer host.close()
	if err := mountNew("tmpfs", "/dev", "mode=700"); err != nil {
		return -1, err
	}
	if backstage, err = openPlace("/dev"); err != nil {
		return -1, err
	}
	if err := errors.Join(unix.Mount("", "/dev", "", unix.MS_UNBINDABLE, ""), mountNew("tmpfs", "/dev", "mode=755")); err != nil {
		return -1, err
	}

	sources := map[string]string{}
	for _, pattern := range devices {
		matches, _ := filepath.Glob(host.in(pattern)) // The patterns are well formed.
		for _, match := range matches {
			sources[filepath.Base(match)] = match
		}
	}
	// The command's terminal needs a name, and the new /dev/pts does not have it.
	if fd := slices.IndexFunc([]int{0, 1, 2}, term.IsTerminal); fd >= 0 {
		name, _ := os.Readlink(place(fd).path())
		if source := host.in(strings.TrimPrefix(name, "/dev/")); unix.Access(source, unix.F_OK) == nil {
			sources["console"] = source
		}
	}
	for name, source := range sources {
		if err := coverNew("/dev/"+name, source); err != nil {
			return -1, err
		}
		if err := setMount("/dev/"+name, 0, unix.MOUNT_ATTR_RDONLY, unix.MOUNT_ATTR_NODEV); err != nil {
			return -1, err
		}
	}
	for name, target := range map[string]string{
		"fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2", "ptmx": "pts/ptmx",
	} {
		err = errors.Join(err, os.Symlink(target, "/dev/"+name))
	}
	if keepShared {
		err = errors.Join(err, coverNew("/dev/shm", host.in("shm")))
	} else {
		err = errors.Join(err, os.Mkdir("/dev/shm", 0o777))
	}
	return backstage, errors.Join(err, os.Mkdir("/dev/pts", 0o755), mountNew("devpts", "/dev/pts", "newinstance,ptmxmode=0666,mode=620"))
}

func makeOwnFolder(canary *os.File) error {
	// The keeper holds the canary open for good.
	fd, err := unix.FcntlInt(canary.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	return errors.Join(err,
		os.Mkdir(ownFolder, 0o755),
		os.Mkdir(emptyFolder, 0),
		os.WriteFile(resolvConf, []byte("nameserver "+gateAddress+"\noptions no-aaaa\n"), 0o644),
		unix.Bind(fd, &unix.SockaddrUnix{Name: canarySocket}),
		unix.Listen(fd, 1),
		coverNew(deniedFile, "/dev/null"),
		setMount(deniedFile, 0, unix.MOUNT_ATTR_NODEV, 0),
		coverReadOnly(ownFolder, ownFolder))
}

// workingFolder returns where the command starts, which must not be closed to it.
func workingFolder(private []string) (string, error) {
	folder, err := unix.Getwd()
	if err != nil {
		return "", problem.Usagef("cannot find the working folder: %v", err)
	}
	for _, closed := range resolved(private...) {
		if within(folder, closed) {
			return "", problem.Hint(problem.Usagef("the working folder is in the state folder %s, which a confined command cannot see", closed),
				"start it somewhere else, or give the state a folder of its own with --state")
		}
	}
	return folder, nil
}
