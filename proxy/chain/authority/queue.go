package authority

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

// queues holds each server's turns. A channel serves its waiters in order.
type queues struct {
	mu      sync.Mutex
	turns   map[string]chan struct{}
	waiting atomic.Int64
}

// Queued is how many calls wait for a turn, at all servers together.
func (p *Plugin) Queued() int { return int(p.queues.waiting.Load()) }

// enter waits for a turn at b's server.
func (q *queues) enter(ctx context.Context, b *policy.Binding) (leave func(), err error) {
	limit, wait := b.MCP.Queue.Limits()
	q.mu.Lock()
	turns := q.turns[b.Name()]
	if cap(turns) != limit {
		turns = make(chan struct{}, limit)
		q.turns[b.Name()] = turns
	}
	q.mu.Unlock()

	leave = func() { <-turns }
	select {
	case turns <- struct{}{}:
		return leave, nil
	default:
	}
	q.waiting.Add(1)
	defer q.waiting.Add(-1)
	select {
	case turns <- struct{}{}:
		return leave, nil
	case <-time.After(wait):
		return nil, denial.QueueTimeout.Hintf("the call waited %s behind the %d that %s takes at once (mcp.queue), and was not sent; it can be made again", wait, limit, b.Name())
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
