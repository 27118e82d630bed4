package mcp

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func streamOf(body io.Reader) *http.Response {
	return &http.Response{Header: http.Header{"Content-Type": {"Text/Event-Stream; charset=utf-8"}}, Body: io.NopCloser(body), ContentLength: -1}
}

func rewritten(t *testing.T, body io.Reader) (stream string, data []string) {
	t.Helper()
	reply, err := NewReply(streamOf(body), Limits{MessageBytes: 1 << 20})
	for err == nil {
		var e Event
		if e, err = reply.Next(); err == nil {
			stream = string(e.Append([]byte(stream)))
			data = append(data, string(e.Data))
		}
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	return stream, data
}

var streams = map[string]string{
	"\ufeffdata: a\r\ndata:b\r\n\r\n":          "data: a\ndata: b\n\n",
	"data: a\r\rdata: b\n\r":                   "data: a\n\ndata: b\n\n",
	": ping\n\n\nid: 7\nretry: 5\ndata\n\n":    ": ping\n\nid: 7\nretry: 5\ndata: \n\n",
	"event: message\nother: x\n:c\ndata:  a\n": "event: message\ndata:  a\n\n",
	": hides\rdata: a\n\n":                     ": hides\n\ndata: a\n\n",
}

func TestEventsAreWrittenInOneForm(t *testing.T) {
	for input, want := range streams {
		if got, _ := rewritten(t, strings.NewReader(input)); got != want {
			t.Errorf("%q became %q, want %q", input, got, want)
		}
	}
}

func FuzzEvents(f *testing.F) {
	for input := range streams {
		f.Add(input)
	}
	f.Fuzz(func(t *testing.T, input string) {
		once, data := rewritten(t, strings.NewReader(input))
		if dripped, _ := rewritten(t, iotest.OneByteReader(strings.NewReader(input))); dripped != once {
			t.Fatalf("%q is %q whole, and %q a byte at a time", input, once, dripped)
		}
		if twice, again := rewritten(t, strings.NewReader(once)); twice != once || !slices.Equal(data, again) {
			t.Fatalf("%q became %q, and then %q", input, once, twice)
		}
		for _, message := range data {
			if m, err := ParseServer([]byte(message)); err == nil {
				m.AsResult()
			}
		}
	})
}

func TestTheLimitAndTheReservationAreForOneMessage(t *testing.T) {
	notice := `data: {"jsonrpc":"2.0","method":"notifications/message","params":{"data":"` + strings.Repeat("x", 200<<10) + `"}}` + "\n\n"
	stream := strings.Repeat(notice, 5) + `data: {"jsonrpc":"2.0","id":"a","result":{"isError":true}}` + "\n\n"
	var held, most int64
	limits := Limits{MessageBytes: 256 << 10, Reserve: func(n int64) (func(), error) {
		held += n
		most = max(most, held)
		return func() { held -= n }, nil
	}}
	if result, err := ReadResult(streamOf(strings.NewReader(stream)), Quote("a"), limits); err != nil || !result.IsError {
		t.Errorf("got %+v, %v", result, err)
	}
	if held != 0 || most < 128<<10 || most > 256<<10 {
		t.Errorf("%d bytes are still reserved, and the most was %d", held, most)
	}
	if _, err := ReadResult(streamOf(strings.NewReader(stream)), Quote("b"), limits); !errors.Is(err, ErrNoResult) {
		t.Errorf("for another id: %v", err)
	}
	if _, err := ReadResult(streamOf(strings.NewReader(stream)), Quote("a"), Limits{MessageBytes: 100 << 10}); !errors.Is(err, ErrTooLarge) {
		t.Errorf("under a lower limit: %v", err)
	}
}
