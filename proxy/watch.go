package proxy

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/upstream"
	"github.com/waybill-proxy/waybill/proxy/wire"
)

// One goroutine watches every exchange, so that none needs a timer or a
// background reader of its own. It looks for silence and departed clients at
// each tick, and for what has expired once a second.
const (
	watchTick      = 250 * time.Millisecond
	ticksPerSecond = int64(time.Second / watchTick)
)

func (s *Server) watch() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	s.ticks.Store(1)
	watching.Go(func() {
		ticker := time.NewTicker(watchTick)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			now, silence := time.Now(), s.Policy().Limits.Silence
			for _, x := range s.exchanges.all() {
				if refusal := x.inspect(now, silence); refusal != nil {
					x.cut(refusal)
				}
			}
			if tick := s.ticks.Add(1); tick%ticksPerSecond == 0 {
				s.dismissIdle(tick - int64(silence/watchTick))
				s.recheckAll()
				s.recordCountedDenials()
				s.pool.Sweep(s.config.Now())
				s.quotas.forget()
			}
		}
	})
	return func() { cancel(); watching.Wait() }
}

// dismissIdle closes the connections that have had no request since before a tick.
func (s *Server) dismissIdle(before int64) {
	for _, c := range s.clients.all() {
		if since := c.waitingSince.Load(); since != 0 && since < before {
			c.dismiss(false)
		}
	}
}

// inspect returns why a quiet exchange should be cut, if it should.
func (x *exchange) inspect(now time.Time, silence time.Duration) *denial.Error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.stirred.Swap(false) || x.throttled.Load() > 0 || x.quietSince.IsZero() {
		x.quietSince = now
		return nil
	}
	// A wait for a reviewer or for a turn has limits of its own.
	if (x.carrier != nil || x.streams != nil || x.delivering) && now.Sub(x.quietSince) >= silence {
		return denial.UpstreamTimeout.Hintf("nothing passed either way for %s, which is limits.silence_seconds", silence)
	}
	if x.reply == nil || x.released || x.halfClosed || !x.reply.hungUp() {
		return nil
	}
	// The client has left, or only half closed. As on a direct connection, that
	// is for the server to make sense of, if it can be told.
	if x.carrier != nil && !x.carrier.Multiplexed() {
		if x.halfClosed = x.left.Load() && x.carrier.HalfClose(); x.halfClosed {
			x.quietSince = now
		}
	} else if x.carrier != nil || x.grant != nil && x.grant.binding.MCP != nil {
		return x.departure()
	}
	return nil
}

// underway reports whether any of the client's bytes may have left.
func (x *exchange) underway() bool { return x.written.Load() || x.spliced.Load() }

func (x *exchange) departure() *denial.Error {
	if x.underway() {
		return errClientGone
	}
	return denial.ClientLeft.Hintf("the client left before the request was sent")
}

func (x *exchange) clientLeft() { x.cut(x.departure()) }

