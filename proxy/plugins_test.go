package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/waybill-proxy/waybill/fixtures/stage"
	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/receipts/durable"
)

type pluginFunc func(context.Context, *chain.Exchange, chain.Next) (*http.Response, error)

func (f pluginFunc) Handle(ctx context.Context, x *chain.Exchange, next chain.Next) (*http.Response, error) {
	return f(ctx, x, next)
}

// A rig is a Server in this process, with one canary origin.
type rig struct {
	*Server
	t      *testing.T
	origin *stage.Origin
	client *http.Client
}

func (r *rig) policy(more string) *policy.Policy {
	return testkit.Must(policy.Parse(fmt.Appendf(nil, "dns: {servers: [127.0.0.1:9], hosts: {a.test: [127.0.0.1]}}\nbindings: [{host: a.test, scheme: http, port: %d, allowed_ip_ranges: [127.0.0.1/32], %s}]", r.origin.Port(), more), "."))(r.t)
}

func newRig(t *testing.T, config Config, handler http.Handler) *rig {
	return newRigOn(t, durable.Direct, config, handler)
}

func newRigOn(t *testing.T, disk durable.Disk, config Config, handler http.Handler) *rig {
	dir := t.TempDir()
	r := &rig{t: t, origin: testkit.Origin(t, stage.OriginConfig{Handler: handler})}
	testkit.Check(t, errors.Join(pinning.CreateCA(dir), receipts.Create(filepath.Join(dir, "log"), receipts.Options{Node: "test"})))
	config.CA, config.Log = testkit.Must(pinning.LoadCA(dir, pinning.CAOptions{}))(t), testkit.Must(receipts.Open(filepath.Join(dir, "log"), receipts.Options{Node: "test", Disk: disk}))(t)
	config.Review = testkit.Must(review.New(t.Context(), review.Config{Path: filepath.Join(dir, "review.db"), Log: config.Log, Node: "test", Serving: true}))(t)
	if config.Policy == nil {
		config.Policy = r.policy("")
	}
	r.Server = testkit.Must(New(config))(t)
	l := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	go func() { _ = r.Serve(l, Door{}) }()
	t.Cleanup(func() {
		r.Shutdown(t.Context())
		if err := errors.Join(config.Review.Close(), config.Log.Close()); err != nil {
			t.Error(err)
		}
	})
	r.client = &http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: l.Addr().String()})}}
	return r
}

// post returns the reason for which the request was refused, or else the answer.
func (r *rig) post(target string) string {
	resp := testkit.Must(r.client.Post(target, "text/plain", strings.NewReader("call")))(r.t)
	defer resp.Body.Close()
	if body := string(testkit.Must(io.ReadAll(resp.Body))(r.t)); resp.StatusCode == http.StatusOK || strings.Contains(body, "private detail") {
		return body
	}
	return resp.Header.Get("Waybill-Reason")
}

func TestAPluginThatFailsDenies(t *testing.T) {
	private := errors.New("private detail")
	confirming := func(check func() error) pluginFunc {
		return func(ctx context.Context, x *chain.Exchange, next chain.Next) (*http.Response, error) {
			x.Confirm = append(x.Confirm, func(context.Context, chain.Peer) error { return check() })
			return next(ctx, x)
		}
	}
	observing := func(check func() error) pluginFunc {
		return func(ctx context.Context, x *chain.Exchange, next chain.Next) (*http.Response, error) {
			x.Observe = append(x.Observe, func(context.Context, chain.Peer) error { return check() })
			return next(ctx, x)
		}
	}
	for name, c := range map[string]struct {
		plugin pluginFunc
		want   string
		hits   int
	}{
		"an error":              {func(context.Context, *chain.Exchange, chain.Next) (*http.Response, error) { return nil, private }, "internal_error", 0},
		"a panic":               {func(context.Context, *chain.Exchange, chain.Next) (*http.Response, error) { panic(private) }, "internal_error", 0},
		"nothing":               {func(context.Context, *chain.Exchange, chain.Next) (*http.Response, error) { return nil, nil }, "internal_error", 0},
		"an error in Confirm":   {confirming(func() error { return private }), "internal_error", 0},
		"a panic in Confirm":    {confirming(func() error { panic(private) }), "internal_error", 0},
		"a Confirm that holds":  {confirming(func() error { return nil }), "ok", 1},
		"an error in Observe":   {observing(func() error { return private }), "internal_error", 0},
		"a panic in Observe":    {observing(func() error { panic(private) }), "internal_error", 0},
		"an Observe that holds": {observing(func() error { return nil }), "ok", 1},
		"a second send": {func(ctx context.Context, x *chain.Exchange, next chain.Next) (*http.Response, error) {
			if first, err := next(ctx, x); err == nil {
				_ = first.Body.Close()
			}
			return next(ctx, x)
		}, "internal_error", 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Config{Plugins: []chain.Plugin{c.plugin}}, nil)
			if got := r.post(r.origin.URL("a.test")); got != c.want || r.origin.Hits() != c.hits {
				t.Errorf("got %s after %d requests, want %s after %d", got, r.origin.Hits(), c.want, c.hits)
			}
		})
	}
}

