package receipts

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	bolt "go.etcd.io/bbolt"
)

// Backup writes the log as it is now to w, as a tar archive of its segments,
// while appends go on. The archive holds no private key, so nothing can sign in
// this log's name from it. Backup returns the checkpoint that the archive ends at.
func (l *Log) Backup(w io.Writer) (*Checkpoint, error) {
	l.pruning.Lock()
	defer l.pruning.Unlock()
	newest, files, checkpoint, err := l.copyNewest()
	if err != nil {
		return nil, err
	}
	archive := tar.NewWriter(w)
	add := func(first, size int64, content io.Reader) error {
		err := archive.WriteHeader(&tar.Header{Name: segmentName(first), Size: size, Mode: 0o600, ModTime: l.options.Now()})
		if err == nil {
			_, err = io.Copy(archive, content)
		}
		return err
	}
	for _, sealed := range files[:len(files)-1] {
		reader := &segmentReader{store: &l.store, span: span{from: sealed.first}}
		err := reader.view(func(tx *bolt.Tx) error {
			file, err := os.Open(tx.DB().Path())
			if err != nil {
				return err
			}
			defer file.Close()
			return add(sealed.first, tx.Size(), io.LimitReader(file, tx.Size()))
		})
		if reader.close(); err != nil {
			return nil, err
		}
	}
	if err := add(files[len(files)-1].first, int64(newest.Len()), newest); err != nil {
		return nil, err
	}
	return checkpoint, archive.Close()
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
// verifies all of it first. The tree goes on under a new origin and a new verifier
// key, because the old origin may have signed records that the archive lacks, and
// must never sign others in their place.
func Restore(ctx context.Context, dir string, archive io.Reader, o Options, v VerifyOptions) (Report, error) {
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
	if err := staging.unpack(archive); err != nil {
		return Report{}, fmt.Errorf("read the backup: %w", err)
	}
	if err := staging.furnish(o.KeyFile); err != nil {
		return Report{}, err
	}
	l, err := open(staging.dir, o, true)
	if err != nil {
		return Report{}, err
	}
	if keys := l.Keys(); len(v.Keys) > 0 {
		v.Keys = append([]string{keys[len(keys)-1]}, v.Keys...)
	}
	report, err := l.Verify(ctx, v)
	if err := errors.Join(err, l.Close()); err != nil {
		return Report{}, err
	}

	// Oldest first: if this stops half way, the last one is sealed and will not open.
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

func (f folder) unpack(archive io.Reader) error {
	files := tar.NewReader(archive)
	for n := 0; ; n++ {
		entry, err := files.Next()
		switch {
		case errors.Is(err, io.EOF) && n > 0:
			return nil
		case errors.Is(err, io.EOF):
			return errors.New("it is empty")
		case err != nil:
			return fmt.Errorf("it is cut short, or is not from `waybill receipts backup`: %w", err)
		}
		if _, ok := parseSegmentName(entry.Name); !ok || entry.Typeflag != tar.TypeReg {
			return fmt.Errorf("it holds %q, which is not a segment of a receipt log", entry.Name)
		}
		err = createFile(f.path(entry.Name), func(file *os.File) error {
			_, err := io.Copy(file, files)
			return err
		})
		if err != nil {
			return fmt.Errorf("%s: %w", entry.Name, err)
		}
	}
}
