package node

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/waybill-proxy/waybill/receipts"
)

// Delivered returns the lowest index of the log that some sink has yet to
// acknowledge. The service that exports gives it to Provide.
type Delivered func() int64

// Retain is the Service that removes old records as the policy's retention says.
func Retain(n *Node) error {
	const every = 2 * time.Second
	var failure atomic.Pointer[error]
	failure.Store(new(error))
	n.Check("retention", func() error { return *failure.Load() })
	n.Go(func(ctx context.Context) {
		for ticks := time.Tick(every); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				failure.Store(new(n.prune()))
			}
		}
	})
	return nil
}

func (n *Node) prune() error {
	p, delivered := n.Proxy.Policy(), int64(math.MaxInt64)
	if len(p.Export) > 0 {
		delivered = 0
		if lowest := Find[Delivered](n); lowest != nil {
			delivered = (*lowest)()
		}
	}
	removal, err := n.Log.Prune(receipts.Retention{MaxAge: p.Retention.MaxAge, MaxBytes: p.Retention.MaxBytes}, delivered)
	if removal != nil {
		n.Logger.Info().Msgf("retention removed records %d to %d", removal.From, removal.Before-1)
	}
	return err
}
