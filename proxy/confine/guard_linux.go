package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/fsnotify/fsnotify"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/waybill-proxy/waybill/proxy/problem"
)

// A guard keeps files from the command. Three things make that hold:
//
//   - A cover is mounted on the file, at each place where its disk is mounted.
//   - Every folder and link on the way to it is pinned, so that none can be
//     renamed or removed to put another file at its path.
//   - The host can still rename a new file over it, which drops the cover. So
//     its folder is frozen or, if the command works there, watched. Then the
//     command may have been at the new file first: a secret's ends the run, and
//     the launcher learns what is exposed, so that no such file loads unasked.
type guard struct {
	private, policies, files, readOnly, secrets []string

	working string
	// open are the folders that the command must be able to write in.
	open   []string
	mounts []*mountinfo.Info
	// backstage holds the mounts that pin.
	backstage place

	mu     sync.Mutex
	pinned map[inode]bool
	steps  map[string]bool
	// ways has the steps to each file that is covered.
	ways    map[string][]string
	watcher *fsnotify.Watcher
}

type inode struct{ device, number uint64 }

// maxFrozenEntries bounds the mounts that freezing one folder takes.
const maxFrozenEntries = 128

func newGuard(spec Spec) (*guard, error) {
	g := &guard{private: spec.Private, policies: spec.Policies, pinned: map[inode]bool{}, steps: map[string]bool{}, ways: map[string][]string{}}
	binary, err := os.Executable()
	if err != nil {
		return nil, err
	}
	g.readOnly = spec.readOnly(binary)
	if g.working, err = workingFolder(spec.Private); err != nil {
		return nil, err
	}
	g.open = resolved(append([]string{g.working, os.Getenv("HOME"), os.TempDir(), "/tmp", "/var/tmp", os.Getenv("XDG_RUNTIME_DIR")}, spec.Writable...)...)
	g.open = slices.DeleteFunc(g.open, func(folder string) bool { return folder == "/" })
	g.mounts, err = mountinfo.GetMounts(nil)
	return g, err
}

// add takes on the files of a plan. Those of an earlier one stay guarded. If a
// guard cannot be kept up later, it calls fail.
func (g *guard) add(plan Plan, fail func(error)) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.secrets, g.files, g.readOnly = union(g.secrets, plan.Secrets), union(g.files, plan.Files), union(g.readOnly, plan.Files)
	if g.watcher == nil {
		return g.settle(fail)
	}
	return g.enforce()
}

// settle puts every guard in place and enters the working folder.
func (g *guard) settle(fail func(error)) (err error) {
	if g.watcher, err = fsnotify.NewWatcher(); err != nil {
		return unavailable(fmt.Errorf("watch Waybill's files: %w", err), "raise the sysctl fs.inotify.max_user_instances")
	}
	folders := g.freezable()
	if err := g.enforce(); err != nil {
		return err
	}
	for _, folder := range folders {
		if entries, err := os.ReadDir(folder); err == nil && len(entries) <= maxFrozenEntries {
			if err := freeze(folder, entries); err != nil {
				return err
			}
		}
	}
	go g.watch(fail)
	return os.Chdir(g.working)
}

// exposed returns what Spec.Exposed is told.
func (g *guard) exposed() map[string][]string {
	g.mu.Lock()
	defer g.mu.Unlock()
	ways := map[string][]string{}
	for _, path := range union(g.policies, g.files) {
		for _, step := range g.ways[path] {
			if folder := filepath.Dir(step); !closedForGood(folder) || unix.Access(folder, unix.W_OK) == nil {
				ways[path] = append(ways[path], step)
			}
		}
	}
	return ways
}

// foldersOf returns the folders of a name and of the file that it leads to, if there is one.
func foldersOf(path string) []string {
	file, err := filepath.EvalSymlinks(path)
	if err != nil || !filepath.IsAbs(file) {
		return nil
	}
	return append(resolved(filepath.Dir(path)), filepath.Dir(file))
}

