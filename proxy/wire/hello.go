package wire

import (
	"crypto/tls"
	"errors"
	"net"
)

// TLSHandshake is the first byte that a TLS client sends.
const TLSHandshake = 0x16

// maxHello is above the 64 KiB that crypto/tls allows a ClientHello, and stops
// one that is sent as a great many tiny records.
const maxHello = 128 << 10

// ErrNoHello reports bytes that are not a whole TLS ClientHello.
var ErrNoHello = errors.New("no whole TLS ClientHello of at most 64 KiB arrived in time")

// ServerName reads a ClientHello from conn and returns its SNI, with a
// connection that gives the same bytes again. It writes nothing.
func ServerName(conn net.Conn) (name string, replay net.Conn, err error) {
	listener := &eavesdropper{Conn: conn}
	err = ErrNoHello
	_ = tls.Server(listener, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		name, err = hello.ServerName, nil
		return nil, errors.ErrUnsupported
	}}).Handshake()
	return name, Prefixed(conn, listener.heard), err
}

// eavesdropper keeps what is read, and drops what is written.
type eavesdropper struct {
	net.Conn
	heard []byte
}

func (e *eavesdropper) Read(p []byte) (int, error) {
	if len(e.heard) > maxHello {
		return 0, ErrNoHello
	}
	n, err := e.Conn.Read(p)
	e.heard = append(e.heard, p[:n]...)
	return n, err
}

func (e *eavesdropper) Write(p []byte) (int, error) { return len(p), nil }
