package mcp

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// An Event is one server-sent event, or one comment between events.
type Event struct {
	// Fields are its lines other than data, each ending in a line feed.
	Fields []byte
	// Type is the value of its event field.
	Type string
	// HasID says that a client could resume the stream after it.
	HasID bool
	// Data is its data lines joined by line feeds, or nil if it has none.
	Data []byte
}

// IsMessage reports whether the event is of the type that carries JSON-RPC.
func (e Event) IsMessage() bool { return e.Type == "" || e.Type == "message" }

// Append writes the event with plain line feeds, so that every client splits
// it where Waybill did.
func (e Event) Append(out []byte) []byte {
	out = append(out, e.Fields...)
	for rest, more := e.Data, e.Data != nil; more; {
		line := rest
		end := bytes.IndexAny(rest, "\r\n")
		if more = end >= 0; more {
			line, rest = rest[:end], rest[end+1:]
		}
		out = append(append(append(out, "data: "...), line...), '\n')
	}
	return append(out, '\n')
}

// An eventReader splits an event stream, and never reads past an event's end.
type eventReader struct {
	in      *bufio.Reader
	budget  *budget
	started bool
	afterCR bool
}

// next returns the next event, or io.EOF. An event that a clean end of the
// stream cuts short is returned too, as some clients would deliver it.
func (r *eventReader) next() (Event, error) {
	var e Event
	for {
		line, err := r.line()
		if err != nil && !errors.Is(err, io.EOF) {
			return Event{}, err
		}
		if !r.started {
			line, r.started = bytes.TrimPrefix(line, []byte("\xef\xbb\xbf")), true
		}
		name, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		switch string(name) {
		case "data":
			if e.Data == nil {
				e.Data = value
				if e.Data == nil {
					e.Data = []byte{}
				}
			} else {
				e.Data = append(append(e.Data, '\n'), value...)
			}
		case "event", "id", "retry":
			if name[0] == 'e' {
				e.Type = string(value)
			}
			e.HasID = e.HasID || name[0] == 'i'
			e.Fields = append(append(e.Fields, line...), '\n')
		case "":
			if len(line) > 0 && e.Fields == nil && e.Data == nil {
				return Event{Fields: append(line, '\n')}, nil
			}
		}
		if (len(line) == 0 || err != nil) && (e.Fields != nil || e.Data != nil) {
			return e, nil
		}
		if err != nil {
			return Event{}, err
		}
		if e.Fields == nil && e.Data == nil {
			r.budget.reset()
		}
	}
}

// line returns the next line, which a CR, an LF or both may end.
func (r *eventReader) line() ([]byte, error) {
	var line []byte
	for {
		if _, err := r.in.Peek(1); err != nil {
			return line, err
		}
		buffered, _ := r.in.Peek(r.in.Buffered())
		skipLF := r.afterCR && buffered[0] == '\n'
		r.afterCR = false
		if skipLF {
			_, _ = r.in.Discard(1) // buffered bytes are always discarded
			continue
		}
		end := bytes.IndexByte(buffered, '\n')
		if end < 0 {
			end = len(buffered)
		}
		if cr := bytes.IndexByte(buffered[:end], '\r'); cr >= 0 {
			end, r.afterCR = cr, true
		}
		used := min(end+1, len(buffered))
		if err := r.budget.spend(used); err != nil {
			return nil, err
		}
		line = append(line, buffered[:end]...)
		_, _ = r.in.Discard(used)
		if used > end {
			return line, nil
		}
	}
}