// freezable lists the folders of the policy and its secrets in which the command does not work.
func (g *guard) freezable() []string {
	home := resolved(os.Getenv("HOME"))
	inProject := g.working != "/" && !slices.ContainsFunc(home, func(home string) bool { return within(home, g.working) })
	folders := map[string]bool{}
	for _, path := range slices.Concat(g.policies, g.secrets) {
		for _, folder := range foldersOf(path) {
			works := folder == "/" || slices.Contains(g.open, folder) || inProject && within(folder, g.working) ||
				within(g.working, folder) || g.isScratch(folder)
			if !works {
				folders[folder] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(folders))
}

// isScratch reports whether folder is a temporary one that holds a whole
// installation, and so is likely to hold the command's own files too.
func (g *guard) isScratch(folder string) bool {
	return slices.ContainsFunc(resolved(os.TempDir(), "/tmp"), func(temporary string) bool { return within(folder, temporary) }) &&
		slices.ContainsFunc(resolved(g.private...), func(state string) bool { return within(state, folder) })
}

func (g *guard) watch(fail func(error)) {
	for {
		var err error
		select {
		case e := <-g.watcher.Events:
			g.mu.Lock()
			if e.Has(fsnotify.Create) && g.steps[filepath.Clean(e.Name)] {
				err = g.enforce()
			}
			g.mu.Unlock()
		case <-g.watcher.Errors: // Events were lost.
			err = g.add(Plan{}, fail)
		}
		if err != nil {
			fail(err)
		}
	}
}

// enforce covers whatever is not covered.
func (g *guard) enforce() error {
	for _, path := range g.private {
		if err := g.protect(path, conceal); err != nil {
			return err
		}
	}
	for _, path := range g.secrets {
		if g.ways[path] != nil && inView(path) {
			return problem.Hint(fmt.Errorf("the secret %s was replaced by a new file, which the command may have read", path),
				"rotate it again. To rotate a secret during a run, write it in place, or keep it in a folder of its own outside the working folder")
		}
		if err := g.protect(path, conceal); err != nil {
			return err
		}
	}
	for _, path := range g.readOnly {
		if err := g.protect(path, seal); err != nil {
			return err
		}
	}
	return nil
}

// inView reports whether a secret shows, and not its cover.
func inView(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func conceal(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	blank := deniedFile
	if info.IsDir() {
		blank = emptyFolder
	}
	if covered, err := os.Stat(blank); err != nil || os.SameFile(info, covered) {
		return err
	}
	return cover(path, blank)
}

func seal(path string) error {
	if isReadOnly(path) {
		return nil
	}
	return coverReadOnly(path, path)
}

// protect pins the way to path, and applies how to each place at which its file shows.
func (g *guard) protect(path string, how func(string) error) error {
	file, way, err := g.follow(path)
	if err != nil || file == "" {
		return err
	}
	g.ways[path] = way
	for _, alias := range g.aliases(file) {
		if alias != file {
			if alias, _, err = g.follow(alias); err != nil {
				return err
			}
		}
		if err := unlessGone(how(alias)); err != nil {
			return err
		}
	}
	return nil
}

// follow resolves path, and pins and watches each step. It returns "" for a
// file that the command cannot get to.
func (g *guard) follow(path string) (file string, way []string, _ error) {
	const maxLinks = 40
	at, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		name := rest[0]
		rest = rest[1:]
		next := filepath.Join(at, name)
		if name == "" || name == "." || name == ".." {
			at = next
			continue
		}
		g.steps[next], way = true, append(way, next)
		if err := unlessGone(g.watcher.Add(at)); err != nil && !errors.Is(err, fs.ErrPermission) {
			return "", nil, unavailable(fmt.Errorf("watch %s: %w", at, err), "raise the sysctl fs.inotify.max_user_watches")
		}
		if err := g.pin(at, name); errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EACCES) && closedForGood(at) {
			return "", nil, nil
		} else if err != nil {
			return "", nil, err
		}
		target, notLink := os.Readlink(next)
		if notLink != nil {
			at = next
			continue
		}
		if links++; links > maxLinks {
			return "", nil, nil
		}
		if filepath.IsAbs(target) {
			at = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return at, way, nil
}

// closedForGood reports whether the command is unable to change a folder's mode.
func closedForGood(folder string) bool {
	var info unix.Stat_t
	return isReadOnly(folder) || unix.Stat(folder, &info) == nil && int(info.Uid) != os.Geteuid()
}

// pin keeps a name in its folder. The kernel will not rename or remove what has
// a mount on it anywhere in the namespace. That mount is made backstage, since
// in the open it would stop files from being moved in and out of a folder.
func (g *guard) pin(folder, name string) error {
	entry, err := openPlace(filepath.Join(folder, name))
	if err != nil {
		return err
	}
	var info unix.Statx_t
	err = unix.Statx(int(entry), "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_TYPE, &info)
	key := inode{unix.Mkdev(info.Dev_major, info.Dev_minor), info.Ino}
	if err != nil || g.pinned[key] || info.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 || isReadOnly(folder) {
		entry.close()
		return err
	}
	g.pinned[key] = true // The entry stays open, so that its number is not used again.
	twin, blank := g.backstage.in(strconv.Itoa(len(g.pinned))), deniedFile
	if info.Mode&unix.S_IFMT == unix.S_IFDIR {
		blank = emptyFolder
	}
	if err := coverNew(twin, folder); err != nil {
		return err
	}
	return cover(filepath.Join(twin, name), blank)
}

// aliases returns each other path at which the host had file mounted, and then file.
func (g *guard) aliases(file string) (paths []string) {
	var own *mountinfo.Info
	for _, m := range g.mounts {
		if within(file, m.Mountpoint) && (own == nil || len(m.Mountpoint) >= len(own.Mountpoint)) {
			own = m
		}
	}
	if own == nil {
		return []string{file}
	}
	onDisk := filepath.Join(own.Root, strings.TrimPrefix(file, own.Mountpoint))
	for _, m := range g.mounts {
		if m == own || m.Major != own.Major || m.Minor != own.Minor {
			continue
		}
		if within(m.Root, onDisk) {
			paths = append(paths, m.Mountpoint)
		} else if alias := filepath.Join(m.Mountpoint, strings.TrimPrefix(onDisk, m.Root)); within(onDisk, m.Root) && sameFile(alias, file) {
			paths = append(paths, alias)
		}
	}
	return append(paths, file)
}

func sameFile(a, b string) bool {
	first, err := os.Lstat(a)
	second, failed := os.Lstat(b)
	return err == nil && failed == nil && os.SameFile(first, second)
}
