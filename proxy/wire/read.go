// Package wire reads and writes HTTP/1 messages on a connection.
//
// net/http does the parsing. This package adds what a proxy needs on top: a
// cap on the head, refusal of framing that two readers could take differently,
// and the fields that net/http rewrites, put back as they were sent. Every
// message is written afresh from what was parsed, so the next hop never sees
// the sender's own framing.
package wire

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"
)

// ErrHeadTooLarge reports a head that went past the limit.
var ErrHeadTooLarge = errors.New("head too large")

// A SyntaxError reports a message that is not valid HTTP/1. Its text never
// quotes the message, which may hold secrets.
type SyntaxError string

func (e SyntaxError) Error() string { return string(e) }

const (
	readBufferSize = 4 << 10
	keptHeadSize   = 8 << 10
	// Parsed, a head takes roughly this much memory for each byte and each line.
	perHeadByte, perHeadLine = 3, 128
)

// A Budget is asked for the memory of a head, as that grows past 8 KiB.
type Budget interface{ Afford(n int64) error }

// A Reader reads messages from one connection. Their bodies read from it too,
// and must not be closed: net/http would drain them without bound.
type Reader struct {
	*bufio.Reader
	tap tap
}

// tap keeps a copy of what is read while a head is being parsed.
type tap struct {
	source io.Reader
	head   []byte
	limit  int64 // 0 outside a head
	budget Budget
	err    error
}

func (t *tap) Read(p []byte) (int, error) {
	if t.limit == 0 {
		return t.source.Read(p)
	}
	if int64(len(t.head)) >= t.limit {
		t.err = ErrHeadTooLarge
	}
	if t.err != nil {
		return 0, t.err
	}
	n, err := t.source.Read(p)
	t.head, t.err = append(t.head, p[:n]...), err
	if t.budget != nil && len(t.head) > keptHeadSize && err == nil {
		if t.err = t.budget.Afford(int64(perHeadByte*n + perHeadLine*bytes.Count(p[:n], []byte("\n")))); t.err != nil {
			t.head = t.head[:len(t.head)-n]
			return 0, t.err
		}
	}
	return n, err
}

// NewReader returns a Reader on source.
func NewReader(source io.Reader) *Reader {
	r := readers.Get().(*Reader)
	r.Switch(source)
	return r
}

var readers = sync.Pool{New: func() any { return &Reader{Reader: bufio.NewReaderSize(nil, readBufferSize)} }}

// Return gives r up for reuse. No body that it gave out may still be read.
func (r *Reader) Return() {
	r.Switch(nil)
	readers.Put(r)
}

// Switch makes r read from source instead, and drops what it had buffered.
func (r *Reader) Switch(source io.Reader) {
	r.tap.source = source
	r.Reset(&r.tap)
}

// Rest returns a copy of what was read from the connection but not consumed.
func (r *Reader) Rest() []byte {
	rest, _ := r.Peek(r.Buffered())
	return bytes.Clone(rest)
}

// HasHead reports that a whole head has arrived, so that reading it cannot block.
func (r *Reader) HasHead() bool {
	buffered, _ := r.Peek(r.Buffered())
	return bytes.Index(buffered, []byte("\r\n\r\n")) > 0
}

func (r *Reader) beginHead(limit int64, budget Budget) {
	r.tap.budget = budget
	buffered, _ := r.Peek(r.Buffered())
	r.tap.head, r.tap.limit, r.tap.err = append(r.tap.head[:0], buffered...), limit, nil
}

// endHead returns the head as it was sent, or why it could not be parsed.
func (r *Reader) endHead(parseErr error) ([]byte, error) {
	head, limit := r.tap.head[:len(r.tap.head)-r.Buffered()], r.tap.limit
	if r.tap.limit, r.tap.budget = 0, nil; cap(r.tap.head) > keptHeadSize {
		r.tap.head = nil
	}
	switch {
	case int64(len(head)) > limit:
		return nil, ErrHeadTooLarge
	case parseErr == nil:
		return head, nil
	case r.tap.err != nil:
		return nil, r.tap.err
	}
	return nil, SyntaxError("its first line, a header or its framing is not valid HTTP/1.1")
}

