package node

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/waybill-proxy/waybill/proxy/problem"
)

// A Service is a part of a running server beside the proxy, such as the
// console or an exporter. It is called once n.Proxy is set and before the
// proxy listens. It does nothing if the policy does not ask for it, and
// otherwise sets itself going with Listen, ListenHTTP, Go and OnReload.
type Service func(n *Node) error

// Go runs work until the proxy has drained. The server waits for it to return
// before it closes the log.
func (n *Node) Go(work func(ctx context.Context)) {
	n.workers.Go(func() { work(n.background) })
}

// Listen opens the TCP port that the policy's key names, or takes it from
// systemd. The proxy never dials it. It is closed with the server.
func (n *Node) Listen(key, address string) (net.Listener, error) {
	l, err := n.listen(address)
	if n.onDemand && errors.Is(err, syscall.EADDRINUSE) {
		if l, err = net.Listen("tcp", "127.0.0.1:0"); err == nil {
			n.Logger.Warn().Msgf("%s: %s is taken, so this server uses %s", key, address, l.Addr())
		}
	}
	if err != nil {
		return nil, problem.Hint(err, "free that address, or change `%s` in %s", key, n.Paths.Policy)
	}
	n.Proxy.Reserve(l.Addr())
	n.Go(func(ctx context.Context) {
		<-ctx.Done()
		_ = l.Close() // Its user may have closed it already.
	})
	n.mu.Lock()
	defer n.mu.Unlock()
	n.addresses[key] = l.Addr().String()
	return l, nil
}

func (n *Node) listen(address string) (net.Listener, error) {
	wanted, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, err
	}
	for i, file := range n.inherited {
		l, err := net.FileListener(file)
		if err != nil {
			continue // Not a stream socket.
		}
		if got, ok := l.Addr().(*net.TCPAddr); ok && sameSocket(got, wanted) {
			n.inherited = slices.Delete(n.inherited, i, i+1)
			return l, file.Close()
		}
		_ = l.Close() // Only our copy of it.
	}
	return net.ListenTCP("tcp", wanted)
}

func sameSocket(a, b *net.TCPAddr) bool {
	everywhere := func(ip net.IP) bool { return ip == nil || ip.IsUnspecified() }
	return a.Port == b.Port && (a.IP.Equal(b.IP) || everywhere(a.IP) && everywhere(b.IP))
}

// refuseUnused fails if systemd passed a socket that no key of the policy took.
func refuseUnused(inherited []*os.File) error {
	if len(inherited) == 0 {
		return nil
	}
	name := inherited[0].Name()
	if l, err := net.FileListener(inherited[0]); err == nil {
		name = l.Addr().String()
		_ = l.Close()
	}
	return problem.Hint(problem.Usagef("systemd passed the socket %s, which the policy does not name", name),
		"give ListenStream in the socket unit the same address as `listen`")
}

// ListenHTTP serves handler on the port that the policy's key names.
func (n *Node) ListenHTTP(key, address string, handler http.Handler) error {
	l, err := n.Listen(key, address)
	if err == nil {
		n.ServeOn(l, handler)
	}
	return err
}

// ServeOn serves handler on l until the server stops.
func (n *Node) ServeOn(l net.Listener, handler http.Handler) {
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       2 * time.Minute,
		BaseContext:       func(net.Listener) context.Context { return n.background },
		ErrorLog:          log.New(n.Logger.With().Stringer("listener", l.Addr()).Logger(), "", 0),
	}
	n.Go(func(ctx context.Context) {
		context.AfterFunc(ctx, func() { _ = server.Close() })
		if err := server.Serve(l); ctx.Err() == nil {
			n.Fail(fmt.Errorf("serve %s: %w", l.Addr(), err))
		}
	})
}

// Address is where the listener of a policy key was opened, or "".
func (n *Node) Address(key string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.addresses[key]
}

// Provide keeps a service's value for its endpoints, which call Find.
func Provide[T any](n *Node, value *T) { n.provided.Store((*T)(nil), value) }

// Find returns what Provide kept, or nil if that service is not running.
func Find[T any](n *Node) *T {
	kept, _ := n.provided.Load((*T)(nil))
	value, _ := kept.(*T)
	return value
}
