package resolver

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

const (
	exchangeTimeout = 2 * time.Second
	udpSize         = 1232 // fits in any IPv6 packet without fragments
)

// A Server is a recursive DNS server.
type Server struct {
	Addr    netip.AddrPort
	TLSName string // what its certificate must be valid for; empty for plain DNS
}

// ParseServer reads IP[:PORT] for plain DNS, or tls://IP[:PORT][#NAME] for DNS
// over TLS. Without NAME the certificate must be valid for the address.
func ParseServer(s string) (Server, error) {
	rest, overTLS := strings.CutPrefix(s, "tls://")
	port, name := uint16(53), ""
	if overTLS {
		port = 853
		rest, name, _ = strings.Cut(rest, "#")
	}
	addr, err := netip.ParseAddrPort(rest)
	if ip, ipErr := netip.ParseAddr(rest); ipErr == nil {
		addr, err = netip.AddrPortFrom(ip, port), nil
	} else if err != nil { // perhaps [IPv6] with no port
		addr, err = netip.ParseAddrPort(fmt.Sprintf("%s:%d", rest, port))
	}
	if err != nil || addr.Port() == 0 || name != "" && !validName(canonical(name)) {
		return Server{}, fmt.Errorf("%q is not a DNS server: want IP, IP:PORT or tls://IP:PORT#NAME", s)
	}
	if overTLS {
		name = cmp.Or(canonical(name), addr.Addr().WithZone("").String())
	}
	return Server{addr, name}, nil
}

// An upstream is a server and what is known of its health.
type upstream struct {
	addr     string
	tls      *tls.Config  // nil for plain DNS
	failedAt atomic.Int64 // Unix nanoseconds; 0 if the last exchange worked
}

func newUpstream(s Server, roots *x509.CertPool) *upstream {
	u := &upstream{addr: s.Addr.String()}
	if s.TLSName != "" {
		u.tls = &tls.Config{ServerName: s.TLSName, RootCAs: roots, ClientSessionCache: tls.NewLRUClientSessionCache(1)}
	}
	return u
}

// ask returns the server's whole reply to one question.
func (u *upstream) ask(ctx context.Context, name string, qtype uint16) (*dns.Msg, error) {
	query := new(dns.Msg).SetQuestion(name, qtype).SetEdns0(udpSize, false)
	reply, err := u.exchange(ctx, query)
	if err == nil && reply.Rcode == dns.RcodeFormatError { // a server from before EDNS
		reply, err = u.exchange(ctx, new(dns.Msg).SetQuestion(name, qtype))
	}
	return reply, err
}

func (u *upstream) exchange(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
	if u.tls != nil {
		return u.exchangeOver(ctx, "tcp-tls", query)
	}
	reply, err := u.exchangeOver(ctx, "udp", query)
	if reply != nil && reply.Truncated { // even one cut in the middle of a record
		return u.exchangeOver(ctx, "tcp", query)
	}
	return reply, err
}

// exchangeOver uses a new socket, so that each query has its own random port.
func (u *upstream) exchangeOver(ctx context.Context, network string, query *dns.Msg) (*dns.Msg, error) {
	c := dns.Client{Net: network, TLSConfig: u.tls, Timeout: exchangeTimeout}
	conn, err := c.DialContext(ctx, u.addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	reply, _, err := c.ExchangeWithConnContext(ctx, query, conn)
	return reply, err
}

// checkReply accepts only a complete verdict on the question that was asked.
func checkReply(reply *dns.Msg, name string, qtype uint16) error {
	if reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError {
		return fmt.Errorf("it answered %s", cmp.Or(dns.RcodeToString[reply.Rcode], "with an unknown error"))
	}
	if !reply.Response || reply.Opcode != dns.OpcodeQuery || len(reply.Question) != 1 {
		return errors.New("its reply is malformed")
	}
	if q := reply.Question[0]; !strings.EqualFold(q.Name, name) || q.Qtype != qtype || q.Qclass != dns.ClassINET {
		return errors.New("it answered a different question")
	}
	if reply.Truncated {
		return errors.New("its reply over TCP is truncated")
	}
	return nil
}
