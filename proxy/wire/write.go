package wire

import (
	"io"
	"net/http"
	"net/textproto"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"
)

// A Buffer is scratch space from a shared pool.
type Buffer struct{ Bytes []byte }

// BufferSize is the length of a fresh Buffer.
const BufferSize = 32 << 10

var buffers = sync.Pool{New: func() any { return &Buffer{make([]byte, BufferSize)} }}

// Borrow returns a Buffer of BufferSize bytes.
func Borrow() *Buffer { return buffers.Get().(*Buffer) }

// Return gives b back.
func (b *Buffer) Return() {
	b.Bytes = b.Bytes[:BufferSize]
	buffers.Put(b)
}

// A Writer writes one message, in as few writes as its caller allows.
type Writer struct {
	to      io.Writer
	pending *Buffer
	chunked bool
}

// Framing says how the end of a body is marked: by a length of 0 or more, or
// in one of these ways.
type Framing int64

const (
	// Chunked is for a body of unknown length, or one with trailers.
	Chunked Framing = -1
	// Unframed adds nothing: there is no body, or closing the connection ends it.
	Unframed Framing = -2
)

// BeginRequest starts a request. Nothing is written until Write or End.
func BeginRequest(to io.Writer, method, target, host string, header, trailer http.Header, framing Framing) Writer {
	return begin(to, header, trailer, framing, method, " ", target, " HTTP/1.1\r\nHost: ", host)
}

// BeginResponse starts a response with a status such as "200 OK".
func BeginResponse(to io.Writer, status string, header, trailer http.Header, framing Framing) Writer {
	if len(status) == 3 {
		status += " "
	}
	return begin(to, header, trailer, framing, "HTTP/1.1 ", status)
}

func begin(to io.Writer, header, trailer http.Header, framing Framing, start ...string) Writer {
	w := Writer{to: to, pending: Borrow(), chunked: framing == Chunked}
	b := w.pending.Bytes[:0]
	for _, part := range start {
		b = append(b, part...)
	}
	b = append(b, "\r\n"...)
	b = appendFields(b, header, framing != Unframed)
	switch {
	case w.chunked:
		b = append(b, "Transfer-Encoding: chunked\r\n"...)
		for name := range trailer {
			b = append(append(append(b, "Trailer: "...), name...), "\r\n"...)
		}
	case framing >= 0:
		b = append(strconv.AppendInt(append(b, "Content-Length: "...), int64(framing), 10), "\r\n"...)
	}
	w.pending.Bytes = append(b, "\r\n"...)
	return w
}

var lineBreaks = strings.NewReplacer("\r", " ", "\n", " ")

func appendFields(b []byte, fields http.Header, skipLength bool) []byte {
	for name, values := range fields {
		if skipLength && name == "Content-Length" || !httpguts.ValidHeaderFieldName(name) {
			continue
		}
		for _, value := range values {
			if strings.IndexByte(value, '\n') >= 0 || strings.IndexByte(value, '\r') >= 0 {
				value = lineBreaks.Replace(value)
			}
			b = append(append(append(append(b, name...), ": "...), value...), "\r\n"...)
		}
	}
	return b
}

// Write sends p at once, behind the head if that is still waiting.
func (w *Writer) Write(p []byte) error { return w.send(p, false, nil) }

// End sends the last of the body, and the trailer if the body is chunked.
func (w *Writer) End(p []byte, trailer http.Header) error { return w.send(p, true, trailer) }

func (w *Writer) send(p []byte, last bool, trailer http.Header) (err error) {
	if w.pending == nil {
		if !w.chunked {
			return write(w.to, p)
		}
		w.pending = Borrow()
		w.pending.Bytes = w.pending.Bytes[:0]
	}
	buffer := w.pending
	w.pending = nil
	defer buffer.Return()

	b := buffer.Bytes
	if w.chunked && len(p) > 0 {
		b = append(strconv.AppendInt(b, int64(len(p)), 16), "\r\n"...)
	}
	if len(p) <= BufferSize {
		b = append(b, p...)
	} else if b, err = b[:0], write(w.to, b, p); err != nil {
		return err
	}
	if w.chunked && len(p) > 0 {
		b = append(b, "\r\n"...)
	}
	if w.chunked && last {
		b = append(appendFields(append(b, "0\r\n"...), trailer, true), "\r\n"...)
	}
	if cap(b) <= 2*BufferSize {
		buffer.Bytes = b
	}
	return write(w.to, b)
}

func write(to io.Writer, pieces ...[]byte) error {
	for _, p := range pieces {
		if len(p) == 0 {
			continue
		}
		if _, err := to.Write(p); err != nil {
			return err
		}
	}
	return nil
}

// StripHopByHop removes the fields that speak of one connection only.
func StripHopByHop(header http.Header) {
	for _, value := range header["Connection"] {
		for name := range strings.SplitSeq(value, ",") {
			header.Del(textproto.TrimString(name))
		}
	}
	for name := range header {
		switch name {
		case "Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization",
			"Te", "Trailer", "Transfer-Encoding", "Upgrade":
			delete(header, name)
		}
	}
}
