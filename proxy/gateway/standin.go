package gateway

import (
	"encoding/binary"
	"hash/crc32"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/waybill-proxy/waybill/proxy/policy"
)

// The ranges of stand-in addresses. No public host is in either.
var (
	standIns4 = netip.MustParsePrefix("198.19.0.0/16")
	standIns6 = netip.MustParsePrefix("fd77:6179:6269::/112")
)

// A standIn is the last 16 bits of a stand-in address.
type standIn uint16

// shared stands in for every name that has no number of its own. A connection
// to it must give the name itself.
const shared standIn = 1

func (s standIn) in(prefix netip.Prefix) netip.Addr {
	bytes := prefix.Addr().AsSlice()
	binary.BigEndian.PutUint16(bytes[len(bytes)-2:], uint16(s))
	addr, _ := netip.AddrFromSlice(bytes)
	return addr
}

// A directory numbers names, so that a protocol that gives no name still has one.
// A number comes from a hash, so nodes and restarts agree on it.
type directory struct {
	numbers map[policy.Host]standIn
	names   map[standIn]policy.Host
}

func newDirectory() directory {
	return directory{map[policy.Host]standIn{}, map[standIn]policy.Host{}}
}

// full keeps half of the numbers free, so that one is found quickly.
func (d directory) full() bool { return len(d.names) >= math.MaxUint16/2 }

func (d directory) add(host policy.Host) standIn {
	number, known := d.numbers[host]
	if !known {
		if number = shared; !d.full() {
			for number = standIn(crc32.ChecksumIEEE([]byte(host))); number <= shared || d.names[number] != ""; {
				number++
			}
			d.names[number] = host
		}
		d.numbers[host] = number
	}
	return number
}

// name is the host that addr stands in for, or "".
func (d directory) name(addr netip.Addr) policy.Host {
	if !standIns4.Contains(addr) && !standIns6.Contains(addr) {
		return ""
	}
	bytes := addr.As16()
	return d.names[standIn(binary.BigEndian.Uint16(bytes[14:]))]
}

// standIns holds what one policy binds. Queries add nothing to it.
type standIns struct {
	directory
	// suffixes are the wildcards, from their first dot.
	suffixes map[string]bool
	literals map[netip.AddrPort]policy.Host
	ports    []uint16
}

func newStandIns(p *policy.Policy) *standIns {
	s := &standIns{directory: newDirectory(), suffixes: map[string]bool{}, literals: map[netip.AddrPort]policy.Host{}}
	hosts, ports := map[policy.Host]bool{}, map[uint16]bool{80: true, 443: true}
	for _, b := range p.Bindings {
		host := policy.Host(b.Host)
		ports[b.Port] = true
		if suffix, wildcard := strings.CutPrefix(b.Host, "*"); wildcard {
			s.suffixes[suffix] = true
		} else if addr, literal := host.Addr(); literal {
			s.literals[netip.AddrPortFrom(addr, b.Port)] = host
		} else {
			hosts[host] = true
		}
	}
	for _, host := range slices.Sorted(maps.Keys(hosts)) {
		s.add(host)
	}
	s.ports = slices.Sorted(maps.Keys(ports))
	return s
}

// number gives a host's stand-in, and whether a binding covers the host.
func (s *standIns) number(host policy.Host) (_ standIn, bound bool) {
	if number, ok := s.numbers[host]; ok {
		return number, true
	}
	for i, c := range host {
		if c == '.' && s.suffixes[string(host[i:])] {
			return shared, true
		}
	}
	return shared, false
}

// host is the bound host that a client means by an address: the name that it
// stands in for, or the address itself if the policy binds that. Any other
// address means nothing.
func (s *standIns) host(dialled netip.AddrPort) policy.Host {
	if host := s.name(dialled.Addr()); host != "" {
		return host
	}
	return s.literals[dialled]
}
