package review

import (
	"context"
	"crypto/rand"

	"github.com/waybill-proxy/waybill/proxy/review/store"
)

var secrets = define[[]byte]("secrets")

// Secret returns 32 random bytes that are the same on every node, until a restore.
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
