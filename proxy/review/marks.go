package review

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/waybill-proxy/waybill/proxy/review/store"
)

type mark struct {
	Newest time.Time `json:"newest"`
}

var (
	marks   = define[mark]("marks")
	secrets = define[[]byte]("secrets")
)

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

// Secret returns 32 random bytes that are the same on every node, for ever.
func (s *Service) Secret(ctx context.Context, name string) (secret []byte, err error) {
	err = s.update(ctx, []store.Key{secrets.key(name)}, func(t *tx) error {
		if kept := secrets.get(t, name); kept != nil {
			secret = *kept
			return nil
		}
		secret = make([]byte, 32)
		rand.Read(secret)
		secrets.put(t, name, &secret)
		return nil
	})
	return secret, err
}
