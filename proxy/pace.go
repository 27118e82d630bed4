package proxy

import (
	"sync/atomic"

	"github.com/waybill-proxy/waybill/proxy/policy"
)

// carry counts n bytes that are about to pass, within the client's quota.
func (x *exchange) carry(count *atomic.Int64, n int) error {
	// The client's streams share one allowance, so all go by the policy in force.
	for left, limits := n, x.client.limits(); left > 0 && limits.BytesPerSecond > 0; limits = x.client.limits() {
		part := portion(left, limits)
		x.throttled.Add(1)
		err := x.client.quota.bytes.of(limits.BytesPerSecond).WaitN(x.ctx, part)
		if x.throttled.Add(-1); err != nil {
			return err
		}
		left -= part
	}
	x.stirred.Store(true)
	count.Add(int64(n))
	return nil
}

// portionOf is as much of p as should pass at once.
func (x *exchange) portionOf(p []byte) []byte { return p[:portion(len(p), x.client.limits())] }

// portion is how many of n bytes pass at once, so that a limited stream flows evenly.
func portion(n int, limits *policy.Limits) int {
	const portionsPerSecond = 8
	if limits.BytesPerSecond == 0 {
		return n
	}
	return min(n, max(1, limits.BytesPerSecond/portionsPerSecond))
}
