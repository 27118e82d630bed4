package resolver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const (
	maxAliases = 16
	maxAddrs   = 64 // of each family, so that a server cannot bloat the cache or a receipt
	rounds     = 2  // how often each server is tried
	demotion   = 30 * time.Second

	// How long one family is awaited once the other has settled the lookup.
	// Many networks have no IPv6 route, so the wait for IPv4 covers a retry.
	waitForIPv6 = 200 * time.Millisecond
	waitForIPv4 = exchangeTimeout + time.Second
)

var errAliasLoop = fmt.Errorf("its aliases loop or run more than %d deep", maxAliases)

// records is the outcome of a query. With no addresses and no error, the name
// exists but has none of that family.
type records struct {
	addrs []netip.Addr
	ttl   time.Duration
	err   error
}

type client struct {
	servers []*upstream
	now     func() time.Time
}

// addresses asks for both families of a fully qualified name at once.
func (c client) addresses(ctx context.Context, name string) (records, error) {
	start := func(qtype uint16) <-chan records {
		done := make(chan records, 1)
		go func() { done <- c.follow(ctx, name, qtype) }()
		return done
	}
	pending4, pending6 := start(dns.TypeA), start(dns.TypeAAAA)
	v4, v6 := records{err: context.DeadlineExceeded}, records{err: context.DeadlineExceeded}
	var patience <-chan time.Time
	for pending4 != nil || pending6 != nil {
		select {
		case v4 = <-pending4:
			if pending4 = nil; len(v4.addrs) > 0 || errors.Is(v4.err, ErrNotFound) {
				patience = time.After(waitForIPv6)
			}
		case v6 = <-pending6:
			if pending6 = nil; len(v6.addrs) > 0 {
				patience = time.After(waitForIPv4)
			}
		case <-patience:
			pending4, pending6 = nil, nil
		}
	}
	both := records{ttl: MaxTTL}
	for _, family := range []records{v4, v6} {
		if len(family.addrs) > 0 {
			both.addrs, both.ttl = appendNew(both.addrs, family.addrs...), min(both.ttl, family.ttl)
		} else if family.err != nil {
			both.ttl = min(both.ttl, shortTTL)
		}
	}
	if len(both.addrs) == 0 {
		return records{}, cmp.Or(v4.err, v6.err, ErrNotFound)
	}
	return both, nil
}

// follow asks for one family, and asks again where a reply stops at an alias.
func (c client) follow(ctx context.Context, name string, qtype uint16) records {
	walk := chain{name: name, records: records{ttl: MaxTTL}}
	for {
		asked := walk.name
		reply, err := c.ask(ctx, asked, qtype)
		if err != nil {
			return records{err: err}
		}
		if reply.Rcode == dns.RcodeNameError {
			return records{err: ErrNotFound}
		}
		walk.read(reply.Answer, qtype)
		// An SOA record says that the server reached the end and found nothing.
		final := slices.ContainsFunc(reply.Ns, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeSOA })
		if walk.err != nil || len(walk.addrs) > 0 || walk.name == asked || final {
			return walk.records
		}
	}
}

// A chain is a walk along CNAME records. Its TTL is the least on the way.
type chain struct {
	name    string
	aliases int
	records
}

// read follows the aliases in answer and collects the addresses at their end.
// Records of any other name are ignored.
func (c *chain) read(answer []dns.RR, qtype uint16) {
	for {
		i := slices.IndexFunc(answer, func(rr dns.RR) bool { return c.owns(rr, dns.TypeCNAME) })
		if i < 0 {
			break
		}
		if c.aliases++; c.aliases > maxAliases {
			c.err = errAliasLoop
			return
		}
		if alias, ok := answer[i].(*dns.CNAME); ok {
			c.name = alias.Target
			c.limit(alias)
		}
	}
	for _, rr := range answer {
		var ip net.IP
		switch rr := rr.(type) {
		case *dns.A:
			ip = rr.A
		case *dns.AAAA:
			ip = rr.AAAA
		}
		if addr, ok := netip.AddrFromSlice(ip); ok && c.owns(rr, qtype) && len(c.addrs) < maxAddrs {
			c.addrs = append(c.addrs, addr)
			c.limit(rr)
		}
	}
}

func (c *chain) owns(rr dns.RR, rrtype uint16) bool {
	h := rr.Header()
	return h.Rrtype == rrtype && h.Class == dns.ClassINET && strings.EqualFold(h.Name, c.name)
}

func (c *chain) limit(rr dns.RR) {
	seconds := rr.Header().Ttl
	if seconds > math.MaxInt32 { // RFC 2181, section 8
		seconds = 0
	}
	c.ttl = min(c.ttl, time.Duration(seconds)*time.Second)
}

// ask tries the servers in turn until one gives a verdict.
func (c client) ask(ctx context.Context, name string, qtype uint16) (*dns.Msg, error) {
	failure := ctx.Err()
	for _, server := range slices.Repeat(c.ordered(), rounds) {
		reply, err := server.ask(ctx, name, qtype)
		if err == nil {
			server.failedAt.Store(0)
			if err = checkReply(reply, name, qtype); err == nil {
				return reply, nil
			}
		} else if ctx.Err() != nil {
			return nil, cmp.Or(failure, ctx.Err())
		} else {
			server.failedAt.Store(c.now().UnixNano())
		}
		failure = fmt.Errorf("DNS server %s: %w", server.addr, err)
	}
	return nil, failure
}

// ordered returns the servers as configured, but with those that were lately
// unreachable at the end.
func (c client) ordered() []*upstream {
	var healthy, failed []*upstream
	for _, server := range c.servers {
		if at := server.failedAt.Load(); at != 0 && c.now().Sub(time.Unix(0, at)) < demotion {
			failed = append(failed, server)
		} else {
			healthy = append(healthy, server)
		}
	}
	return append(healthy, failed...)
}
