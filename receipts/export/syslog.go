package export

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/waybill-proxy/waybill/receipts/export/sink"
)

// Syslog has no acknowledgement. The nearest thing is a receiver that reads to
// the end of a connection and then closes it. So a connection is ended after
// this much time or data, and if it breaks first, all that it carried is resent.
const (
	syslogLife  = 15 * time.Second
	syslogBytes = 32 << 20
)

const (
	// microseconds is the finest time that RFC 5424 allows.
	microseconds = "2006-01-02T15:04:05.000000Z"
	logAudit     = 13 << 3
)

// syslogSeverities are informational, notice, warning and error.
var syslogSeverities = [...]int64{informational: 6, low: 5, medium: 4, high: 3}

// syslog sends RFC 5424 messages, each after its length.
type syslog struct {
	config         sink.Config
	host           string
	header, buffer []byte
	*syslogConn
}

type syslogConn struct {
	conn         halfCloser
	opened       time.Time
	sends, bytes int
	// ended gets nil when the receiver closes the connection, or else the error.
	ended chan error
}

type halfCloser interface {
	net.Conn
	CloseWrite() error
}

func newSyslog(c sink.Config, node string) *syslog {
	return &syslog{config: c, host: headerField(node, 255)}
}

// headerField returns text as printable ASCII with no space.
func headerField(text string, maxBytes int) string {
	text = strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' {
			return '_'
		}
		return r
	}, text)
	if text == "" {
		return "-"
	}
	return text[:min(len(text), maxBytes)]
}

func (s *syslog) connect(ctx context.Context) error {
	conn, err := s.config.Dial(ctx, "tcp", s.config.URL.Host)
	if err != nil {
		return err
	}
	if s.config.URL.Scheme == "tls" {
		if conn, err = handshake(ctx, conn, s.config.TLS, s.config.URL.Hostname()); err != nil {
			return err
		}
	}
	c := &syslogConn{conn: conn.(halfCloser), opened: time.Now(), ended: make(chan error, 1)}
	go func() {
		_, err := io.Copy(io.Discard, conn)
		c.ended <- err
	}()
	s.syslogConn = c
	return nil
}

func handshake(ctx context.Context, conn net.Conn, config *tls.Config, host string) (net.Conn, error) {
	config = config.Clone()
	config.ServerName = host
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close() // The handshake's error says more.
		return nil, err
	}
	return secure, nil
}

func (s *syslog) send(ctx context.Context, events []event) ([]rejection, error) {
	if s.syslogConn == nil {
		if err := s.connect(ctx); err != nil {
			return nil, err
		}
	}
	buffer := s.buffer[:0]
	for _, e := range events {
		header := strconv.AppendInt(append(s.header[:0], '<'), logAudit+syslogSeverities[e.severity], 10)
		header = e.time.UTC().AppendFormat(append(header, ">1 "...), microseconds)
		header = append(append(append(header, ' '), s.host...), " waybill - "...)
		s.header = append(append(header, headerField(string(text(e.kind)), 32)...), " - "...)
		buffer = append(strconv.AppendInt(buffer, int64(len(s.header)+len(e.json)), 10), ' ')
		buffer = append(append(buffer, s.header...), e.json...)
	}
	s.buffer, s.sends, s.bytes = buffer, s.sends+1, s.bytes+len(buffer)
	defer s.abortWith(ctx)()
	_, err := s.conn.Write(buffer)
	return nil, err
}

// abortWith fails the connection's reads and writes once ctx ends, until stop is called.
func (c *syslogConn) abortWith(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = c.conn.SetDeadline(time.Now()) })
}

func (s *syslog) unsettled(ctx context.Context, hurry bool) (int, error) {
	if s.syslogConn == nil {
		return 0, nil
	}
	select {
	case err := <-s.ended:
		return 0, cmp.Or(err, errors.New("the receiver closed the connection"))
	default:
	}
	if !hurry && s.bytes < syslogBytes && time.Since(s.opened) < syslogLife {
		return s.sends, nil
	}
	defer s.close()
	defer s.abortWith(ctx)()
	err := s.conn.CloseWrite()
	if err == nil {
		err = <-s.ended
	}
	if err != nil {
		return 0, fmt.Errorf("the receiver did not read to the end of the connection and close it: %w", err)
	}
	return 0, nil
}

func (s *syslog) close() {
	if s.syslogConn != nil {
		_ = s.conn.Close() // What it had not settled is resent.
		s.syslogConn = nil
	}
}
