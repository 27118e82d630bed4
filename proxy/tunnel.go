package proxy

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/wire"
	"github.com/waybill-proxy/waybill/receipts"
)

// tunnel carries an opaque stream, checked by address and, for TLS, by SNI.
// The client is told to go ahead only once the intent is durable, so that a
// failure reaches it as a status.
func (x *exchange) tunnel(accept func() error) {
	x.Record.Inspection = receipts.Tunnel
	far, err := x.regime.network.Open(x.ctx, x.destination(), &x.facts)
	if err != nil {
		x.refuse(err)
		return
	}
	near, err := x.prepareTunnel(far, accept)
	if err != nil {
		_ = far.Close()
		x.refuse(err)
		return
	}
	x.splice(near, far)
}

func (x *exchange) prepareTunnel(far net.Conn, accept func() error) (near net.Conn, err error) {
	if err := x.recordIntent(); err != nil {
		return nil, err
	}
	if refusal := x.stillAllowed(x.grant, false); refusal != nil {
		return nil, refusal
	}
	x.mute()
	if accept() != nil {
		return nil, denial.ClientLeft.Hintf("the client left before the tunnel was open")
	}
	c := x.client
	near = c.rest()
	if err := x.attach(nil, near, far); err != nil {
		return nil, err
	}
	if x.Binding.Scheme == policy.HTTPS {
		c.allow(x.Policy.Limits.RequestHead)
		var name string
		if name, near, err = wire.ServerName(near); err != nil {
			return nil, denial.ProtocolNotAllowed.Hintf("binding %s is for TLS, but %v", x.Binding.Name(), err)
		}
		if _, literal := x.Origin.Host.Addr(); !sameHost(name, x.Origin.Host) && (name != "" || !literal) {
			return nil, x.hostMismatch("SNI", name)
		}
	}
	if refusal := x.stillAllowed(x.grant, true); refusal != nil {
		return nil, refusal
	}
	x.Record.Status = http.StatusOK
	return near, nil
}

// learnTunnel carries a learning client's stream that is neither TLS nor HTTP.
func (x *exchange) learnTunnel() {
	if refusal := x.admit(); refusal != nil {
		x.refuse(refusal)
		return
	}
	x.tunnel(func() error { return nil })
}

// splice relays both ways until both have ended, and then ends the exchange
// and the client. It returns at once: new goroutines hold less stack than the
// one that got this far.
func (x *exchange) splice(near, far net.Conn) {
	c := x.client
	c.reader.Return()
	c.handedOver, c.reader, x.Request = true, nil, nil
	_ = near.SetDeadline(time.Time{})
	var ended atomic.Int32
	var spilt atomic.Bool
	relay := func(to, from net.Conn, count *atomic.Int64) {
		r := &wire.Relay{To: to, From: from}
		r.Admit = func(piece []byte) ([]byte, error) {
			piece = x.portionOf(piece)
			return piece, x.carry(count, len(piece))
		}
		r.Done = func(readErr, writeErr error) {
			// Many clients end with a reset, which is a failure only if it costs them bytes.
			broke := readErr != nil || writeErr != nil
			spills := broke && !x.poured.Load() && wire.SocketOf(far).Backlog()
			if from == far && readErr != nil && ended.Load() == 0 || to == far && writeErr != nil && spills {
				x.cut(denial.ResponseIncomplete.Hintf("the stream with %s broke", x.Origin))
			} else if broke {
				spilt.CompareAndSwap(false, spills)
				x.cut(errClientGone)
			} else if from == near {
				x.poured.Store(true)
			}
			if ended.Add(1) == 2 {
				x.endSplice(far, spilt.Load())
			}
		}
		r.Start()
	}
	x.answered = true
	x.spliced.Store(true)
	relay(far, near, &x.sent)
	relay(near, far, &x.received)
}

// AwaitUploads lets the tunnels of the run with this token pass on what their
// clients have written, as the kernel would for a program that has exited.
func (s *Server) AwaitUploads(ctx context.Context, token string) {
	ctx, cancel := context.WithTimeout(ctx, s.Policy().Limits.Drain)
	defer cancel()
	// A tunnel that brings nothing for this long has a client that lives on.
	const lull = 250 * time.Millisecond
	open := slices.DeleteFunc(s.exchanges.all(), func(x *exchange) bool { return !x.spliced.Load() || x.credentials.token != token })
	var before int64
	for stirred := time.Now(); time.Since(stirred) < lull && ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		if open = slices.DeleteFunc(open, func(x *exchange) bool { return x.poured.Load() || x.ctx.Err() != nil }); len(open) == 0 {
			return
		}
		sent, waiting := int64(0), false
		for _, x := range open {
			sent, waiting = sent+x.sent.Load(), waiting || !wire.SocketOf(x.client.socket).Quiet()
		}
		if waiting || sent != before {
			stirred, before = time.Now(), sent
		}
	}
}

func (x *exchange) endSplice(far net.Conn, spilt bool) {
	if spilt {
		x.conclude(x.cause(nil))
	} else {
		x.conclude(x.cutShort())
	}
	x.release()
	_ = far.Close()
	x.client.close()
}
