package node

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/go-json-experiment/json"

	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
)

// A confined command cannot touch the policy or the files that it names. But it
// can get at a new file that is made to replace one, in a folder where it may
// write, and keep that open. So each run leaves a note of what those names led
// to, and a file that was replaced under a run loads only once a person accepts it.
const (
	notePrefix = "exposed-"
	noteFormat = 1
)

// An exposedFile is one line of a note. A later line for its path overrules it.
type exposedFile struct {
	Format int    `json:"format"`
	Path   string `json:"path"`
	// Way has the inode of each name that leads to the file, in a folder where the
	// run may write. It is emptied once one has changed, since inodes are used again.
	Way map[string]uint64 `json:"way"`
	// Trusted is the digest of the content that was last loaded or accepted.
	Trusted [sha256.Size]byte `json:"trusted"`
}

func inodeOf(path string) uint64 {
	var info syscall.Stat_t
	_ = syscall.Lstat(path, &info) // What is missing has the inode 0.
	return info.Ino
}

func digestOnDisk(path string) [sha256.Size]byte {
	text, _ := policy.ReadText(path) // What cannot be read does not load either.
	return sha256.Sum256(text)
}

func (f exposedFile) replaced() bool {
	for name, inode := range f.Way {
		if inodeOf(name) != inode {
			return true
		}
	}
	return len(f.Way) == 0
}

// inDoubt reports whether a run that has ended altered the file, or left itself a link to it.
func (f exposedFile) inDoubt() bool {
	var info syscall.Stat_t
	return f.replaced() && (digestOnDisk(f.Path) != f.Trusted || syscall.Stat(f.Path, &info) != nil || info.Nlink > 1)
}

// A note is the path of one run's list of exposed files. It is locked while the run lasts.
type note string

func (p Paths) notes() (notes []note) {
	entries, _ := os.ReadDir(p.State) // A folder that is missing holds none.
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), notePrefix) {
			notes = append(notes, note(p.In(entry.Name())))
		}
	}
	return notes
}

func (n note) read() (map[string]exposedFile, error) {
	text, err := os.ReadFile(string(n))
	files := map[string]exposedFile{}
	for line := range bytes.Lines(text) {
		var f exposedFile
		if json.Unmarshal(line, &f) == nil && f.Format == noteFormat {
			files[f.Path] = f
		} else if bytes.HasSuffix(line, []byte("\n")) {
			return nil, problem.Hint(fmt.Errorf("%s is damaged, or from a newer Waybill", n), "check the policy and the files that it names, and then remove it")
		}
	}
	return files, unlessMissing(err)
}

func (n note) add(f exposedFile) error {
	file, err := os.OpenFile(string(n), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return unlessMissing(err)
	}
	line, err := json.Marshal(f)
	if err == nil {
		_, err = file.Write(append(line, '\n'))
	}
	return errors.Join(err, file.Close())
}

// unlessMissing lets another process retire a note at any moment.
func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// retire removes the note of a run that has ended, unless files are in doubt, which it returns.
func (n note) retire() (inDoubt []string, err error) {
	files, err := n.read()
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if f := files[path]; f.inDoubt() {
			if inDoubt = append(inDoubt, path); len(f.Way) > 0 {
				f.Way = nil
				err = errors.Join(err, n.add(f))
			}
		}
	}
	// An empty one is about to be locked.
	if len(files) > 0 && inDoubt == nil {
		err = unlessMissing(os.Remove(string(n)))
	}
	return inDoubt, err
}

// An Exposure keeps the note of one confined run.
type Exposure struct {
	mu   sync.Mutex
	file *os.File
}

// NewExposure starts a note, which the caller must Close.
func NewExposure(p Paths) (*Exposure, error) {
	file, err := os.CreateTemp(p.State, notePrefix)
	if err != nil {
		return nil, err
	}
	// Root may run a command behind a server of another user's.
	var state syscall.Stat_t
	if err := errors.Join(syscall.Flock(int(file.Fd()), syscall.LOCK_EX), syscall.Stat(p.State, &state), file.Chown(int(state.Uid), -1)); err != nil {
		return nil, errors.Join(err, os.Remove(file.Name()), file.Close())
	}
	return &Exposure{file: file}, nil
}

// Add notes each file that is new to it, by the names on its way that the run could take over.
func (e *Exposure) Add(ways map[string][]string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	known, err := note(e.file.Name()).read()
	for path, names := range ways {
		if _, noted := known[path]; !noted && err == nil {
			f := exposedFile{noteFormat, path, map[string]uint64{}, digestOnDisk(path)}
			for _, name := range names {
				f.Way[name] = inodeOf(name)
			}
			err = note(e.file.Name()).add(f)
		}
	}
	return err
}

// Close follows the end of the run, and returns the files that a person must now accept.
func (e *Exposure) Close() (inDoubt []string, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	defer e.file.Close()
	if info, err := e.file.Stat(); err == nil && info.Size() == 0 {
		return nil, os.Remove(e.file.Name())
	}
	return note(e.file.Name()).retire()
}

// Replaced lists the files of loaded that a confined run may have had its hands on.
func (p Paths) Replaced(loaded *policy.Policy) ([]string, error) { return p.vet(loaded, false) }

// Accept takes a person's word for the files of loaded, as they were read.
func (p Paths) Accept(loaded *policy.Policy) error {
	_, err := p.vet(loaded, true)
	return err
}

func (p Paths) vet(loaded *policy.Policy, accept bool) (replaced []string, _ error) {
	notes := p.notes()
	if notes == nil {
		return nil, nil
	}
	digests := map[string][sha256.Size]byte{}
	for path, text := range loaded.Texts() {
		digests[oneSpelling(path)] = sha256.Sum256(text)
	}
	for _, n := range notes {
		files, err := n.read()
		for _, f := range files {
			switch digest, used := digests[oneSpelling(f.Path)]; {
			case !used || digest == f.Trusted:
			case f.replaced() && !accept:
				replaced = append(replaced, f.Path)
			default:
				f.Trusted = digest
				err = errors.Join(err, n.add(f))
			}
		}
		if err == nil && !held(string(n)) {
			_, err = n.retire()
		}
		if err != nil {
			return nil, err
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(replaced))), nil
}

func oneSpelling(path string) string {
	if folder, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		return filepath.Join(folder, filepath.Base(path))
	}
	return path
}

// vetted passes on a policy that was just read, unless a confined run may have altered it.
func (p Paths) vetted(loaded *policy.Policy, err error) (*policy.Policy, error) {
	if err != nil {
		return nil, err
	}
	replaced, err := p.Replaced(loaded)
	if err != nil {
		return nil, err
	}
	if len(replaced) > 0 {
		return nil, problem.Hint(ReplacedError(replaced), "`waybill reload` shows what changed, and asks whether to accept it")
	}
	return loaded, nil
}

// A ReplacedError names files that were replaced within a confined run's reach.
type ReplacedError []string

func (e ReplacedError) Error() string {
	return "a confined run may have read or altered what was saved as a new file in a folder where it could write: " + strings.Join(e, ", ")
}
