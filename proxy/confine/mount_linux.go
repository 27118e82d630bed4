package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// A place is an open file, folder or link, which stays in reach when its path is covered.
type place int

func openPlace(path string) (place, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return place(fd), nil
}

func (p place) path() string { return "/proc/self/fd/" + strconv.Itoa(int(p)) }

// in is the path of a name in the folder p.
func (p place) in(name string) string { return p.path() + "/" + name }

func (p place) close() { _ = unix.Close(int(p)) }

// cover shows source, and the mounts under it, at target. A target that is a
// link is itself covered.
func cover(target, source string) error {
	at, err := openPlace(target)
	if err != nil {
		return err
	}
	defer at.close()
	if err := unix.Mount(source, at.path(), "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return &fs.PathError{Op: "mount over", Path: target, Err: err}
	}
	return nil
}

// coverNew is cover for a target that must first be made.
func coverNew(target, source string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.Mkdir(target, 0o755)
	} else {
		err = os.WriteFile(target, nil, 0o644)
	}
	if err != nil {
		return err
	}
	return cover(target, source)
}

// coverReadOnly is cover with a view through which nothing can be changed.
func coverReadOnly(target, source string) error {
	if err := cover(target, source); err != nil {
		return err
	}
	return setMount(target, unix.AT_RECURSIVE, unix.MOUNT_ATTR_RDONLY, 0)
}

func setMount(path string, flags uint, set, unset uint64) error {
	if err := unix.MountSetattr(unix.AT_FDCWD, path, flags, &unix.MountAttr{Attr_set: set, Attr_clr: unset}); err != nil {
		return &fs.PathError{Op: "restrict the mount", Path: path, Err: err}
	}
	return nil
}

func mountNew(kind, target, options string) error {
	if err := unix.Mount(kind, target, kind, unix.MS_NOSUID, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", kind, target, err)
	}
	return nil
}

func isReadOnly(path string) bool {
	var info unix.Statfs_t
	return unix.Statfs(path, &info) == nil && info.Flags&unix.ST_RDONLY != 0
}

// unlessGone drops the error of a file that is not there, and so needs no care.
func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// freeze covers a folder with a read-only list of what it holds now. What the
// host adds or renames there later does not show, and cannot lift a cover.
func freeze(folder string, entries []os.DirEntry) error {
	original, err := openPlace(folder)
	if err != nil {
		return err
	}
	defer original.close()
	if err := mountNew("tmpfs", folder, "mode=755"); err != nil {
		return err
	}
	for _, entry := range entries {
		target, source := filepath.Join(folder, entry.Name()), original.in(entry.Name())
		if link, notLink := os.Readlink(source); notLink == nil {
			err = os.Symlink(link, target)
		} else {
			err = coverNew(target, source)
		}
		if unlessGone(err) != nil {
			return err
		}
	}
	return setMount(folder, 0, unix.MOUNT_ATTR_RDONLY, 0)
}
