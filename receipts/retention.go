package receipts

import (
	"time"

	bolt "go.etcd.io/bbolt"
)

// Retention says when old records go. The zero value keeps them all.
type Retention struct {
	// MaxAge removes a segment once its newest record is older.
	MaxAge time.Duration
	// MaxBytes removes the oldest segments while all of them take more.
	MaxBytes int64
}

// retentionSteps is how many segments a retention limit is divided into, at
// least. Records go a segment at a time, so they overstay by up to one step.
const retentionSteps = 4

// Prune removes the oldest segments that r no longer keeps, but none with a record
// at or after delivered. It records the removal first, and returns it, or nil.
func (l *Log) Prune(r Retention, delivered int64) (*Removal, error) {
	if r == (Retention{}) || !l.pruning.TryLock() {
		return nil, nil // a backup or a verification is reading the segments
	}
	defer l.pruning.Unlock()
	now := l.options.Now()
	// On a full disk there can be no new segment, yet old ones can still go.
	_ = l.rollForRetention(r, now)

	l.store.files.RLock()
	files := append([]segmentFile(nil), l.store.segments...)
	l.store.files.RUnlock()
	var bytes int64
	for _, file := range files {
		bytes += file.bytes
	}
	removal, count := &Removal{From: files[0].first}, 0
	for ; count+1 < len(files) && files[count+1].first <= delivered; count++ {
		reader := &segmentReader{store: &l.store, span: span{files[count].first, files[count+1].first}}
		var newest time.Time
		_, err := reader.blocks(reader.span, func(s summary) bool {
			if s.latest().After(newest) {
				newest = s.latest()
			}
			return false
		})
		if reader.close(); err != nil {
			return nil, err
		}
		if (r.MaxBytes == 0 || bytes <= r.MaxBytes) && (r.MaxAge == 0 || now.Sub(newest) < r.MaxAge) {
			break
		}
		bytes -= files[count].bytes
		removal.Before, removal.Newest = reader.before, newest
	}
	if count == 0 {
		return nil, nil
	}
	if err := l.Append(&Record{Kind: KindRetention, Removal: removal}); err != nil {
		return nil, err
	}
	for range count {
		if err := l.store.removeOldest(); err != nil {
			return nil, err
		}
	}
	return removal, l.Flush()
}

// rollForRetention starts a segment if the newest has outgrown one step of r.
func (l *Log) rollForRetention(r Retention, now time.Time) error {
	s := &l.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := l.flushLocked(); err != nil {
		return err
	}
	err := s.viewActive(func(tx *bolt.Tx) error {
		if _, oldest := tx.Bucket(summariesBucket).Cursor().First(); oldest != nil {
			s.rolling = r.MaxBytes > 0 && tx.Size() >= r.MaxBytes/retentionSteps ||
				r.MaxAge > 0 && now.Sub(summary(oldest).earliest()) >= r.MaxAge/retentionSteps
		}
		return nil
	})
	if err != nil {
		return err
	}
	return l.flushLocked()
}

func (s *store) removeOldest() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Readers stop looking for the segment before it goes.
	s.files.Lock()
	all := s.segments
	s.segments = all[1:]
	s.files.Unlock()
	name := segmentName(all[0].first)
	err := s.folder.Remove(name)
	if err != nil && s.folder.Has(name) {
		s.files.Lock()
		s.segments = all
		s.files.Unlock()
	}
	return err
}