func TestOnlyObserveRunsBeforeTheIntentIsDurable(t *testing.T) {
	for want, syncErr := range map[string]error{"ok": nil, "storage_unavailable": errors.New("the disk failed")} {
		var held, synced, confirmed atomic.Bool
		observed := make(chan struct{})
		// The intent's sync waits for Observe, which therefore must not wait for it.
		disk := func(op durable.Op, path string, do func() error) error {
			if op != durable.OpSync || !held.Swap(false) {
				return durable.Direct(op, path, do)
			}
			<-observed
			defer synced.Store(true)
			return cmp.Or(syncErr, do())
		}
		r := newRigOn(t, disk, Config{Plugins: []chain.Plugin{pluginFunc(func(ctx context.Context, x *chain.Exchange, next chain.Next) (*http.Response, error) {
			held.Store(true)
			x.Observe = append(x.Observe, func(context.Context, chain.Peer) error { close(observed); return nil })
			x.Confirm = append(x.Confirm, func(context.Context, chain.Peer) error { confirmed.Store(synced.Load()); return nil })
			return next(ctx, x)
		})}}, nil)
		if got, sent := r.post(r.origin.URL("a.test")), syncErr == nil; got != want || confirmed.Load() != sent || (r.origin.Bytes() > 0) != sent {
			t.Errorf("got %s, with %d bytes at the origin; confirmed after the sync: %t", got, r.origin.Bytes(), confirmed.Load())
		}
	}
}

func TestAuthorityIsReadAgainAfterTheLastWait(t *testing.T) {
	for want, meanwhile := range map[string]func(*rig) error{
		"method_not_allowed": func(r *rig) error { return r.Reload(r.policy("methods: [GET]")) },
		"binding_changed":    func(r *rig) error { return r.Reload(r.policy("methods: [POST]")) },
		"halt":               func(r *rig) error { return r.config.Review.Halt(context.Background(), review.Act{Reviewer: "test"}) },
		"ok":                 func(r *rig) error { return r.Reload(r.policy("")) },
	} {
		t.Run(want, func(t *testing.T) {
			waiting, goOn := make(chan struct{}), make(chan struct{})
			r := newRig(t, Config{Plugins: []chain.Plugin{pluginFunc(func(ctx context.Context, x *chain.Exchange, next chain.Next) (*http.Response, error) {
				x.Confirm = append(x.Confirm, func(context.Context, chain.Peer) error { close(waiting); <-goOn; return nil })
				return next(ctx, x)
			})}}, nil)
			go func() {
				defer close(goOn)
				<-waiting
				if err := meanwhile(r); err != nil {
					t.Error(err)
				}
			}()
			if got := r.post(r.origin.URL("a.test")); got != want || (r.origin.Bytes() > 0) != (want == "ok") {
				t.Errorf("got %s, with %d bytes at the origin", got, r.origin.Bytes())
			}
		})
	}
}

