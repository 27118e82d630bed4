package proxy

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
)

func TestStreamsFromBeforeAReloadShareTheNewByteRate(t *testing.T) {
	s := new(Server)
	c := &client{server: s, quota: new(quota)}
	var streams []*exchange
	for _, rate := range []int{2000, 1000} {
		current := &regime{policy: testkit.Must(policy.Parse(fmt.Appendf(nil, "limits: {bytes_per_second: %d}", rate), "."))(t)}
		s.inForce.Store(current)
		streams = append(streams, s.newExchange(c, credentials{}, current))
	}
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		for i := range 10 {
			x := streams[i%2]
			x.ctx = t.Context()
			testkit.Check(t, x.carry(&x.sent, 1000))
		}
		testkit.Equal(t, "time for 10,000 bytes", time.Since(start), 9*time.Second)
	})
}

type explainer struct {
	pluginFunc
	explain func(context.Context)
}

func (e explainer) Explain(ctx context.Context, _ *chain.Exchange) { e.explain(ctx) }

func TestTheWatcherLetsARefusedRequestBeRead(t *testing.T) {
	rigs, cuts := make(chan *rig, 1), make(chan error, 1)
	r := newRig(t, Config{Plugins: []chain.Plugin{explainer{explain: func(ctx context.Context) {
		(<-rigs).recheckAll()
		cuts <- context.Cause(ctx)
	}}}}, http.NotFoundHandler())
	rigs <- r
	testkit.Check(t, r.config.Review.Halt(t.Context(), review.Act{Reviewer: "test"}))
	testkit.Equal(t, "reason", r.post(r.origin.URL("a.test")), "halt")
	if err := <-cuts; err != nil {
		t.Errorf("it was cut while it was being explained: %v", err)
	}
}
