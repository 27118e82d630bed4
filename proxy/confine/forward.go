package confine

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/waybill-proxy/waybill/proxy/wire"
)

// A Forward carries connections from a loopback port on one side of the
// confinement to a loopback port on the other.
type Forward struct {
	From uint16 `json:"from"`
	To   uint16 `json:"to"`
}

// ParseForward reads PORT or FROM:TO.
func ParseForward(text string) (Forward, error) {
	first, second, two := strings.Cut(text, ":")
	if !two {
		second = first
	}
	from, fromErr := strconv.ParseUint(first, 10, 16)
	to, toErr := strconv.ParseUint(second, 10, 16)
	if fromErr != nil || toErr != nil || from == 0 || to == 0 {
		return Forward{}, fmt.Errorf("%q is not PORT or FROM:TO, with ports from 1 to 65535", text)
	}
	return Forward{uint16(from), uint16(to)}, nil
}

// dialLoopback reaches a server that listens on either loopback address.
func dialLoopback(port uint16) (net.Conn, error) {
	conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port)})
	if err != nil {
		return net.Dial("tcp", fmt.Sprint("[::1]:", port))
	}
	return conn, nil
}

// Relay joins each connection of l to the one that dial makes for it, until l is closed.
func Relay(l net.Listener, dial func(net.Conn) (net.Conn, error)) {
	for {
		near, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(redialPause) // Out of descriptors, for now.
			continue
		}
		go func() {
			defer near.Close()
			far, err := dial(near)
			if err != nil {
				return
			}
			defer far.Close()
			sent, received := pour(far, near), pour(near, far)
			<-sent
			<-received
		}()
	}
}

// pour starts to copy until from ends, and passes that end on.
func pour(to, from net.Conn) <-chan struct{} {
	ended := make(chan struct{})
	r := &wire.Relay{To: to, From: from, Done: func(readErr, writeErr error) {
		if readErr != nil || writeErr != nil {
			wire.Reset(to)
		}
		close(ended)
	}}
	r.Start()
	return ended
}
