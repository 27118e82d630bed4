package receipts

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"
)

// attachedPrefix marks the files of an archive that records refer to.
const attachedPrefix = "attached."

// Backup writes the log as it is now to w, as a tar archive, while appends go on.
// The files in the folder attached, such as past policies, go with it. The archive
// holds no private key, so nothing can sign in this log's name from it. Backup
// returns the checkpoint that the archive ends at.
func (l *Log) Backup(w io.Writer, attached string) (*Checkpoint, error) {
	l.pruning.Lock()
	defer l.pruning.Unlock()
	newest, segments, checkpoint, err := l.copyNewest()
	if err != nil {
		return nil, err
	}
	files, err := os.ReadDir(attached)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	archive := tar.NewWriter(w)
	for _, file := range files {
		if err := addFile(archive, attachedPrefix+file.Name(), filepath.Join(attached, file.Name())); err != nil {
			return nil, err
		}
	}
	// The newest segment comes last, so an archive that is cut short will not open.
	last := len(segments) - 1
	for _, sealed := range segments[:last] {
		if err := addFile(archive, segmentName(sealed.first), l.folder.path(segmentName(sealed.first))); err != nil {
			return nil, err
		}
	}
	entry := &tar.Header{Name: segmentName(segments[last].first), Size: int64(newest.Len()), Mode: 0o600, ModTime: l.options.Now()}
	if err := addEntry(archive, entry, newest); err != nil {
		return nil, err
	}
	return checkpoint, archive.Close()
}

func addFile(archive *tar.Writer, name, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return addEntry(archive, &tar.Header{Name: name, Size: info.Size(), Mode: 0o600, ModTime: info.ModTime()}, file)
}

func addEntry(archive *tar.Writer, entry *tar.Header, content io.Reader) error {
	if err := archive.WriteHeader(entry); err != nil {
		return err
	}
	_, err := io.Copy(archive, content)
	return err
}

// copyNewest copies the newest segment to memory, so that a slow destination
// holds up no commit.
func (l *Log) copyNewest() (*bytes.Buffer, []segmentFile, *Checkpoint, error) {
	if err := l.Flush(); err != nil {
		return nil, nil, nil, err
	}
	s, newest := &l.store, new(bytes.Buffer)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := l.flushLocked(); err != nil {
		return nil, nil, nil, err
	}
	err := s.viewActive(func(tx *bolt.Tx) error {
		newest.Grow(int(tx.Size()))
		_, err := tx.WriteTo(newest)
		return err
	})
	return newest, slices.Clone(s.segments), s.checkpoint, err
}

// Restore makes a log in dir, which must hold none, from an archive by Backup, and
// adds its other files to the folder attached. It verifies the whole log first.
//
// The tree goes on under a new origin and a new verifier key, because the old
// origin may have signed records that the archive lacks, and must never sign
// others in their place.
func Restore(ctx context.Context, dir, attached string, archive io.Reader, o Options, v VerifyOptions) (Report, error) {
	o = o.withDefaults()
	home := folder{dir, o.Disk}
	lock, err := home.claimEmpty()
	if err != nil {
		return Report{}, err
	}
	defer lock.Close()
	staging := folder{home.path("restoring"), o.Disk}
	if err := errors.Join(os.RemoveAll(staging.dir), os.Mkdir(staging.dir, 0o700)); err != nil {
		return Report{}, err
	}
	defer os.RemoveAll(staging.dir)
	others, err := staging.unpack(archive)
	if err != nil {
		return Report{}, fmt.Errorf("read the backup: %w", err)
	}
	if err := staging.furnish(o.KeyFile); err != nil {
		return Report{}, err
	}
	l, err := open(staging.dir, o, true)
	if err != nil {
		return Report{}, fmt.Errorf("read the backup: %w", err)
	}
	if keys := l.Keys(); len(v.Keys) > 0 {
		v.Keys = append([]string{keys[len(keys)-1]}, v.Keys...)
	}
	report, err := l.Verify(ctx, v)
	if err := errors.Join(err, l.Close()); err != nil {
		return Report{}, err
	}

	for _, name := range others {
		if err := os.MkdirAll(attached, 0o700); err != nil {
			return Report{}, err
		}
		if err := (folder{attached, o.Disk}).moveIn(staging.path(attachedPrefix+name), name); err != nil {
			return Report{}, err
		}
	}
	// The journal comes last: if this stops half way, what is there will not open.
	names := []string{keyName, reserveName}
	for _, file := range l.store.segments {
		names = append(names, segmentName(file.first))
	}
	for _, name := range append(names, journalName) {
		if err := home.moveIn(staging.path(name), name); err != nil {
			return Report{}, err
		}
	}
	return report, nil
}

// unpack writes out an archive, and returns the names of its attached files.
func (f folder) unpack(archive io.Reader) (others []string, err error) {
	files, segments := tar.NewReader(archive), 0
	for {
		entry, err := files.Next()
		switch {
		case errors.Is(err, io.EOF) && segments > 0:
			return others, nil
		case errors.Is(err, io.EOF):
			return nil, errors.New("it holds no segment of a receipt log")
		case err != nil:
			return nil, fmt.Errorf("it is cut short, or is not from `waybill receipts backup`: %w", err)
		}
		name, isOther := strings.CutPrefix(entry.Name, attachedPrefix)
		if _, isSegment := parseSegmentName(entry.Name); isSegment {
			segments++
		} else if isOther && filepath.IsLocal(name) && name == filepath.Base(name) {
			others = append(others, name)
		} else {
			return nil, fmt.Errorf("it holds %q, which `waybill receipts backup` does not write", entry.Name)
		}
		err = createFile(f.path(entry.Name), func(file *os.File) error {
			_, err := io.Copy(file, files)
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", entry.Name, err)
		}
	}
}
