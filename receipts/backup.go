package receipts

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"

	"github.com/waybill-proxy/waybill/receipts/durable"
)

// attachedPrefix is the folder of an archive that holds what is not the log.
const attachedPrefix = "attached/"

// An Attach adds the file at path to a backup, under a relative name with slashes.
type Attach func(name, path string) error

// Backup writes the log as it is now to w, as a tar archive, while appends go on.
// others, if set, attaches files to it, which are then no older than the log. The
// archive holds no signing key, so nothing can sign in this log's name from it.
// Backup returns the checkpoint that the archive ends at.
func (l *Log) Backup(w io.Writer, others func(Attach) error) (*Checkpoint, error) {
	l.pruning.Lock()
	defer l.pruning.Unlock()
	newest, segments, checkpoint, err := l.copyNewest()
	if err != nil {
		return nil, err
	}
	archive := tar.NewWriter(w)
	if others != nil {
		if err := others(func(name, path string) error { return addFile(archive, attachedPrefix+name, path) }); err != nil {
			return nil, err
		}
	}
	// The newest segment comes last, so an archive that is cut short will not open.
	last := len(segments) - 1
	for _, sealed := range segments[:last] {
		if err := addFile(archive, segmentName(sealed.first), l.folder.Path(segmentName(sealed.first))); err != nil {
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
	_, err := io.CopyN(archive, content, entry.Size)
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

// Restore makes a log in dir, which must hold none, from an archive by Backup. It
// verifies the whole log first. Then, before the log is put in place, it calls adopt,
// if set, with the open log and a folder of the attached files, which is then removed.
//
// The tree goes on under a new origin and a new verifier key, because the old
// origin may have signed records that the archive lacks, and must never sign
// others in their place.
func Restore(ctx context.Context, dir string, archive io.Reader, o Options, v VerifyOptions, adopt func(l *Log, attached string) error) (Report, error) {
	o = o.withDefaults()
	home := newFolder(dir, o.Disk)
	lock, err := home.claimEmpty()
	if err != nil {
		return Report{}, err
	}
	defer lock.Close()
	staging := newFolder(home.Path("restoring"), o.Disk)
	if err := errors.Join(os.RemoveAll(staging.Dir), os.Mkdir(staging.Dir, 0o700)); err != nil {
		return Report{}, err
	}
	defer os.RemoveAll(staging.Dir)
	if err := staging.unpack(archive); err != nil {
		return Report{}, fmt.Errorf("read the backup: %w", err)
	}
	if err := staging.furnish(o.KeyFile); err != nil {
		return Report{}, err
	}
	l, err := open(staging.Dir, o, true)
	if err != nil {
		return Report{}, fmt.Errorf("read the backup: %w", err)
	}
	if keys := l.Keys(); len(v.Keys) > 0 {
		v.Keys = append([]string{keys[len(keys)-1]}, v.Keys...)
	}
	report, err := l.Verify(ctx, v)
	if err == nil && adopt != nil {
		err = adopt(l, staging.Path(attachedPrefix))
	}
	if err := errors.Join(err, l.Close()); err != nil {
		return Report{}, err
	}

	// The journal comes last: if this stops half way, what is there will not open.
	names := []string{keyName, reserveName}
	for _, file := range l.store.segments {
		names = append(names, segmentName(file.first))
	}
	for _, name := range append(names, journalName) {
		if err := home.MoveIn(staging.Path(name), name); err != nil {
			return Report{}, err
		}
	}
	return report, nil
}

// unpack writes out an archive.
func (f folder) unpack(archive io.Reader) error {
	files, segments := tar.NewReader(archive), 0
	for {
		entry, err := files.Next()
		switch {
		case errors.Is(err, io.EOF) && segments > 0:
			return nil
		case errors.Is(err, io.EOF):
			return errors.New("it holds no segment of a receipt log")
		case err != nil:
			return fmt.Errorf("it is cut short, or is not from `waybill receipts backup`: %w", err)
		}
		name, isOther := strings.CutPrefix(entry.Name, attachedPrefix)
		if _, isSegment := parseSegmentName(entry.Name); isSegment {
			segments++
		} else if isOther && filepath.IsLocal(name) {
			if err := os.MkdirAll(filepath.Dir(f.Path(entry.Name)), 0o700); err != nil {
				return err
			}
		} else {
			return fmt.Errorf("it holds %q, which `waybill receipts backup` does not write", entry.Name)
		}
		err = durable.CreateFile(f.Path(entry.Name), func(file *os.File) error {
			_, err := io.Copy(file, files)
			return err
		})
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return fmt.Errorf("it is cut short, in %s", entry.Name)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", entry.Name, err)
		}
	}
}
