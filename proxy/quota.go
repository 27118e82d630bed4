package proxy

import (
	"cmp"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/time/rate"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

// quotas keep one client from starving the others. A client is a source
// address, or a confined run.
type quotas struct {
	mu          sync.Mutex
	byClient    map[quotaKey]*quota
	connections int
	// doorway has a place for each connection that is accepted and not counted:
	// one that is about to be, or one that is being turned away.
	doorway chan struct{}
}

type quotaKey struct {
	address netip.Addr
	run     string
}

type quota struct {
	connections     int // guarded by the lock of quotas
	requests, bytes allowance
	// heads is the memory that the client's large HTTP/1 heads take.
	heads atomic.Int64
}

// fileShare is a sixteenth of the file limit. Connections get seven shares, and
// as many for their upstream sides. The doorway gets one, and the last is left
// for the log, the stores and idle upstream connections.
var fileShare = sync.OnceValue(func() int {
	var files syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files)
	return max(1, int(min(files.Cur, 1<<24))/16)
})

// crowded reports that a connection which is turned away must not linger.
func (q *quotas) crowded() bool { return len(q.doorway) > min(cap(q.doorway)/2, 1024) }

// join counts a new connection.
func (q *quotas) join(c credentials, limits *policy.Limits) (*quota, *denial.Error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	key := quotaKey{c.address, c.token}
	own := q.byClient[key]
	if own == nil {
		if own = new(quota); q.byClient == nil {
			q.byClient = map[quotaKey]*quota{}
		}
		q.byClient[key] = own
	}
	return q.count(own, limits)
}

// joinStream counts a further stream of one HTTP/2 connection, since it may
// take an upstream connection of its own.
func (q *quotas) joinStream(own *quota, limits *policy.Limits) (*quota, *denial.Error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.count(own, limits)
}

func (q *quotas) count(own *quota, limits *policy.Limits) (*quota, *denial.Error) {
	most := cmp.Or(limits.Connections, 7*fileShare())
	switch {
	case own.connections >= limits.ConnectionsPerClient:
		return nil, denial.ClientLimit.Hintf("this client already has %d connections and streams, which is limits.connections_per_client", own.connections)
	case q.connections >= most:
		return nil, denial.ClientLimit.Hintf("Waybill already has %d connections, which is limits.connections or what its file limit allows", most)
	}
	own.connections++
	q.connections++
	return own, nil
}

func (q *quotas) leave(own *quota) {
	if own == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	own.connections--
	q.connections--
}

// forget drops the clients that have gone and owe nothing.
func (q *quotas) forget() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for key, own := range q.byClient {
		if own.connections == 0 && own.requests.full() && own.bytes.full() {
			delete(q.byClient, key)
		}
	}
}

// headMemory is what one client's large heads may take at once. Any one head fits.
func headMemory(limits *policy.Limits) int64 { return 64 * max(limits.RequestHeadBytes, 1<<20) }

// An allowance is so many a second, with a burst of as many.
type allowance struct{ limiter atomic.Pointer[rate.Limiter] }

func (a *allowance) of(n int) *rate.Limiter {
	if l := a.limiter.Load(); l == nil || l.Burst() != n {
		a.limiter.CompareAndSwap(l, rate.NewLimiter(rate.Limit(n), n))
	}
	return a.limiter.Load()
}

func (a *allowance) full() bool {
	l := a.limiter.Load()
	return l == nil || l.Tokens() >= float64(l.Burst())
}

// request counts one request or tunnel.
func (q *quota) request(limits *policy.Limits) *denial.Error {
	if limits.RequestsPerSecond == 0 || q.requests.of(limits.RequestsPerSecond).Allow() {
		return nil
	}
	return denial.ClientLimit.Hintf("this client has passed %d requests a second, which is limits.requests_per_second", limits.RequestsPerSecond)
}

// memory bounds the inspected messages that are held at once.
type memory struct {
	mu          sync.Mutex
	byPrincipal map[string]int64
	total       int64
}

func (m *memory) reserve(principal string, n int64, limits *policy.Limits) *denial.Error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.byPrincipal[principal]+n > limits.InspectedBytesPerPrincipal:
		return denial.InspectionMemory.Hintf("this principal's inspected messages would pass %d bytes, which is limits.inspected_bytes_per_principal; try again when others have ended", limits.InspectedBytesPerPrincipal)
	case m.total+n > limits.InspectedBytes:
		return denial.InspectionMemory.Hintf("inspected messages would pass %d bytes in all, which is limits.inspected_bytes; try again when others have ended", limits.InspectedBytes)
	case m.byPrincipal == nil:
		m.byPrincipal = map[string]int64{}
	}
	m.byPrincipal[principal] += n
	m.total += n
	return nil
}

func (m *memory) release(principal string, n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.total -= n
	if left := m.byPrincipal[principal] - n; left > 0 {
		m.byPrincipal[principal] = left
	} else {
		delete(m.byPrincipal, principal)
	}
}
