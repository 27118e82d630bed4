package admin

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/waybill-proxy/waybill/proxy/node"
)

const (
	maxRequestBytes = 256 << 20
	// lastCallsGrace is how long calls under way may delay the server's end.
	lastCallsGrace = time.Second
)

// Serve answers commands on n's socket until stop is called.
func Serve(n *node.Node) (stop func(), err error) {
	listener, err := ListenUnix(n.Paths.Socket())
	if err != nil {
		return nil, err
	}

	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/{name...}", func(w http.ResponseWriter, r *http.Request) {
		if Actor(r.Context()) == "" {
			http.Error(w, "only the server's own user and root may operate it", http.StatusForbidden)
			return
		}
		request, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
		if err != nil {
			http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
			return
		}
		// The head goes first, so a client that never saw it knows that nothing was done.
		w.Header().Set("Content-Type", "application/jsonl")
		out := flushed{w}
		if _, err := out.Write(nil); err == nil {
			writeAnswer(r.Context(), n, r.PathValue("name"), request, out)
		}
	})
	server := &http.Server{Handler: mux, ConnContext: withPeer}
	go func() { _ = server.Serve(listener) }() // It ends when stop closes it.
	return func() {
		_ = os.Remove(n.Paths.Socket())
		ctx, cancel := context.WithTimeout(context.Background(), lastCallsGrace)
		defer cancel()
		_ = server.Shutdown(ctx) // Close ends what is left.
		_ = server.Close()
	}, nil
}

// withPeer names the user at the other end of conn as the actor, if it is the
// server's own user or root.
func withPeer(ctx context.Context, conn net.Conn) context.Context {
	if raw, err := conn.(*net.UnixConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // Without an actor, every request is refused.
			if uid, err := peerUID(int(fd)); err == nil && (uid == 0 || uid == os.Geteuid()) {
				ctx = WithActor(ctx, userName(uid))
			}
		})
	}
	return ctx
}

type flushed struct{ w http.ResponseWriter }

func (f flushed) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}
