package gateway

import (
	"context"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/waybill-proxy/waybill/proxy"
	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/confine"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/resolver"
)

const (
	runsSocket = "runs.sock"
	// updatePatience is how long a reload waits for a run, whose launcher may be stopped.
	updatePatience = 5 * time.Second
	acceptPause    = 100 * time.Millisecond
)

// Link returns the link by which the run that has token attaches to this host's server.
func Link(paths node.Paths, token string, apply func(confine.Plan) ([]confine.Socket, error)) *confine.Link {
	dial := func(ctx context.Context) (*net.UnixConn, error) { return admin.DialUnix(ctx, paths.In(runsSocket)) }
	return &confine.Link{Token: token, Dial: dial, Apply: apply}
}

// A run is a confined run whose sockets this server serves.
type run struct {
	channel *confine.Channel[confine.LinkMessage]
	// updates takes a channel to close once the policy in force has been applied.
	updates chan chan struct{}
	ended   chan struct{}
}

func (g *gateway) listenToRuns() error {
	l, err := admin.ListenUnix(g.node.Paths.In(runsSocket))
	if err != nil {
		return err
	}
	g.node.Go(func(ctx context.Context) {
		context.AfterFunc(ctx, func() { _ = l.Close() })
		for ctx.Err() == nil {
			conn, err := l.AcceptUnix()
			if err == nil {
				g.node.Go(func(ctx context.Context) { g.serveRun(ctx, conn) })
			} else if ctx.Err() == nil {
				time.Sleep(acceptPause)
			}
		}
	})
	return nil
}

// serveRun serves a run's sockets until its launcher leaves or the server stops.
func (g *gateway) serveRun(ctx context.Context, conn *net.UnixConn) {
	r := &run{confine.NewChannel[confine.LinkMessage](conn), make(chan chan struct{}, 1), make(chan struct{})}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(ctx, r.channel.Close)
	hello, _, err := r.channel.Receive()
	if err != nil || hello.Token == "" {
		return
	}
	g.mu.Lock()
	g.runs[r] = true
	g.mu.Unlock()
	defer func() {
		close(r.ended)
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.runs, r)
	}()

	doors := doors{
		names: g.names(hello.Token),
		stream: func(role confine.Role, l net.Listener) {
			door := proxy.Door{Token: hello.Token}
			if role == confine.Transparent {
				door.Transparent = g.destination(localAddress)
			}
			_ = g.node.Proxy.Serve(l, door) // It ends only when l is closed.
		},
	}
	applied := make(chan struct{}, 1)
	go func() {
		defer stop()
		for {
			_, sockets, err := r.channel.Receive()
			if err != nil || doors.serve(ctx, sockets) != nil {
				return
			}
			applied <- struct{}{}
		}
	}()
	var open []uint16
	for done := make(chan struct{}); ; {
		ports := slices.DeleteFunc(slices.Clone(g.standIns.Load().ports), func(port uint16) bool { return slices.Contains(open, port) })
		p := g.node.Proxy.Policy()
		plan := confine.Plan{Secrets: p.SecretFiles, Files: p.Files, Ports: ports, Reserved: g.node.Proxy.ReservedPorts(), Renew: open == nil}
		open = append(open, ports...)
		if r.channel.Send(confine.LinkMessage{Plan: &plan}) != nil {
			return
		}
		select {
		case <-applied:
			close(done)
		case <-ctx.Done():
			return
		}
		select {
		case done = <-r.updates:
		case <-ctx.Done():
			return
		}
	}
}

// updateRuns returns once each run has the new policy's ports and has lost sight of its secrets.
func (g *gateway) updateRuns() {
	g.mu.Lock()
	runs := slices.Collect(maps.Keys(g.runs))
	g.mu.Unlock()
	var waiting sync.WaitGroup
	for _, r := range runs {
		waiting.Go(func() {
			done := make(chan struct{})
			select {
			case r.updates <- done:
			default: // One is queued already, and will read the policy when its turn comes.
			}
			select {
			case <-done:
			case <-r.ended:
			case <-time.After(updatePatience):
				g.node.Logger.Warn().Msg("a confined run is stopped, and takes up the new policy's ports and secrets when it continues")
			}
		})
	}
	waiting.Wait()
}

// doors says who serves the sockets of a run's network.
type doors struct {
	names  resolver.Service
	stream func(confine.Role, net.Listener)
}

// serve takes over sockets, and serves them until ctx ends.
func (d doors) serve(ctx context.Context, sockets []confine.Socket) (err error) {
	for _, socket := range sockets {
		if opened, failed := d.start(socket); failed != nil {
			err = failed
		} else {
			context.AfterFunc(ctx, func() { _ = opened.Close() })
		}
	}
	return err
}

func (d doors) start(socket confine.Socket) (io.Closer, error) {
	if socket.Role == confine.DNSPackets {
		conn, err := socket.PacketConn()
		if err == nil {
			go d.names.ServePackets(conn)
		}
		return conn, err
	}
	l, err := socket.Listener()
	switch {
	case err != nil:
	case socket.Role == confine.DNSStream:
		go d.names.Serve(l)
	default:
		go d.stream(socket.Role, l)
	}
	return l, err
}
