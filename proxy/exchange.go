package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/proxy/upstream"
	"github.com/waybill-proxy/waybill/receipts"
)

// An exchange is one request or one tunnel, from its arrival to its receipt.
// It ends with conclude, which writes the receipt, and then release.
type exchange struct {
	chain.Exchange
	server      *Server
	client      *client
	credentials credentials
	regime      *regime
	ctx         context.Context
	cancel      context.CancelCauseFunc
	// parent is set on a request that Waybill makes for another.
	parent *exchange
	// tell passes a denial to a client that does not speak HTTP.
	tell func(*denial.Error)

	id receipts.ID
	// path is as much of the target as may be recorded.
	path    string
	upgrade []string
	hop     review.Hop
	body    requestBody
	facts   upstream.Facts
	conn    *upstream.Conn
	// response is the upstream's own, and mask the secret to hide in it.
	response io.Closer
	mask     string
	cleanup  []func()
	// stale is set when a reused connection died under a request that is safe to repeat.
	stale bool
	// retrying is set once a connection has proved useless before the first byte.
	retrying bool
	// informing keeps 1xx responses from coming after the final one has begun.
	informing sync.Mutex
	informed  bool

	// recorded is set once an intent may be in the log, and answered once the
	// upstream's response has begun.
	begun, recorded, answered, concluded bool
	// written is set before the first byte leaves, and left once it has.
	written, left    atomic.Bool
	sent, received   atomic.Int64
	spliced, stirred atomic.Bool
	// poured is set once all that a tunnel's client sent has passed, with its end.
	poured atomic.Bool
	// throttled counts the directions that wait for the client's allowance.
	throttled atomic.Int32
	reserved  atomic.Int64

	// mu guards what the watcher and cut use. Only the exchange's own
	// goroutine writes grant and reply, so it may read them without the lock.
	mu         sync.Mutex
	grant      *grant
	reply      reply
	carrier    *upstream.Conn
	streams    []net.Conn
	delivering bool
	halfClosed bool
	released   bool
	quietSince time.Time
}

// A reply is the client's side of an HTTP exchange.
type reply interface {
	// bodyAtHand reports that the whole request body can be read with no wait.
	bodyAtHand() bool
	inform(status int, header http.Header)
	// begin prepares the head, which goes out with the first write or end.
	begin(resp *http.Response)
	write(p []byte) error
	end(p []byte, trailer http.Header) error
	// abort makes the response look broken to the client.
	abort()
	readDeadline(t time.Time)
	// interrupt and hungUp may be called from any goroutine.
	interrupt(writesToo bool)
	hungUp() bool
}

var longAgo = time.Unix(1, 0)

func deadline(d time.Duration) time.Time { return time.Now().Add(d) }

// maxMethod bounds what a client can put in a record as its method.
const maxMethod = 32

// begin starts an exchange. r is nil unless the client speaks HTTP.
func (c *client) begin(method string, r reply, who credentials) *exchange {
	x := c.server.newExchange(c, who, c.server.inForce.Load())
	x.reply, x.begun = r, true
	x.Record.Method, x.Record.ClientAddress = method[:min(len(method), maxMethod)], who.address
	c.server.exchanges.add(x)
	return x
}

func (s *Server) newExchange(c *client, who credentials, r *regime) *exchange {
	x := &exchange{server: s, client: c, credentials: who, regime: r, id: receipts.NewID()}
	x.ctx, x.cancel = context.WithCancelCause(context.Background())
	x.Gate, x.Policy = x, r.policy
	x.Record = &receipts.Record{Kind: receipts.KindReceipt, ID: x.id, PolicyVersion: r.policy.Version, PolicyDigest: r.policy.Digest}
	return x
}

// head notes where the exchange is headed, if that is known.
func (x *exchange) head(origin policy.Origin) {
	if x.Origin = origin; origin.Host != "" {
		x.Record.RequestedOrigin = origin.String()
	}
}

func (x *exchange) destination() upstream.Destination {
	return upstream.Destination{Origin: x.Origin, Binding: x.Binding}
}

// attach hands the connections that are about to carry bytes to cut. It fails
// if the exchange was cut first, so that one or the other always sees them.
func (x *exchange) attach(carrier *upstream.Conn, streams ...net.Conn) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.ctx.Err() != nil {
		return context.Cause(x.ctx)
	}
	connected := *x.grant
	connected.facts = x.facts
	x.grant, x.carrier, x.streams, x.quietSince = &connected, carrier, streams, time.Time{}
	return nil
}

func (x *exchange) detach() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.carrier, x.streams = nil, nil
}

// mute notes that the client can no longer be given a denial.
func (x *exchange) mute() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.reply, x.tell = nil, nil
}

func asDenial(err error) (*denial.Error, bool) { return errors.AsType[*denial.Error](err) }

// cause returns the denial for err, or for the cut that brought err about.
// It is nil if there was neither.
func (x *exchange) cause(err error) *denial.Error {
	if x.ctx.Err() != nil {
		err = context.Cause(x.ctx)
	}
	if err == nil {
		return nil
	}
	if _, ok := asDenial(err); !ok {
		x.server.config.Logger.Error().Err(err).Str("receipt", string(x.Record.ID)).Msg("a check failed, so the request was denied")
	}
	own := *denial.From(err) // errors may be shared, and receipts are not
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.halfClosed && own.Cause == denial.ResponseIncomplete {
		own = *errClientGone // the server was told of it, and gave up
	}
	return &own
}

// cutShort returns what cut a stream that its client was free to end: a tunnel,
// or an upload that has had its answer.
func (x *exchange) cutShort() *denial.Error {
	if refusal := x.cause(nil); refusal != nil && refusal.Cause != denial.ClientDisconnected {
		return refusal
	}
	return nil
}

var errReleased = denial.ClientLeft.Hintf("the exchange has ended")

// release gives up all that the exchange holds.
func (x *exchange) release() {
	x.mu.Lock()
	again := x.released
	x.released = true
	x.mu.Unlock()
	if again {
		return
	}
	for _, f := range x.cleanup {
		f()
	}
	x.cancel(errReleased)
	if x.response != nil {
		_ = x.response.Close()
	}
	x.releaseConn()
	if n := x.reserved.Swap(0); n > 0 {
		x.server.memory.release(x.Caller.Principal, n)
	}
	x.server.exchanges.remove(x)
}

func (x *exchange) releaseConn() {
	if x.detach(); x.conn != nil {
		x.conn.Release(x.server.config.Now())
		x.conn = nil
	}
}