// clientGone reports whether the client for which x is made has hung up.
func (x *exchange) clientGone() bool {
	if x.parent != nil {
		return x.parent.clientGone()
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.released || x.reply.hungUp()
}

// cut stops the exchange from any goroutine. Once it has returned, no request
// starts to leave, and a stream sends no more.
func (x *exchange) cut(why *denial.Error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.released {
		return
	}
	first := x.ctx.Err() == nil
	x.cancel(why)
	// Cancelling a stream is enough, unless its head may be just about to leave
	// with no right to. One client's leaving must not break the streams of others.
	departed := why.Cause == denial.ClientLeft || why.Cause == denial.ClientDisconnected
	if x.carrier != nil && (!x.carrier.Multiplexed() || !x.left.Load() && !departed) {
		x.carrier.Close()
	}
	for _, stream := range x.streams {
		if departed && x.poured.Load() {
			wire.CloseSocket(stream) // a reset would drop what the server has yet to read
		} else {
			wire.Reset(stream)
		}
	}
	// The first cut leaves the client able to hear why.
	if x.reply != nil {
		x.reply.interrupt(x.delivering && (first || denial.UpstreamTimeout.In(why)))
	}
}

// A grant is what an exchange was allowed on. It never changes.
type grant struct {
	query   policy.Query
	binding *policy.Binding
	facts   upstream.Facts
}

func (g *grant) ask(p *policy.Policy) (policy.Match, *denial.Error) {
	if g.query.Method == "" {
		return p.Connect(g.query)
	}
	return p.Decide(g.query)
}

// recheckAll cuts every exchange that has lost its right, and returns them.
func (s *Server) recheckAll() (cut []*exchange) {
	for _, x := range s.exchanges.all() {
		x.mu.Lock()
		g, connected := x.grant, x.carrier != nil || x.streams != nil
		x.mu.Unlock()
		if g == nil {
			continue // it has yet to be judged, and is rechecked before it sends
		}
		if refusal := x.stillAllowed(g, connected); refusal != nil {
			if refusal.Cause == denial.ClientNotAllowed && x.abandoned() {
				refusal = x.departure() // a run's streams outlive its command by a moment
			} else if refusal == errNoRun && x.underway() {
				refusal = errRunEnded // it was allowed, and has left
			}
			x.cut(refusal)
			cut = append(cut, x)
		}
	}
	return cut
}

// abandoned reports that the client has hung up, and left nothing for a tunnel to pass on.
func (x *exchange) abandoned() bool {
	return wire.SocketOf(x.client.socket).HungUp() && (!x.spliced.Load() || x.poured.Load())
}

// receiptPatience bounds the wait for cut exchanges to wind up.
const receiptPatience = time.Second

// awaitReceipts lets cut exchanges write their receipts, so that the record of
// a run's end counts them.
func (s *Server) awaitReceipts(cut []*exchange) {
	giveUp := deadline(receiptPatience)
	for _, x := range cut {
		for s.exchanges.has(x) && time.Now().Before(giveUp) {
			time.Sleep(time.Millisecond)
		}
	}
}

var (
	errNoRun    = denial.ClientNotAllowed.Hintf("the run ended or expired while this request waited; open a new run with `waybill run` or `waybill env`")
	errRunEnded = denial.RunEnded.Hintf("the run ended or expired while this exchange was open")
)

// verdict judges a grant's request again: now, and under p.
func (x *exchange) verdict(p *policy.Policy, g *grant) (*policy.Caller, policy.Match, *denial.Error) {
	s := x.server
	if err := s.config.Review.Halted(); err != nil {
		return nil, policy.Match{}, denial.From(err)
	}
	caller, refusal := s.identify(x.ctx, p, x.credentials)
	if refusal != nil {
		if refusal.Cause == denial.CredentialsRequired && x.credentials.token != "" {
			refusal = errNoRun
		} else if refusal.Cause == denial.CredentialsRequired {
			refusal = denial.ClientNotAllowed.Hintf("%s", refusal.Hint)
		}
		return nil, policy.Match{}, refusal
	}
	if was := g.query.Caller; caller.Principal != was.Principal || caller.Tenant != was.Tenant {
		return nil, policy.Match{}, denial.ClientNotAllowed.Hintf("this client's principal or tenant changed after the request arrived")
	}
	again := grant{query: g.query}
	again.query.Caller, again.query.Now = caller, s.config.Now()
	match, refusal := again.ask(p)
	return caller, match, refusal
}

// stillAllowed returns why the policy in force would not allow what g began.
// A change that the connection already meets, such as a further pin, is no cause.
func (x *exchange) stillAllowed(g *grant, connected bool) *denial.Error {
	_, match, refusal := x.verdict(x.server.Policy(), g)
	was, is := g.binding, match.Binding
	switch {
	case refusal != nil || !connected || is.Fingerprint == was.Fingerprint:
		return refusal
	case !carriesOn(was, is):
		return denial.BindingChanged.Hintf("a reload changed how binding %s is carried or inspected", is.Name())
	}
	return g.facts.Satisfy(upstream.Destination{Origin: g.query.Origin, Binding: is})
}

// carriesOn reports whether a stream that began under was could have begun in
// the same way under is.
func carriesOn(was, is *policy.Binding) bool {
	return was.Tunnel() == is.Tunnel() && was.Route.Same(is.Route) &&
		(is.MCP == nil || was.MCP != nil) &&
		(!is.HasBodyRules() || slices.Equal(was.BodyClasses, is.BodyClasses)) &&
		(was.Credential == nil || is.Credential != nil)
}
