package wire

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/waybill-proxy/waybill/fixtures/testkit"
)

func TestARelayLosesNothingBetweenShifts(t *testing.T) {
	sender, from := socketPair(t)
	to, receiver := socketPair(t)
	done, counted := make(chan error, 1), 0
	r := &Relay{
		To: to, From: Prefixed(from, []byte("early ")), Done: func(readErr, writeErr error) { done <- errors.Join(readErr, writeErr) },
		Admit: func(piece []byte) ([]byte, error) {
			n := min(len(piece), 100_000)
			if counted += n; n > 1000 && counted < 500_000 {
				time.Sleep(shift / 2) // so that a shift ends with bytes waiting
			}
			return piece[:n], nil
		},
	}
	r.Start()
	pieces := []string{"during a shift ", strings.Repeat("after a rest ", 100_000), "after another"}
	go func() {
		for _, piece := range pieces {
			_, _ = io.WriteString(sender, piece) // a failure shows below
			time.Sleep(2 * shift)
		}
		CloseWrite(sender)
	}()
	got, want := string(testkit.Must(io.ReadAll(receiver))(t)), "early "+strings.Join(pieces, "")
	if err := <-done; err != nil || got != want || counted != len(want) {
		t.Errorf("got %d bytes and counted %d, want %d: %v", len(got), counted, len(want), err)
	}
}
