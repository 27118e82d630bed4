package mcp

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// The media types of the transport.
const (
	TypeJSON   = "application/json"
	TypeEvents = "text/event-stream"
)

// Errors about a server's reply.
var (
	ErrUnreadable = errors.New("the server's reply cannot be read")
	ErrNoResult   = errors.New("the server's reply holds no response to the request")
)

// Limits bound what is held of a reply.
type Limits struct {
	// MessageBytes caps one message, after decompression.
	MessageBytes int64
	// Reserve, if set, is told of the memory that a large message takes.
	Reserve func(n int64) (release func(), err error)
	// Hurry, if set, is called when a message turns out large, and arrived when it is whole.
	Hurry func() (arrived func() bool)
}

// reserveStep is how much is reserved at a time. The first step is free.
const reserveStep = 64 << 10

// A budget counts the bytes of one message.
type budget struct {
	Limits
	spent, reserved int64
	releases        []func()
	arrived         func() bool
}

func (b *budget) spend(n int) error {
	if b.spent += int64(n); b.spent > b.MessageBytes {
		return fmt.Errorf("%w: the limit is %d bytes", ErrTooLarge, b.MessageBytes)
	}
	if short := b.spent - reserveStep - b.reserved; short > 0 && b.Reserve != nil {
		release, err := b.Reserve(short + reserveStep)
		if err != nil {
			return err
		}
		b.reserved += short + reserveStep
		b.releases = append(b.releases, release)
		if b.arrived == nil && b.Hurry != nil {
			b.arrived = b.Hurry()
		}
	}
	return nil
}

func (b *budget) stopClock() {
	if b.arrived != nil {
		b.arrived()
		b.arrived = nil
	}
}

func (b *budget) Write(p []byte) (int, error) { return len(p), b.spend(len(p)) }

func (b *budget) reset() {
	b.stopClock()
	for _, release := range b.releases {
		release()
	}
	b.spent, b.reserved, b.releases = 0, 0, nil
}

// MediaType returns the Content-Type without parameters, in lower case.
func MediaType(h http.Header) string {
	media, _, _ := strings.Cut(h.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(media))
}

// A Reply reads the messages of a response, whether it is JSON or an event
// stream. The caller closes the response's body.
type Reply struct {
	body   io.Reader
	size   int64
	events *eventReader
	budget budget
}

// NewReply starts to read resp. The only content coding that it accepts is gzip.
func NewReply(resp *http.Response, limits Limits) (*Reply, error) {
	r := &Reply{body: resp.Body, size: resp.ContentLength, budget: budget{Limits: limits}}
	switch coding := strings.ToLower(strings.Join(resp.Header.Values("Content-Encoding"), ",")); coding {
	case "", "identity":
	case "gzip", "x-gzip":
		r.body, r.size = &gunzip{compressed: resp.Body}, -1
	default:
		return nil, fmt.Errorf("%w: its content coding is %.32q, and only gzip is understood", ErrUnreadable, coding)
	}
	if MediaType(resp.Header) == TypeEvents {
		r.events = &eventReader{in: bufio.NewReader(r.body), budget: &r.budget}
	}
	return r, nil
}

// A gunzip waits for the gzip header in Read, where waiting is expected.
type gunzip struct {
	compressed io.Reader
	plain      *gzip.Reader
}

func (g *gunzip) Read(p []byte) (n int, err error) {
	if g.plain == nil {
		if g.plain, err = gzip.NewReader(g.compressed); err != nil {
			return 0, err
		}
	}
	return g.plain.Read(p)
}

// Streams reports whether the reply is an event stream.
func (r *Reply) Streams() bool { return r.events != nil }

// Next returns the next event, or io.EOF. A body that is not a stream comes as
// the data of one event.
func (r *Reply) Next() (Event, error) {
	r.budget.reset()
	defer r.budget.stopClock()
	if r.events != nil {
		return r.events.next()
	}
	if r.body == nil {
		return Event{}, io.EOF
	}
	body := r.body
	r.body = nil
	if r.size <= 0 {
		data, err := io.ReadAll(io.TeeReader(body, &r.budget))
		return Event{Data: data}, err
	}
	if err := r.budget.spend(int(r.size)); err != nil {
		return Event{}, err
	}
	data := make([]byte, r.size)
	if _, err := io.ReadFull(body, data); err != nil {
		return Event{}, err
	}
	_, err := io.Copy(io.Discard, body) // only a body that has ended frees its connection
	return Event{Data: data}, err
}

// ReadResult reads resp as far as the response to the request with this id,
// passing over notifications, and closes it. Its errors are the body's own, or
// wrap ErrNoResult, ErrUnreadable or ErrTooLarge.
func ReadResult(resp *http.Response, id jsontext.Value, limits Limits) (result Result, err error) {
	defer resp.Body.Close()
	err = ReadMessages(resp, limits, func(data []byte) (found bool, err error) {
		result, found, err = ResultIn(data, id)
		return found, err
	})
	return result, err
}

// ReadMessages gives each message of resp to read, until that is done or fails.
func ReadMessages(resp *http.Response, limits Limits, read func(data []byte) (done bool, err error)) error {
	reply, err := NewReply(resp, limits)
	if err != nil {
		return err
	}
	defer reply.budget.reset()
	for done := false; !done && err == nil; {
		var event Event
		switch event, err = reply.Next(); {
		case errors.Is(err, io.EOF):
			err = ErrNoResult
		case err == nil && len(event.Data) > 0 && event.IsMessage():
			done, err = read(event.Data)
		}
	}
	if err != nil && resp.StatusCode != http.StatusOK {
		return fmt.Errorf("status %d: %w", resp.StatusCode, err)
	}
	return err
}

// ResultIn returns the result in a server's message, if that is the response to
// id. It is for Waybill's own requests, so a question from the server is an error.
func ResultIn(data []byte, id jsontext.Value) (_ Result, found bool, _ error) {
	m, err := ParseServer(data)
	switch {
	case err != nil:
		return Result{}, false, fmt.Errorf("%w: %w", ErrUnreadable, err)
	case m.Answers(id):
		return m.AsResult(), true, nil
	case m.Method != "" && m.ID != nil:
		return Result{}, false, fmt.Errorf("%w: it asks for %.64q first, which nobody is there to answer", ErrNoResult, m.Method)
	}
	return Result{}, false, nil
}

// JSONResponse wraps a message in an HTTP response.
func JSONResponse(status int, message []byte) *http.Response {
	resp := &http.Response{StatusCode: status, Header: http.Header{"Content-Type": {TypeJSON}}}
	SetBody(resp, message)
	return resp
}

// SetBody makes body the whole, uncompressed body of resp.
func SetBody(resp *http.Response, body []byte) {
	resp.Body, resp.ContentLength, resp.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	resp.Header["Content-Length"] = []string{strconv.Itoa(len(body))}
	delete(resp.Header, "Content-Encoding")
}
