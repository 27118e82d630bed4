// Package upstream is the only way out. It resolves a name, dials an address
// that it checked, verifies the peer on the connection that will carry the
// request, and keeps such connections for requests under the same binding.
// It never sends a request twice.
package upstream

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/resolver"
)

// DialFunc opens a TCP connection. Its RemoteAddr must be the address asked for.
type DialFunc func(ctx context.Context, address netip.AddrPort) (net.Conn, error)

// A Network is the way out under one policy.
type Network struct {
	Resolver *resolver.Resolver
	Roots    *x509.CertPool
	// Own lists Waybill's listeners, which are never a destination.
	Own *Listeners
	// Dial is nil for the real network.
	Dial    DialFunc
	Timeout time.Duration
}

// A Destination is an origin, with the binding that lets it be reached.
type Destination struct {
	Origin  policy.Origin
	Binding *policy.Binding
}

// Facts are what was observed on the way to a peer. The rest is zero.
type Facts struct {
	Resolved []netip.Addr
	Address  netip.Addr
	// Key is the pin of the peer's certificate, even if it was refused.
	Key      string
	Identity string
	tls      *tls.ConnectionState
}

// Satisfy returns why a connection with these facts would not have been made
// for d, or nil if it would.
func (f *Facts) Satisfy(d Destination) *denial.Error {
	if f.Address.IsValid() {
		if err := d.Binding.Ranges.Check(f.Address); err != nil {
			return d.Binding.RefuseAddress(d.Origin, f.Address, err)
		}
	}
	if f.tls != nil && len(d.Binding.Pins) > 0 {
		if _, ok := pinning.Matched(*f.tls, d.Binding.Pins); !ok {
			return pinMismatch(d, f.Key)
		}
	}
	return nil
}

// nextAddressDelay is how long one address has before the next is tried too.
const nextAddressDelay = 250 * time.Millisecond

// resolve returns the addresses of d that its binding allows. There are none
// when a parent proxy takes the name.
func (n *Network) resolve(ctx context.Context, d Destination, facts *Facts) ([]netip.Addr, error) {
	if _, literal := d.Origin.Host.Addr(); d.Binding.Route.NamesOnly && !literal {
		return nil, nil
	}
	answer, err := n.Resolver.Resolve(ctx, string(d.Origin.Host), d.Binding.DNSMaxAge)
	if err != nil {
		return nil, denial.DNSFailure.Hintf("%v", err)
	}
	facts.Resolved = answer.Addrs

	var refusal *denial.Error
	refused := func(address netip.Addr) bool {
		if err := d.Binding.Ranges.Check(address); err != nil {
			refusal = d.Binding.RefuseAddress(d.Origin, address, err)
		} else if n.Own.has(netip.AddrPortFrom(address, d.Origin.Port), false) {
			refusal = ownListener(d)
		} else {
			return false
		}
		return true
	}
	allowed := answer.Addrs
	if slices.ContainsFunc(allowed, refused) {
		if allowed = slices.DeleteFunc(slices.Clone(allowed), refused); len(allowed) == 0 {
			return nil, refusal
		}
	}
	return allowed, nil
}

func ownListener(d Destination) *denial.Error {
	return denial.ProxyLoop.Hintf("%s is one of Waybill's own listeners, which cannot be reached through it", d.Origin)
}

// Open returns a TCP stream to d, for a tunnel.
func (n *Network) Open(ctx context.Context, d Destination, facts *Facts) (net.Conn, error) {
	allowed, err := n.resolve(ctx, d, facts)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, n.Timeout)
	defer cancel()
	return n.open(ctx, d, allowed, facts)
}

// open reaches one of the allowed addresses by d's route.
func (n *Network) open(ctx context.Context, d Destination, allowed []netip.Addr, facts *Facts) (conn net.Conn, err error) {
	if d.Binding.Route.Parent != nil {
		return n.throughParent(ctx, d, allowed, facts)
	}
	conn, facts.Address, err = first(ctx, allowed, func(ctx context.Context, address netip.Addr) (net.Conn, error) {
		return n.socket(ctx, d, netip.AddrPortFrom(address, d.Origin.Port))
	})
	return conn, err
}

// socket is the one place where an outbound socket is opened for an agent.
func (n *Network) socket(ctx context.Context, d Destination, address netip.AddrPort) (conn net.Conn, err error) {
	if n.Dial != nil {
		conn, err = n.Dial(ctx, address)
	} else {
		// DialTCP would bind a port first, and so run out of them much sooner.
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", address.String())
	}
	if err != nil {
		whom := address.String()
		if route := d.Binding.Route; route.Parent != nil {
			whom += ", the parent of route " + route.Name
		}
		return nil, unreachable(whom, err)
	}
	switch peer := AddrPort(conn.RemoteAddr()); {
	case peer.Addr() != address.Addr().Unmap() || peer.Port() != address.Port():
		err = denial.AddressNotAllowed.Hintf("%s was dialled, but the socket's peer is %s", address, peer)
	case n.Own.has(peer, AddrPort(conn.LocalAddr()).Addr() == peer.Addr()):
		err = ownListener(d)
	default:
		return conn, nil
	}
	_ = conn.Close()
	return nil, err
}

func unreachable(whom string, err error) *denial.Error {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) {
		return denial.ConnectTimeout.Hintf("%s did not answer within limits.connect_seconds", whom)
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		err = failed.Err // The rest repeats the address.
	}
	return denial.ConnectFailed.Hintf("could not connect to %s: %v", whom, err)
}

// first tries addresses in order, overlapping slow attempts (RFC 8305), and
// returns the first connection made.
func first(ctx context.Context, addresses []netip.Addr, try func(context.Context, netip.Addr) (net.Conn, error)) (net.Conn, netip.Addr, error) {
	type attempt struct {
		conn    net.Conn
		address netip.Addr
		err     error
	}
	run := func(ctx context.Context, address netip.Addr) attempt {
		conn, err := try(ctx, address)
		if err != nil {
			return attempt{err: err}
		}
		return attempt{conn, address, nil}
	}
	if len(addresses) == 1 {
		only := run(ctx, addresses[0])
		return only.conn, only.address, only.err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results, returned := make(chan attempt), make(chan struct{})
	defer close(returned)
	var firstErr error
	for running := 0; running > 0 || len(addresses) > 0; {
		var patience <-chan time.Time
		if len(addresses) > 0 {
			go func(address netip.Addr) {
				result := run(ctx, address)
				select {
				case results <- result:
				case <-returned:
					if result.conn != nil {
						_ = result.conn.Close()
					}
				}
			}(addresses[0])
			addresses, patience = addresses[1:], time.After(nextAddressDelay)
			running++
		}
		select {
		case <-patience:
		case result := <-results:
			if running--; result.err == nil {
				return result.conn, result.address, nil
			} else if firstErr == nil {
				firstErr = result.err
			}
		}
	}
	return nil, netip.Addr{}, firstErr
}
