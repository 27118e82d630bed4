package resolver

import (
	"net"
	"net/netip"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"
)

// A Service is a DNS server that answers from its function alone. It has no
// upstream, so no query, whatever its name or type, can carry data out.
//
// The function gives the addresses of a name as it was asked, or none to say
// that there is no such name.
type Service func(client netip.Addr, name string) []netip.Addr

const (
	serviceTTL        = 30
	maxServiceStreams = 512
)

// Serve answers over TCP until l is closed.
func (s Service) Serve(l net.Listener) {
	// It ends only with the error of its closed socket.
	_ = (&dns.Server{Listener: netutil.LimitListener(l, maxServiceStreams), Handler: s}).ActivateAndServe()
}

// ServePackets answers over UDP until conn is closed.
func (s Service) ServePackets(conn net.PacketConn) {
	_ = (&dns.Server{PacketConn: conn, Handler: s, UDPSize: dns.DefaultMsgSize}).ActivateAndServe()
}

// ServeDNS answers one query.
func (s Service) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	client, _ := netip.ParseAddrPort(w.RemoteAddr().String()) // Nobody knows the zero address.
	_ = w.WriteMsg(s.answer(client.Addr().Unmap().WithZone(""), query))
}

func (s Service) answer(client netip.Addr, query *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	if query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 {
		return reply.SetRcode(query, dns.RcodeNotImplemented)
	}
	reply.Authoritative, reply.RecursionAvailable, reply.Compress = true, true, true
	q := query.Question[0]
	addresses := s(client, q.Name)
	if len(addresses) == 0 {
		reply.Rcode = dns.RcodeNameError
	}
	header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: serviceTTL}
	for _, address := range addresses {
		switch {
		case q.Qclass != dns.ClassINET:
		case q.Qtype == dns.TypeA && address.Is4():
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: address.AsSlice()})
		case q.Qtype == dns.TypeAAAA && address.Is6():
			reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header, AAAA: address.AsSlice()})
		}
	}
	if query.IsEdns0() != nil {
		reply.SetEdns0(dns.DefaultMsgSize, false)
	}
	return reply
}
