package proxy

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

// SOCKS5 (RFC 1928), with a run token as the password (RFC 1929).
const (
	socksVersion, socksPasswordVersion     = 5, 1
	socksNoAuth, socksPassword, socksNoWay = 0, 2, 0xff
	socksConnect                           = 1
	socksIPv4, socksName, socksIPv6        = 1, 3, 4

	socksSucceeded, socksFailed, socksNotAllowed, socksUnreachable = 0, 1, 2, 4
)

type socksRequest struct {
	token string
	host  policy.Host
	port  uint16
}

func (c *client) serveSOCKS() {
	request, err := readSOCKS(c.reader, c.conn)
	who := c.credentials
	who.token = cmp.Or(who.token, request.token)
	x := c.begin(http.MethodConnect, nil, who)
	x.tell = func(refusal *denial.Error) {
		code := byte(socksFailed)
		if refusal.Status < http.StatusInternalServerError {
			code = socksNotAllowed
		} else if refusal.Status != http.StatusServiceUnavailable {
			code = socksUnreachable
		}
		_ = answerSOCKS(c.conn, code)
	}
	if err != nil {
		x.refuse(denial.MalformedRequest.Hintf("SOCKS5: %v", err))
		return
	}
	x.stream(presumedOrigin(request.host, request.port, policy.TCP), func() error { return answerSOCKS(c.conn, socksSucceeded) })
}

func answerSOCKS(conn net.Conn, code byte) error {
	_, err := conn.Write([]byte{socksVersion, code, 0, socksIPv4, 0, 0, 0, 0, 0, 0})
	return err
}

// readSOCKS takes a client through its greeting, up to its request. A wrong
// token is refused with the request, so that the receipt names the destination.
func readSOCKS(from io.Reader, to io.Writer) (request socksRequest, err error) {
	read := func(n int) []byte {
		field := make([]byte, n)
		if err == nil {
			_, err = io.ReadFull(from, field)
		}
		return field
	}
	counted := func() []byte { return read(int(read(1)[0])) }
	say := func(reply ...byte) {
		if err == nil {
			_, err = to.Write(reply)
		}
	}

	read(1)
	switch methods := counted(); {
	case slices.Contains(methods, socksPassword):
		say(socksVersion, socksPassword)
		read(1)
		user, password := string(counted()), string(counted())
		request.token = cmp.Or(password, user)
		say(socksPasswordVersion, socksSucceeded)
	case slices.Contains(methods, socksNoAuth):
		say(socksVersion, socksNoAuth)
	default:
		say(socksVersion, socksNoWay)
		return request, cmp.Or(err, errors.New("the client offers neither a password nor no authentication"))
	}

	head := read(4)
	var host string
	switch head[3] {
	case socksIPv4:
		host = netip.AddrFrom4([4]byte(read(4))).String()
	case socksIPv6:
		host = netip.AddrFrom16([16]byte(read(16))).String()
	case socksName:
		host = string(counted())
	default:
		return request, cmp.Or(err, errors.New("unknown address type"))
	}
	if request.port = binary.BigEndian.Uint16(read(2)); err != nil {
		return request, err
	}
	if head[0] != socksVersion || head[1] != socksConnect || request.port == 0 {
		return request, errors.New("only CONNECT to a port is served")
	}
	request.host, err = policy.ParseHost(host)
	return request, err
}
