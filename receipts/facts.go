package receipts

import (
	"bytes"
	"errors"
	"iter"
	"strconv"
	"time"
)

// facts are the members of a record that the log itself acts on. Text is as it
// stands between its quotes, and points into the line.
type facts struct {
	kind, id, receiptID, node, run []byte
	origin, proposedHost           []byte
	version, index, runSeq, count  int64
	time                           time.Time
	blocked                        bool
	// proof is the offset of the comma before an exported line's proof, or 0.
	proof int
}

var errNotARecord = errors.New("not a record as the log writes one")

func (f *facts) is(kind Kind) bool { return string(f.kind) == string(kind) }

// host is the host of the requested origin, without brackets or port.
func (f *facts) host() []byte {
	host := f.origin
	if _, after, ok := bytes.Cut(host, []byte("://")); ok {
		host = after
	}
	if colon := bytes.LastIndexByte(host, ':'); colon > bytes.LastIndexByte(host, ']') {
		host = host[:colon]
	}
	return bytes.Trim(host, "[]")
}

// lines yields each line of text, without its newline.
func lines(text []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for line := range bytes.Lines(text) {
			if !yield(bytes.TrimSuffix(line, []byte{'\n'})) {
				return
			}
		}
	}
}

// scanFacts reads the top level of a compact record, ten times faster than a
// decoder would. It does not validate JSON: what it reads is covered by a hash.
func scanFacts(line []byte) (facts, error) { return scanMembers(line, false) }

// scanOwn is scanFacts for a line that this log wrote, in which the facts come
// before any nested evidence.
func scanOwn(line []byte) (facts, error) { return scanMembers(line, true) }

func scanMembers(line []byte, own bool) (f facts, err error) {
	if !bytes.HasPrefix(line, []byte(`{"v":`)) {
		return f, errNotARecord
	}
	for at := 0; line[at] != '}'; {
		colon := stringEnd(line, at+1)
		if colon < 0 || line[colon] != ':' {
			return f, errNotARecord
		}
		name := line[at+2 : colon-1]
		if string(name) == "proof" {
			f.proof = at
			break
		}
		if own && colon+1 < len(line) && line[colon+1] == '{' {
			break
		}
		if at = valueEnd(line, colon+1); at < 0 || line[at] != ',' && line[at] != '}' {
			return f, errNotARecord
		}
		value := line[colon+1 : at]
		if len(value) >= 2 && value[0] == '"' {
			value = value[1 : len(value)-1]
		}
		if f.set(name, value) != nil {
			return f, errNotARecord
		}
	}
	return f, nil
}

func (f *facts) set(name, value []byte) (err error) {
	switch string(name) {
	case "v":
		f.version, err = strconv.ParseInt(string(value), 10, 64)
	case "index":
		f.index, err = strconv.ParseInt(string(value), 10, 64)
	case "run_seq":
		f.runSeq, err = strconv.ParseInt(string(value), 10, 64)
	case "count":
		f.count, err = strconv.ParseInt(string(value), 10, 64)
	case "time":
		f.time, err = time.Parse(time.RFC3339, string(value))
	case "kind":
		f.kind = value
	case "id":
		f.id = value
	case "receipt_id":
		f.receiptID = value
	case "node":
		f.node = value
	case "run_id":
		f.run = value
	case "requested_origin":
		f.origin = value
	case "proposed_host":
		f.proposedHost = value
	case "boundary_result":
		f.blocked = f.blocked || string(value) == string(BoundaryBlocked)
	case "outcome":
		f.blocked = f.blocked || string(value) == string(Blocked)
	}
	return err
}

// stringEnd returns the offset of the byte after the string at start, or -1.
func stringEnd(line []byte, start int) int {
	if start >= len(line) || line[start] != '"' {
		return -1
	}
	for at := start + 1; ; at++ {
		n := bytes.IndexByte(line[at:], '"')
		if at += n; n < 0 || at+1 == len(line) {
			return -1
		}
		slashes := 0
		for line[at-1-slashes] == '\\' {
			slashes++
		}
		if slashes%2 == 0 {
			return at + 1
		}
	}
}

// valueEnd returns the offset of the byte after the value at start, or -1.
func valueEnd(line []byte, start int) int {
	depth := 0
	for at := start; at >= 0 && at < len(line); {
		switch c := line[at]; {
		case c == '"':
			at = stringEnd(line, at)
			continue
		case depth == 0 && (c == ',' || c == '}'):
			return at
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
		at++
	}
	return -1
}
