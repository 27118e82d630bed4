package admin

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/rs/zerolog"

	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/problem"
)

type echoed struct {
	Raw   jsontext.Value `json:"raw"`
	Actor string         `json:"actor"`
}

var (
	testEcho = Define("test/echo", func(ctx context.Context, _ *node.Node, raw jsontext.Value) (echoed, error) {
		return echoed{raw, Actor(ctx)}, nil
	})
	testRefuse = DefineList("test/refuse", func(_ context.Context, _ *node.Node, _ None, send func(int) error) error {
		return errors.Join(send(1), fmt.Errorf("outer: %w", problem.Hint(problem.Usagef("inner"), "mend it")))
	})
	// testCount sends numbers padded to a kilobyte, for ever if it is asked for -1.
	testCount = DefineList("test/count", func(_ context.Context, _ *node.Node, count int, send func(string) error) (err error) {
		for i := 0; i != count && err == nil; i++ {
			err = send(fmt.Sprintf("%-1024d", i))
		}
		return err
	})
	testWait = DefineList("test/wait", func(ctx context.Context, _ *node.Node, _ None, send func(int) error) error {
		err := send(1)
		<-ctx.Done()
		return errors.Join(err, ctx.Err())
	})
)

func newTestClient(t *testing.T) *Client {
	dir := t.TempDir()
	paths := node.Paths{State: filepath.Join(dir, "state"), Policy: filepath.Join(dir, "policy.yaml"), DefaultPolicy: true}
	return &Client{Config: node.Config{Paths: paths, Logger: zerolog.Nop()}}
}

// serveSocket answers c on the socket, with no proxy behind it.
func serveSocket(t *testing.T, c *Client) (stop func()) {
	n, err := node.Open(c.Config)
	if err != nil {
		t.Fatal(err)
	}
	if stop, err = Serve(n); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		stop()
		if err := n.Close(); err != nil {
			t.Error(err)
		}
	})
	return stop
}

func TestEndpointsBehaveAlikeWithAndWithoutAServer(t *testing.T) {
	for _, way := range []string{"in process", "on the socket"} {
		t.Run(way, func(t *testing.T) {
			c := newTestClient(t)
			if way == "on the socket" {
				serveSocket(t, c)
			}
			raw := `{"z":9007199254740993,"a":"\u0041\/<\u2028","n":1.50,"long":"` + strings.Repeat("x", 3*bufferSize) + `"}`
			if got, err := testEcho.Call(t.Context(), c, jsontext.Value(raw)); err != nil || string(got.Raw) != raw || got.Actor != Self() {
				t.Errorf("echo gave %.80s for %q, %v", got.Raw, got.Actor, err)
			}

			items := 0
			err := testRefuse.Each(t.Context(), c, None{}, func(int) error { items++; return nil })
			if got := problem.From(err); items != 1 || got.Message != "outer: inner" || got.Hint != "mend it" || got.Status != problem.Invalid {
				t.Errorf("after %d items: %+v", items, got)
			}

			for _, err := range testCount.All(t.Context(), c, -1) {
				if err != nil {
					t.Error(err)
				}
				break
			}
			unknown := &List[None, None]{name: "test/unknown"}
			if err := unknown.Each(t.Context(), c, None{}, nil); err == nil || problem.From(err).Hint != sameVersion {
				t.Errorf("an unknown endpoint gave %v", err)
			}
		})
	}
}

func TestAStalledReaderKeepsNobodyOutAndLosesNothing(t *testing.T) {
	const count = 3000
	c, next := newTestClient(t), 0
	for item, err := range testCount.All(t.Context(), c, count) {
		if err != nil || strings.TrimSpace(item) != fmt.Sprint(next) {
			t.Fatalf("item %d is %.10q, %v", next, item, err)
		}
		if next++; next == 1 {
			if _, err := testEcho.Call(t.Context(), c, jsontext.Value("1")); err != nil {
				t.Fatal(err)
			}
		}
	}
	if next != count {
		t.Errorf("got %d of %d items", next, count)
	}
}

func TestAnItemArrivesAtOnceAndAListCutShortIsAnError(t *testing.T) {
	c := newTestClient(t)
	stop := serveSocket(t, c)
	if err := testWait.Each(t.Context(), c, None{}, func(int) error { stop(); return nil }); !errors.Is(err, ErrInterrupted) {
		t.Errorf("got %v", err)
	}
}

func FuzzOnlyAWholeAnswerSucceeds(f *testing.F) {
	for _, seed := range []string{"{\"item\":1}\n{\"done\":true}\n", "{\"item\":1}\n", `{"done":true`, "{\"error\":{\"message\":\"no\",\"status\":2}}\n", "{}\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, answer string) {
		err := readAnswer(t.Context(), strings.NewReader(answer), func([]byte) error { return nil })
		if wholeLines := answer[:strings.LastIndex(answer, "\n")+1]; err == nil && !strings.Contains(wholeLines, "true") {
			t.Errorf("%q passed for a whole answer", answer)
		}
	})
}