func TestAQuestionGoesToThePeerThatGetsTheCall(t *testing.T) {
	for closing, connections := range map[bool]int{false: 1, true: 2} {
		question := testkit.Must(http.NewRequest(http.MethodPost, "", strings.NewReader("question")))(t)
		r := newRig(t, Config{Plugins: []chain.Plugin{pluginFunc(func(ctx context.Context, x *chain.Exchange, next chain.Next) (*http.Response, error) {
			x.Confirm = append(x.Confirm, func(ctx context.Context, peer chain.Peer) error {
				answer, err := peer.Ask(ctx, "test", question)
				if err != nil {
					return err
				}
				return answer.Body.Close()
			})
			return next(ctx, x)
		})}}, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if closing {
				w.Header().Set("Connection", "close")
			}
			body, _ := io.ReadAll(req.Body) // A short one fails the comparison below.
			_, _ = w.Write(body)
		}))
		got := r.post(r.origin.URL("a.test"))
		if first := string(r.origin.Requests()[0].Body); got != "call" || first != "question" || r.origin.Connections() != connections {
			t.Errorf("closing %t: got %q after %q, on %d connections", closing, got, first, r.origin.Connections())
		}
	}
}

func TestAServerThatClosesWithoutAWordStillGetsTheCall(t *testing.T) {
	question := testkit.Must(http.NewRequest(http.MethodGet, "", http.NoBody))(t)
	closed := make(chan struct{}, maxAttempts)
	r := newRig(t, Config{Plugins: []chain.Plugin{pluginFunc(func(ctx context.Context, x *chain.Exchange, next chain.Next) (*http.Response, error) {
		x.Confirm = append(x.Confirm, func(ctx context.Context, peer chain.Peer) error {
			answer, err := peer.Ask(ctx, "test", question)
			if err != nil {
				return err
			}
			<-closed
			return answer.Body.Close()
		})
		return next(ctx, x)
	})}}, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
		_ = conn.Close()
		closed <- struct{}{}
	}))
	testkit.Equal(t, "the answer", r.post(r.origin.URL("a.test")), "ok")
	testkit.Equal(t, "two questions and the call", r.origin.Hits(), 3)
}

// lying is a connection to loopback that claims another peer.
type lying struct {
	net.Conn
	peer netip.AddrPort
}

func (l lying) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(l.peer) }

func TestOnlyPublicAddressesAreDialled(t *testing.T) {
	const public, moved = "93.184.215.14", "93.184.215.15"
	dns := testkit.DNS(t)
	var (
		r     *rig
		dials atomic.Int32
	)
	r = newRig(t, Config{
		Policy: testkit.Must(policy.Parse(fmt.Appendf(nil, `{dns: {servers: [%q]}, bindings: [{host: "*.a.test", scheme: http}]}`, dns.Addr), "."))(t),
		Dial: func(_ context.Context, address netip.AddrPort) (net.Conn, error) {
			dials.Add(1)
			conn, err := net.Dial("tcp", r.origin.Addr.String())
			if address.Addr().String() == moved {
				return conn, err
			}
			return lying{conn, address}, err
		},
	}, nil)
	try := func(name string, addresses ...string) string {
		dns.Set(name+".a.test", addresses...)
		return r.post("http://" + name + ".a.test/")
	}
	for i, address := range []string{"127.0.0.1", "10.0.0.7", "169.254.169.254", "0.0.0.0", "::1", "fd00:ec2::254", "::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::7f00:1", "2002:7f00:1::"} {
		if got := try(fmt.Sprint("n", i), address); got != "address_not_allowed" || dials.Load() > 0 {
			t.Errorf("%s: got %s after %d dials", address, got, dials.Load())
		}
	}
	if got := try("moved", moved); got != "address_not_allowed" || r.origin.Bytes() > 0 {
		t.Errorf("a socket with another peer: got %s, with %d bytes sent", got, r.origin.Bytes())
	}
	if got := try("mixed", "10.0.0.7", public); got != "ok" || dials.Load() != 2 {
		t.Errorf("a public address: got %s after %d dials in all", got, dials.Load())
	}
}