// Request reads a request whose head is at most limit bytes. The Host field, if
// one was sent, stays in the header, even beside an absolute URL. budget may be nil.
func (r *Reader) Request(limit int64, budget Budget) (*http.Request, error) {
	if blank, _ := r.Peek(min(2, r.Buffered())); string(blank) == "\r\n" {
		_, _ = r.Discard(2) // RFC 9112 section 2.2
	}
	r.beginHead(limit, budget)
	req, err := http.ReadRequest(r.Reader)
	if _, stray := errors.AsType[url.EscapeError](err); stray {
		req, err = r.retryEscaped()
	}
	head, err := r.endHead(err)
	if err != nil {
		return nil, err
	}
	if req.ProtoMajor != 1 {
		return nil, SyntaxError("it is not HTTP/1; cleartext HTTP/2 needs a binding with scheme: tcp")
	}
	if req.TransferEncoding != nil && sentField(head, "Content-Length") != nil {
		return nil, SyntaxError("it has both Transfer-Encoding and Content-Length")
	}
	if req.ProtoMinor == 0 && sentField(head, "Transfer-Encoding") != nil {
		return nil, SyntaxError("HTTP/1.0 has no Transfer-Encoding")
	}
	if host := sentField(head, "Host"); host != nil {
		req.Header["Host"] = host
	}
	return req, restore(req.Header, head)
}

// retryEscaped parses a request of which net/http has read the first line, and
// refused it for a stray percent sign. RequestURI is the target as it was sent.
func (r *Reader) retryEscaped() (*http.Request, error) {
	method, rest, _ := strings.Cut(string(r.tap.head[:len(r.tap.head)-r.Buffered()]), " ")
	target, version, _ := strings.Cut(rest, " ")
	// The line is given alone, so that what was buffered behind it fits the buffer again.
	r.Reset(io.MultiReader(strings.NewReader(method+" "+EscapeStray(target)+" "+version), bytes.NewReader(r.Rest()), &r.tap))
	req, err := http.ReadRequest(r.Reader)
	if err == nil {
		req.RequestURI = target
	}
	return req, err
}

var percentSigns = regexp.MustCompile(`%([[:xdigit:]]{2})?`)

// EscapeStray escapes each percent sign that starts no escape. Many servers take
// such a target, and net/url does not.
func EscapeStray(target string) string {
	return percentSigns.ReplaceAllStringFunc(target, func(found string) string {
		if found == "%" {
			return "%25"
		}
		return found
	})
}

// Response reads a response to req whose head is at most limit bytes.
func (r *Reader) Response(req *http.Request, limit int64) (*http.Response, error) {
	r.beginHead(limit, nil)
	resp, err := http.ReadResponse(r.Reader, req)
	head, err := r.endHead(err)
	if err != nil {
		return nil, err
	}
	if resp.ProtoMajor != 1 || resp.StatusCode < 100 || !httpguts.ValidHeaderFieldValue(resp.Status) {
		return nil, SyntaxError("its status line is not valid HTTP/1.1")
	}
	// Whatever follows a response with two readings must not answer the next request.
	resp.Close = resp.Close || framedTwoWays(resp, head)
	if resp.Close {
		// net/http drops the whole field, with any other names in it.
		resp.Header["Connection"] = sentField(head, "Connection")
	}
	return resp, restore(resp.Header, head)
}

func framedTwoWays(resp *http.Response, head []byte) bool {
	switch {
	case resp.StatusCode < http.StatusOK || resp.StatusCode == http.StatusNoContent:
		return sentField(head, "Transfer-Encoding") != nil || strings.Trim(resp.Header.Get("Content-Length"), "0") != ""
	case resp.ProtoMinor == 0:
		return sentField(head, "Transfer-Encoding") != nil
	}
	return resp.TransferEncoding != nil && sentField(head, "Content-Length") != nil
}

// restore checks the field names, and takes out the Cache-Control that
// net/http invents for a Pragma.
func restore(header http.Header, head []byte) error {
	for name := range header {
		if !httpguts.ValidHeaderFieldName(name) {
			return SyntaxError("a header's name is not a token")
		}
	}
	if header["Pragma"] != nil && sentField(head, "Cache-Control") == nil {
		delete(header, "Cache-Control")
	}
	return nil
}

// sentField returns the values of a field in a head that has been parsed.
func sentField(head []byte, name string) (values []string) {
	for line := range bytes.Lines(head) {
		if len(line) > len(name) && line[len(name)] == ':' && strings.EqualFold(string(line[:len(name)]), name) {
			values = append(values, string(bytes.TrimSpace(line[len(name)+1:])))
		}
	}
	return values
}
