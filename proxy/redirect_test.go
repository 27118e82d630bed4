package proxy

import (
	"testing"

	"github.com/waybill-proxy/waybill/proxy/policy"
)

func TestAHopIsKnownWhetherOrNotItsClientEscapesAStrayPercentSign(t *testing.T) {
	x, origin := new(exchange), policy.Origin{Scheme: policy.HTTPS, Host: "a.test", Port: 443}
	x.Caller = new(policy.Caller)
	key := x.hopKey(origin, "/a%20b/100%")
	if key != x.hopKey(origin, "/a%20b/100%25") || key == x.hopKey(origin, "/a%20b/99%") {
		t.Error("the key does not go by what the target means")
	}
}
