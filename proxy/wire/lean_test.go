package wire

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/waybill-proxy/waybill/fixtures/testkit"
)

func socketPair(t *testing.T) (near, far net.Conn) {
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	near, far = testkit.Must(net.Dial("tcp", listener.Addr().String()))(t), testkit.Must(listener.Accept())(t)
	t.Cleanup(func() { _ = errors.Join(near.Close(), far.Close()) })
	return near, far
}

func leanPair(t *testing.T, early string) (near, far net.Conn) {
	near, far = socketPair(t)
	return Lean(Prefixed(near, []byte(early))), Lean(far)
}

func TestALeanConnectionCarriesMoreThanItsBuffersAndThenItsEnd(t *testing.T) {
	near, far := leanPair(t, "early")
	sent := bytes.Repeat([]byte("0123456789"), 2<<20)
	go func() {
		if n, err := far.Write(sent); n != len(sent) || err != nil {
			t.Errorf("wrote %d bytes: %v", n, err)
		}
		CloseWrite(far)
	}()
	if got := testkit.Must(io.ReadAll(near))(t); !bytes.Equal(got, append([]byte("early"), sent...)) {
		t.Errorf("read %d bytes that differ from those sent", len(got))
	}
}

func TestALeanConnectionReportsDeadlinesResetsAndItsClosing(t *testing.T) {
	near, far := leanPair(t, "")
	fails := func(want error) {
		t.Helper()
		if _, err := near.Read(make([]byte, 1)); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	testkit.Check(t, near.SetReadDeadline(time.Now().Add(time.Millisecond)))
	fails(os.ErrDeadlineExceeded)
	testkit.Check(t, near.SetReadDeadline(time.Time{}))
	Reset(far)
	fails(syscall.ECONNRESET)
	if _, err := near.Write([]byte("x")); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("a write after a reset gave %v", err)
	}
	CloseSocket(near)
	fails(net.ErrClosed)
}
