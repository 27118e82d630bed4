package upstream

import (
	"net"
	"net/netip"
	"slices"
	"sync"
)

// Listeners is the set of addresses on which Waybill itself listens.
// The nil set is empty.
type Listeners struct {
	mu        sync.RWMutex
	addresses []netip.AddrPort
}

// Add puts a listener's address in the set, if it is a TCP one.
func (l *Listeners) Add(address net.Addr) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if own := AddrPort(address); own.IsValid() && !slices.Contains(l.addresses, own) {
		l.addresses = append(l.addresses, own)
	}
}

// Ports returns the port of each.
func (l *Listeners) Ports() (ports []uint16) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, own := range l.addresses {
		ports = append(ports, own.Port())
	}
	return ports
}

// has reports whether a connection to address would reach one of them. local
// says that the address is known to be this machine's.
func (l *Listeners) has(address netip.AddrPort, local bool) bool {
	if l == nil {
		return false
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	ip := address.Addr().Unmap()
	return slices.ContainsFunc(l.addresses, func(own netip.AddrPort) bool {
		return own.Port() == address.Port() &&
			(own.Addr() == ip || ip.IsUnspecified() || own.Addr().IsUnspecified() && (local || ip.IsLoopback()))
	})
}

// AddrPort returns a TCP address in the form that rules are matched against.
// It is zero for any other kind of address.
func AddrPort(address net.Addr) netip.AddrPort {
	tcp, ok := address.(*net.TCPAddr)
	if !ok {
		return netip.AddrPort{}
	}
	full := tcp.AddrPort()
	return netip.AddrPortFrom(full.Addr().Unmap().WithZone(""), full.Port())
}
