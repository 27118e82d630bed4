package review

import (
	"context"
	"time"

	"github.com/waybill-proxy/waybill/proxy/review/store"
)

type mark struct {
	Newest time.Time `json:"newest"`
}

var marks = define[mark]("marks")

// Advance raises the high-water mark under key to at, and returns the mark.
// It answers from memory unless at is newer than any that this node knows.
func (s *Service) Advance(ctx context.Context, key string, at time.Time) (newest time.Time, err error) {
	name := digest(key)
	s.mu.RLock()
	known := s.marks[name]
	s.mu.RUnlock()
	if known != nil && !at.After(known.Newest) {
		return known.Newest, nil
	}
	err = s.decide(ctx, []store.Key{marks.key(name)}, func(t *tx) error {
		if m := marks.get(t, name); m != nil && !at.After(m.Newest) {
			newest = m.Newest
			return nil
		}
		newest = at
		marks.put(t, name, &mark{at})
		t.announce(marks.key(name))
		return nil
	})
	return newest, err
}
