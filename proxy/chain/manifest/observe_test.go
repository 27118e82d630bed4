package manifest

import (
	"context"
	"errors"
	"io"
	"net/http"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

// A countingPeer lists one tool, and counts how often it is asked.
type countingPeer struct {
	key   string
	asked int
	down  bool
	// before and after, if set, run on either side of the moment at which a question leaves.
	before, after func()
}

func (p *countingPeer) Facts() chain.PeerFacts { return chain.PeerFacts{Key: p.key} }

func (p *countingPeer) Ask(ctx context.Context, _ receipts.Purpose, req *http.Request, rechecks ...chain.LastCheck) (*http.Response, error) {
	if p.before != nil {
		p.before()
	}
	for _, recheck := range rechecks {
		if err := recheck(ctx, nil, nil); err != nil {
			return nil, err
		}
	}
	if p.after != nil {
		p.after()
	}
	if p.asked++; p.down {
		return nil, errors.New("down")
	}
	body, _ := io.ReadAll(req.Body)
	m, err := mcp.ParseClient(body, 8)
	return mcp.JSONResponse(http.StatusOK, mcp.Response(m.ID, []byte(`{"tools":[{"name":"a"}]}`))), err
}

type unlimited struct{ chain.Gate }

func (unlimited) Reserve(int64) (func(), error) { return func() {}, nil }

func TestWhichCallsShareAFetch(t *testing.T) {
	rules, err := policy.Parse([]byte("bindings: [{host: mcp.test, mcp: {}}]"), ".")
	if err != nil {
		t.Fatal(err)
	}
	now := time.Now()
	reviews, err := review.New(t.Context(), review.Config{Path: filepath.Join(t.TempDir(), "review.db"), Now: func() time.Time { return now }})
	if err != nil {
		t.Fatal(err)
	}
	defer reviews.Close()
	call := func() *chain.Exchange {
		return &chain.Exchange{
			Request: &http.Request{Header: http.Header{"Authorization": {"a"}}}, Caller: &policy.Caller{Principal: "alice"},
			Policy: rules, Binding: rules.Bindings[0], RPC: &chain.RPC{}, Gate: unlimited{}, Departed: time.Now().Add(-time.Hour),
		}
	}
	later := time.Now().Add(time.Hour)
	for _, hasLeft := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			p, first, second := New(Config{Review: reviews}), &countingPeer{}, &countingPeer{}
			var joining sync.WaitGroup
			arrive := func() {
				x := call()
				x.Departed = time.Now()
				joining.Go(func() { testkit.Must(p.observe(t.Context(), x, second, 0))(t) })
				synctest.Wait()
			}
			if first.before = arrive; hasLeft {
				first.before, first.after = nil, arrive
			}
			testkit.Must(p.observe(t.Context(), call(), first, 0))(t)
			if joining.Wait(); (second.asked == 1) != hasLeft {
				t.Errorf("a call that came during a fetch made %d of its own; the fetch had left: %t", second.asked, hasLeft)
			}
		})
	}
	for _, c := range []struct {
		name      string
		firstDown bool
		reuse     time.Duration
		second    func(*chain.Exchange, *countingPeer)
		shares    bool
	}{
		{"one that had set out before the fetch left", false, 0, func(x *chain.Exchange, _ *countingPeer) { x.Request.Header.Set("Idempotency-Key", "2") }, true},
		{"one that set out after", false, 0, func(x *chain.Exchange, _ *countingPeer) { x.Departed = later }, false},
		{"one that may reuse", false, time.Minute, func(x *chain.Exchange, _ *countingPeer) { x.Departed = later }, true},
		{"another credential", false, time.Minute, func(x *chain.Exchange, _ *countingPeer) { x.Request.Header.Set("Authorization", "b") }, false},
		{"another session", false, time.Minute, func(x *chain.Exchange, _ *countingPeer) { x.Request.Header.Set(mcp.HeaderSession, "s") }, false},
		{"another principal", false, time.Minute, func(x *chain.Exchange, _ *countingPeer) { x.Caller.Principal = "bob" }, false},
		{"another peer", false, time.Minute, func(_ *chain.Exchange, p *countingPeer) { p.key = "other" }, false},
		{"after a failure", true, time.Minute, func(_ *chain.Exchange, p *countingPeer) { p.down = false }, false},
	} {
		p, peer := New(Config{Review: reviews}), &countingPeer{down: c.firstDown}
		first, err := p.observe(t.Context(), call(), peer, 0)
		if (err != nil) != c.firstDown {
			t.Fatalf("%s: %v", c.name, err)
		}
		x := call()
		c.second(x, peer)
		second, err := p.observe(t.Context(), x, peer, c.reuse)
		if err != nil || (peer.asked == 1) != c.shares {
			t.Fatalf("%s: the peer was asked %d times: %v", c.name, peer.asked, err)
		}
		if !c.firstDown && first.pages[0] != second.pages[0] {
			t.Errorf("%s: the same bytes were parsed twice", c.name)
		}
	}
}
