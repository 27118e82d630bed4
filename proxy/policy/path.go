package policy

import (
	"bytes"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// A path is read twice. Its exact reading is what every server agrees on, and
// only that can allow a request. Its loose reading is what the most forgiving
// server could make of it, and that can only deny.

// pathBuffer is room on the stack for a reading of an ordinary path.
type pathBuffer [512]byte

// A PathPrefix covers a path and all below it, up to a segment boundary:
// "/v2" covers /v2 and /v2/x but not /v20, and "/v2/" covers /v2/x but not /v2.
type PathPrefix string

// UnmarshalText checks a prefix, and keeps its exact reading.
func (p *PathPrefix) UnmarshalText(text []byte) error {
	s := string(text)
	_, safe := appendLoose(nil, s)
	switch {
	case !strings.HasPrefix(s, "/"):
		return fmt.Errorf("the path %q must start with /", s)
	case strings.Contains(s, "*"):
		return fmt.Errorf("the path %q has a *, but a path is a prefix and already covers all below it", s)
	case strings.ContainsAny(s, "?#"):
		return fmt.Errorf("the path %q has a query or a fragment, and only paths are matched", s)
	case strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r == 0x7f }):
		return fmt.Errorf("the path %q has a space or a control character; write a space as %%20, and several paths as [/a/, /b/]", s)
	case !safe:
		return fmt.Errorf("the path %q has a dot segment or an encoding that servers read in different ways", s)
	}
	*p = PathPrefix(appendExact(nil, s))
	return nil
}

func (p PathPrefix) covers(exact []byte) bool {
	return len(exact) >= len(p) && string(exact[:len(p)]) == string(p) && atBoundary(exact, len(p))
}

func atBoundary(path []byte, n int) bool {
	return n == len(path) || path[n] == '/' || n > 0 && path[n-1] == '/'
}

// boundaries yields the lengths, up to limit and longest first, at which a prefix of path may end.
func boundaries(path []byte, limit int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for n := min(len(path), limit); n >= 0; n-- {
			if atBoundary(path, n) && !yield(n) {
				return
			}
		}
	}
}

// pathOf cuts the query from a request target.
func pathOf(target string) string {
	path, _, _ := strings.Cut(target, "?")
	if path == "" {
		return "/"
	}
	return path
}

// appendExact appends path with the normalisations of RFC 3986 section 6.2.2
// that no server can tell apart, and with bytes beyond ASCII escaped.
func appendExact(out []byte, path string) []byte {
	const hex = "0123456789ABCDEF"
	for i := 0; i < len(path); i++ {
		c, escape := path[i], path[i] >= utf8.RuneSelf
		if decoded, ok := escapeAt(path, i); ok {
			c, escape = decoded, !isUnreserved(decoded)
			i += 2
		} else if c == '%' {
			escape = true
		}
		if escape {
			out = append(out, '%', hex[c>>4], hex[c&15])
		} else {
			out = append(out, c)
		}
	}
	return out
}

func isUnreserved(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '.' || c == '_' || c == '~'
}

func escapeAt[S string | []byte](s S, i int) (byte, bool) {
	if s[i] != '%' || i+2 >= len(s) {
		return 0, false
	}
	high, low := unhex(s[i+1]), unhex(s[i+2])
	return high<<4 | low, high|low < 16
}

func unhex(c byte) byte {
	switch {
	case '0' <= c && c <= '9':
		return c - '0'
	case 'a' <= c|0x20 && c|0x20 <= 'f':
		return c | 0x20 - 'a' + 10
	}
	return 0xff
}

// maxDecodings is how many layers of escapes a path may have.
const maxDecodings = 4

// appendLoose appends the loose reading of path to the empty out: decoded until
// nothing changes, in lower case, with backslashes as slashes, and with no empty
// segments, segment parameters or trailing slash. It is not safe if it has a dot
// segment, by which a path could climb out of its prefix.
func appendLoose(out []byte, path string) (loose []byte, safe bool) {
	out = append(out, path...)
	for round := 0; ; round++ {
		before := len(out)
		out = unescape(out)
		changed := len(out) != before
		if hasHighByte(out) {
			text := string(out)
			if hasOverlongUTF8(text) {
				return nil, false
			}
			folded := strings.ToLower(norm.NFKC.String(text))
			out, changed = append(out[:0], folded...), changed || folded != text
		}
		if !changed {
			break
		}
		if round == maxDecodings {
			return nil, false
		}
	}
	// The reading is never longer than what it is made from, so it is built in place.
	length := 0
	for start, i := 1, 1; i <= len(out); i++ {
		if i < len(out) && out[i] != '/' && out[i] != '\\' {
			continue
		}
		segment := out[start:i]
		start = i + 1
		if end := bytes.IndexAny(segment, ";?#\x00"); end >= 0 {
			segment = segment[:end]
		}
		name := bytes.TrimRight(segment, ". \t\r\n")
		if len(name) == 0 {
			if bytes.IndexByte(segment, '.') >= 0 {
				return nil, false
			}
			continue
		}
		out[length] = '/'
		length++
		for _, c := range name {
			if 'A' <= c && c <= 'Z' {
				c += 'a' - 'A'
			}
			out[length] = c
			length++
		}
	}
	return out[:length], true
}

// unescape removes one layer of %XX and %uXXXX escapes, in place.
func unescape(s []byte) []byte {
	if bytes.IndexByte(s, '%') < 0 {
		return s
	}
	out := s[:0]
	for i := 0; i < len(s); i++ {
		if c, ok := escapeAt(s, i); ok {
			out, i = append(out, c), i+2
			continue
		}
		if s[i] == '%' && i+5 < len(s) && s[i+1]|0x20 == 'u' {
			if r, err := strconv.ParseUint(string(s[i+2:i+6]), 16, 16); err == nil {
				out, i = utf8.AppendRune(out, rune(r)), i+5
				continue
			}
		}
		out = append(out, s[i])
	}
	return out
}

func hasHighByte(s []byte) bool {
	for _, c := range s {
		if c >= utf8.RuneSelf {
			return true
		}
	}
	return false
}

// hasOverlongUTF8 finds the invalid encodings that some decoders read as ASCII.
func hasOverlongUTF8(s string) bool {
	for i := range len(s) - 1 {
		if s[i] == 0xc0 || s[i] == 0xc1 || s[i] >= 0xe0 && s[i]&7 == 0 && s[i] != 0xe8 && s[i+1] == 0x80 {
			return true
		}
	}
	return false
}

// firstSegments cuts path after n segments, keeping the slash that ends the last.
func firstSegments(path string, n int) string {
	for i := 1; i < len(path); i++ {
		if path[i] == '/' {
			if n--; n == 0 {
				return path[:i+1]
			}
		}
	}
	return path
}
