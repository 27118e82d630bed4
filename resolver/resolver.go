// Package resolver turns a host name into addresses and decides which
// addresses may be dialled.
//
// A name is asked exactly as given: no search domain is ever appended. Callers
// resolve once, check the answer with Ranges, and dial those very addresses.
package resolver

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/singleflight"
)

const (
	// MinTTL lets a burst of requests share an answer whose TTL is 0.
	MinTTL = time.Second
	// MaxTTL is the longest that any answer is used.
	MaxTTL = time.Hour

	// shortTTL is the life of an entry from the hosts file, and the most for
	// an answer that lacks one address family because its query failed.
	shortTTL = 5 * time.Second

	maxCached     = 8192
	maxLookups    = 512
	lookupTimeout = 10 * time.Second
)

// ErrNotFound means that the name does not exist or has no address.
var ErrNotFound = errors.New("no such host")

// Config says where answers come from. The zero value uses the system's files.
type Config struct {
	Servers    []string                // as ParseServer reads them; none: those in ResolvConf
	Static     map[string][]netip.Addr // consulted first
	Roots      *x509.CertPool          // for DNS over TLS; nil: the system's
	HostsFile  string                  // default /etc/hosts
	ResolvConf string                  // default /etc/resolv.conf
	Now        func() time.Time
}

// An Answer is what a name resolved to.
type Answer struct {
	Addrs   []netip.Addr // never empty; IPv4 first when from DNS; shared, so read only
	Fetched time.Time
	Expires time.Time // by the TTL and the caller's maximum age
}

func (a Answer) within(maxAge time.Duration) Answer {
	if maxAge > 0 && a.Expires.Sub(a.Fetched) > maxAge {
		a.Expires = a.Fetched.Add(maxAge)
	}
	return a
}

// A Resolver is safe for concurrent use and needs no closing.
type Resolver struct {
	now     func() time.Time
	static  map[string][]netip.Addr
	hosts   func() (map[string][]netip.Addr, error)
	servers func() ([]*upstream, error)

	flights singleflight.Group
	slots   chan struct{} // bounds the sockets held by lookups

	mu    sync.RWMutex
	cache map[string]Answer
}

// New checks the configuration. It reads no file and sends no query, so it
// succeeds on a machine without DNS.
func New(c Config) (*Resolver, error) {
	r := &Resolver{
		now:     c.Now,
		static:  make(map[string][]netip.Addr, len(c.Static)),
		hosts:   watch(cmp.Or(c.HostsFile, "/etc/hosts"), parseHosts),
		servers: watch(cmp.Or(c.ResolvConf, "/etc/resolv.conf"), parseResolvConf),
		slots:   make(chan struct{}, maxLookups),
		cache:   map[string]Answer{},
	}
	if r.now == nil {
		r.now = time.Now
	}
	for host, addrs := range c.Static {
		if len(addrs) == 0 {
			return nil, fmt.Errorf("the static entry for %q has no address", host)
		}
		name := canonical(host)
		r.static[name] = appendNew(r.static[name], addrs...)
	}
	var upstreams []*upstream
	for _, spelled := range c.Servers {
		server, err := ParseServer(spelled)
		if err != nil {
			return nil, err
		}
		upstreams = append(upstreams, newUpstream(server, c.Roots))
	}
	if len(upstreams) > 0 {
		r.servers = func() ([]*upstream, error) { return upstreams, nil }
	}
	return r, nil
}

// Resolve returns the addresses of host, an ASCII name or an IP literal. A
// cached answer is used only while it is younger than both its TTL and maxAge
// (0: no limit but the TTL). Callers that ask for one name at once share a
// lookup, which goes on if one of them gives up. Failures are not cached.
func (r *Resolver) Resolve(ctx context.Context, host string, maxAge time.Duration) (Answer, error) {
	name, now := canonical(host), r.now()
	if addrs, ok := r.static[name]; ok {
		return Answer{addrs, now, now.Add(MaxTTL)}.within(maxAge), nil
	}
	r.mu.RLock()
	cached, ok := r.cache[name]
	r.mu.RUnlock()
	if cached = cached.within(maxAge); ok && now.Before(cached.Expires) {
		return cached, nil
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		answer := Answer{[]netip.Addr{addr.Unmap()}, now, now.Add(MaxTTL)}
		r.store(name, answer)
		return answer.within(maxAge), nil
	}
	if !validName(name) {
		return Answer{}, fmt.Errorf("resolve %.260q: not a host name", host)
	}
	select {
	case result := <-r.flights.DoChan(name, func() (any, error) { return r.refresh(name, cached.Fetched) }):
		if result.Err != nil {
			return Answer{}, fmt.Errorf("resolve %s: %w", name, result.Err)
		}
		return result.Val.(Answer).within(maxAge), nil
	case <-ctx.Done():
		return Answer{}, fmt.Errorf("resolve %s: %w", name, ctx.Err())
	}
}

// refresh replaces the answer fetched at stale, unless another caller just has.
func (r *Resolver) refresh(name string, stale time.Time) (Answer, error) {
	r.mu.RLock()
	cached := r.cache[name]
	r.mu.RUnlock()
	if cached.Fetched.After(stale) {
		return cached, nil
	}
	found, err := r.lookup(name)
	if err != nil {
		return Answer{}, err
	}
	now := r.now()
	answer := Answer{slices.Clip(found.addrs), now, now.Add(max(found.ttl, MinTTL))}
	r.store(name, answer)
	return answer, nil
}

func (r *Resolver) lookup(name string) (records, error) {
	// A missing hosts file is normal in a minimal container.
	if hosts, err := r.hosts(); err == nil && hosts[name] != nil {
		return records{addrs: hosts[name], ttl: shortTTL}, nil
	}
	servers, err := r.servers()
	if err != nil {
		return records{}, fmt.Errorf("no DNS server is configured: %w", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	select {
	case r.slots <- struct{}{}:
		defer func() { <-r.slots }()
	case <-ctx.Done():
		return records{}, fmt.Errorf("%d other lookups are waiting for DNS", maxLookups)
	}
	return client{servers, r.now}.addresses(ctx, name+".")
}

func (r *Resolver) store(name string, answer Answer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, ok := r.cache[name]; !ok && len(r.cache) >= maxCached {
		for victim := range r.cache { // a random one
			delete(r.cache, victim)
			break
		}
	}
	// The name may be a slice of a whole request head.
	r.cache[strings.Clone(name)] = answer
}

func canonical(host string) string { return strings.ToLower(strings.TrimSuffix(host, ".")) }

// validName also keeps out the backslash escapes that package dns would expand.
func validName(name string) bool {
	_, ok := dns.IsDomainName(name + ".")
	return ok && name != "" && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.") == ""
}

// appendNew appends the addresses that list lacks, with IPv4-mapped ones unmapped.
func appendNew(list []netip.Addr, addrs ...netip.Addr) []netip.Addr {
	for _, addr := range addrs {
		if addr = addr.Unmap(); !slices.Contains(list, addr) {
			list = append(list, addr)
		}
	}
	return slices.Clip(list)
}
