package manifest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/waybill-proxy/waybill/proxy/attest"
	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

// An observation is what one peer said, once, to one caller's credentials.
type observation struct {
	// left is when its first request was about to leave, by the monotonic clock.
	// It is zero until then, and Plugin.starting guards it. at is for receipts.
	left, at time.Time
	audience uint16
	// done is closed once the rest is set.
	done       chan struct{}
	ok         bool
	peer       chain.PeerFacts
	pages      []*page
	deployment *attest.Deployment
}

func (p *Plugin) newObservation(x *chain.Exchange, peer chain.PeerFacts) *observation {
	return &observation{at: p.config.Review.Now(), audience: audienceOf(x.Request), peer: peer}
}

// A viewpoint is a digest of all that could change what a server lists.
type viewpoint [sha256.Size]byte

func viewpointOf(x *chain.Exchange, peer chain.PeerFacts) viewpoint {
	text := make([]byte, 0, 1024)
	add := func(parts ...string) {
		for _, part := range parts {
			text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
		}
	}
	add(x.Binding.Fingerprint, string(x.Origin.Host), x.Request.RequestURI, x.Caller.Principal, x.Caller.Tenant, x.Caller.RunID, peer.Key, peer.Identity)
	address := peer.Address.As16()
	text = append(text, address[:]...)
	names := make([]string, 0, 16)
	for name := range x.Request.Header {
		if !aboutOneCall(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	for _, name := range names {
		for _, value := range x.Request.Header[name] {
			add(name, value)
		}
	}
	if x.RPC.Revision.Modern() {
		text = append(text, clientMeta(x).JSON()...)
	}
	return sha256.Sum256(text)
}

// audienceOf marks a request's credentials, in too few bits to recover them from.
func audienceOf(r *http.Request) uint16 {
	sum := sha256.Sum256([]byte(r.RequestURI + "\n" + r.Header.Get("Authorization") + "\n" + r.Header.Get("X-Api-Key")))
	return binary.BigEndian.Uint16(sum[:])
}

// observe returns what peer says now. Calls from one viewpoint share a fetch
// that leaves after each has done its waiting, and so is as fresh as its own
// would be. One that is up to reuse older will also do.
func (p *Plugin) observe(ctx context.Context, x *chain.Exchange, peer chain.Peer, reuse time.Duration) (*observation, error) {
	facts := peer.Facts()
	key := viewpointOf(x, facts)
	begin := func() *observation {
		o := p.newObservation(x, facts)
		o.done = make(chan struct{})
		return o
	}
	p.starting.Lock()
	o, _ := p.observations.Get(key)
	share := o != nil && o.serves(x.Departed)
	if o != nil && !share && reuse > 0 {
		drifted, _ := p.drifted.Get(x.Origin)
		share = o.serves(drifted) && p.config.Review.Now().Sub(o.at) < reuse
	}
	if !share {
		o = begin()
		p.observations.Put(key, o, observationBytes)
	}
	p.starting.Unlock()
	if share {
		if !o.over() {
			select {
			case <-ctx.Done():
				return nil, context.Cause(ctx)
			case <-o.done:
			}
		}
		// A failure is not shared: it may have been the other call's alone.
		if o.ok {
			return o, nil
		}
		o = begin()
	}
	defer close(o.done)
	leaving := func(context.Context, *policy.Caller, *policy.Policy) error {
		p.starting.Lock()
		defer p.starting.Unlock()
		if o.left.IsZero() {
			o.left = time.Now()
		}
		return nil
	}
	err := p.fill(ctx, x, o, func(ctx context.Context, header http.Header, body []byte) (*http.Response, error) {
		req := &http.Request{Method: http.MethodPost, URL: x.Request.URL, Header: header, Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body))}
		return peer.Ask(ctx, receipts.PurposeContractCheck, req, leaving)
	})
	size := observationBytes
	for _, page := range o.pages {
		size += page.weight()
	}
	// It is weighed again now that it holds pages, unless a newer one has its place.
	p.starting.Lock()
	defer p.starting.Unlock()
	if latest, _ := p.observations.Get(key); latest == o {
		p.observations.Put(key, o, size)
	}
	return o, err
}

// observationBytes is roughly what an observation takes without its pages.
const observationBytes = 512

func (o *observation) over() bool {
	select {
	case <-o.done:
		return true
	default:
		return false
	}
}

// serves reports whether o is, or may yet be, as fresh as a fetch made at some time.
func (o *observation) serves(since time.Time) bool {
	if o.over() {
		return o.ok && o.left.After(since)
	}
	return o.left.IsZero() || o.left.After(since)
}

// survey observes the server before the call has a connection. It decides what
// to ask a reviewer, and never that a call may be sent.
func (p *Plugin) survey(ctx context.Context, x *chain.Exchange, next chain.Next) (*observation, error) {
	o := p.newObservation(x, chain.PeerFacts{})
	return o, p.fill(ctx, x, o, func(ctx context.Context, header http.Header, body []byte) (*http.Response, error) {
		fork := x.Fork(receipts.PurposeContractCheck)
		fork.Request.Header, fork.Record.Tool = header.Clone(), ""
		fork.SetBody(body)
		notePeer(fork, &o.peer)
		return next(ctx, fork)
	})
}

func notePeer(x *chain.Exchange, facts *chain.PeerFacts) {
	x.Confirm = append(x.Confirm, func(_ context.Context, peer chain.Peer) error {
		*facts = peer.Facts()
		return nil
	})
}

var errSlowList = denial.ContractUnavailable.Hintf("the call was not sent, because the server took longer than limits.message_seconds to list its tools")

func (p *Plugin) fill(ctx context.Context, x *chain.Exchange, o *observation, ask asker) (err error) {
	ctx, stop := context.WithTimeoutCause(ctx, x.Policy.Limits.Message, errSlowList)
	defer stop()
	if o.pages, err = p.catalogue.fetch(ctx, x, ask); err != nil {
		return unavailable(err)
	}
	o.deployment, err = p.attestation(ctx, x, o.peer)
	o.ok = err == nil
	return err
}

// capability returns what o shows of one tool.
func (p *Plugin) capability(x *chain.Exchange, o *observation, tool string) *capability {
	live := &capability{
		server:        review.ManifestServer{Name: x.Binding.Name(), Identity: identityOf(x, o.peer), Origin: x.Record.RequestedOrigin, Route: o.peer.Route},
		policyVersion: x.Policy.Version,
	}
	if live.server.Version = o.pages[0].version; live.server.Version == "" {
		live.server.Version, _ = p.versions.Get(x.Origin)
	}
	live.tool, live.absence = p.catalogue.find(o.pages, tool)
	live.attested(o.deployment, tool)
	return live
}
