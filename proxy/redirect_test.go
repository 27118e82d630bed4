package proxy

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"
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

// A Location that is accepted names the host that a browser would take from it.
func FuzzLocation(f *testing.F) {
	for _, seed := range []string{"/a", "//", "//b.test", "https://b.test:8/x?y#z", `/\b.test`, "///b.test", "https:b.test", "https:///b.test", "https://a.test@b.test/", "?\\", "#x", "HTTP://B.test."} {
		f.Add(seed)
	}
	x := new(exchange)
	x.Origin, x.Request = policy.Origin{Scheme: policy.HTTPS, Host: "a.test", Port: 443}, &http.Request{RequestURI: "/p/q%"}
	authority := regexp.MustCompile(`^(?:(?i:http):[/\\]*|(?i:https:)?[/\\]{2,})(?:[^/\\?#]*@)?([^/\\?#]*)`)
	f.Fuzz(func(t *testing.T, location string) {
		to, target, ok := x.locate([]string{location})
		if !ok || location != strings.TrimSpace(location) {
			return
		}
		want := x.Origin
		if found := authority.FindStringSubmatch(strings.NewReplacer("\t", "", "\r", "", "\n", "").Replace(location)); found != nil {
			plain, _ := url.PathUnescape(found[1])
			want.Host, want.Port, _ = policy.ParseAuthority(plain, to.Scheme.DefaultPort())
		}
		if to.Host != want.Host || to.Port != want.Port || !strings.HasPrefix(target, "/") {
			t.Errorf("%q leads to %s and %q, and a browser to %s", location, to, target, want)
		}
	})
}
