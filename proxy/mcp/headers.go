package mcp

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// The protocol's headers, spelt as http.Header keys.
const (
	HeaderRevision = "Mcp-Protocol-Version"
	HeaderSession  = "Mcp-Session-Id"
	HeaderMethod   = "Mcp-Method"
	HeaderName     = "Mcp-Name"
	HeaderParam    = "Mcp-Param-"
)

// Errors about a request's headers.
var (
	ErrHeaderMismatch  = errors.New("a header disagrees with the body")
	ErrUnknownRevision = errors.New("unsupported protocol version")
)

// CheckHeaders returns a request's revision, once its headers are found to
// agree with m, which is nil if there is no body. A request with no mirror
// headers at all misleads nobody, and is left for the server to judge.
func CheckHeaders(h http.Header, m *Message) (Revision, error) {
	for _, name := range []string{HeaderRevision, HeaderSession, HeaderMethod, HeaderName} {
		if len(h[name]) > 1 {
			return "", fmt.Errorf("%w: %s is given twice", ErrHeaderMismatch, name)
		}
	}
	if m == nil {
		m = new(Message)
	}
	if values := h[HeaderMethod]; values != nil && values[0] != string(m.Method) {
		return "", fmt.Errorf("%w: %s", ErrHeaderMismatch, HeaderMethod)
	}
	if values := h[HeaderName]; values != nil && decodeHeader(values[0]) != m.Subject() {
		return "", fmt.Errorf("%w: %s", ErrHeaderMismatch, HeaderName)
	}
	if named := m.Method == ToolsCall || m.Method == PromptsGet || m.Method == ResourcesRead; named && mirrors(h) && h[HeaderName] == nil {
		return "", fmt.Errorf("%w: %s is missing", ErrHeaderMismatch, HeaderName)
	}
	revision := Revision(h.Get(HeaderRevision))
	if m.Meta.Get(MetaRevision) != nil && m.Meta.Text(MetaRevision) != string(revision) {
		return "", fmt.Errorf("%w: %s", ErrHeaderMismatch, HeaderRevision)
	}
	// An initialize request offers a revision, and the server picks one.
	if revision == "" || m.Method == Initialize && !slices.Contains(Revisions, revision) {
		return Revision20250326, nil
	}
	if !slices.Contains(Revisions, revision) {
		return "", fmt.Errorf("%w %.32q", ErrUnknownRevision, revision)
	}
	return revision, nil
}

// mirrors reports whether a request has mirror headers, in a revision that requires them all.
func mirrors(h http.Header) bool {
	return h[HeaderMethod] != nil && Revision(h.Get(HeaderRevision)).Modern()
}

// A mirror is an argument that a header repeats, or that holds such arguments, or both.
type mirror struct {
	argument, header string
	inner            []mirror
}

func findMirrors(schema Object) (found []mirror) {
	for _, property := range schema.Object("properties") {
		child, _ := ParseObject(property.Value)
		m := mirror{argument: property.Name, inner: findMirrors(child)}
		if name := child.Text("x-mcp-header"); name != "" {
			m.header = http.CanonicalHeaderKey(HeaderParam + name)
		}
		if m.header != "" || m.inner != nil {
			found = append(found, m)
		}
	}
	return found
}

// eachMirror gives use each header with its argument, which may be nil. It reads each object once.
func eachMirror(list []mirror, arguments jsontext.Value, use func(header string, argument jsontext.Value) error) error {
	if list == nil {
		return nil
	}
	values := make(map[string]jsontext.Value, len(list))
	for _, m := range list {
		values[m.argument] = nil
	}
	// What is not an object has none of the arguments.
	_ = scan(arguments, lenient, func(s *scanner) error {
		return s.members(func(name string) error {
			value, err := s.skip()
			if _, wanted := values[name]; wanted {
				values[name] = value
			}
			return err
		})
	})
	for _, m := range list {
		if m.header != "" {
			if err := use(m.header, values[m.argument]); err != nil {
				return err
			}
		}
		if err := eachMirror(m.inner, values[m.argument], use); err != nil {
			return err
		}
	}
	return nil
}

// mirrored returns the text that a header must hold, and the argument's kind,
// which is 0 if the header must be absent.
func mirrored(argument jsontext.Value) (string, jsontext.Kind) {
	switch kind := argument.Kind(); kind {
	case '"':
		text, _ := Text(argument)
		return text, kind
	case '0', 't', 'f':
		canonical, _ := Canonical(argument)
		return string(canonical), kind
	}
	return "", 0
}

// CheckParamHeaders refuses an Mcp-Param header that the tool declares and
// that is missing or disagrees with arguments.
func (t *Tool) CheckParamHeaders(h http.Header, arguments jsontext.Value) error {
	return eachMirror(t.headers, arguments, func(name string, argument jsontext.Value) error {
		values := h[name]
		want, kind := mirrored(argument)
		if values == nil {
			// Clients leave out a number that a double may not hold.
			const safeDigits = 15
			if mirrors(h) && kind != 0 && (kind != '0' || len(want) <= safeDigits && !strings.Contains(want, ".")) {
				return fmt.Errorf("%w: %s is missing", ErrHeaderMismatch, name)
			}
			return nil
		}
		got := decodeHeader(values[0])
		agrees := got == want || kind == '0' && Equal(jsontext.Value(got), jsontext.Value(want))
		if len(values) > 1 || kind == 0 || !agrees {
			return fmt.Errorf("%w: %s", ErrHeaderMismatch, name)
		}
		return nil
	})
}

// SetParamHeaders makes the Mcp-Param headers that the tool declares mirror
// arguments, or removes them in a revision that has none. Others stay.
func (t *Tool) SetParamHeaders(h http.Header, revision Revision, arguments jsontext.Value) {
	_ = eachMirror(t.headers, arguments, func(name string, argument jsontext.Value) error {
		if text, kind := mirrored(argument); kind != 0 && revision.Modern() {
			h.Set(name, encodeHeader(text))
		} else {
			h.Del(name)
		}
		return nil
	})
}

const wrapPrefix, wrapSuffix = "=?base64?", "?="

func unwrap(value string) (string, bool) {
	inner, opens := strings.CutPrefix(value, wrapPrefix)
	inner, closes := strings.CutSuffix(inner, wrapSuffix)
	return inner, opens && closes
}

func decodeHeader(value string) string {
	if inner, wrapped := unwrap(value); wrapped {
		if decoded, err := base64.StdEncoding.DecodeString(inner); err == nil {
			return string(decoded)
		}
	}
	return value
}

func encodeHeader(text string) string {
	_, looksWrapped := unwrap(text)
	unsafe := strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
	if looksWrapped || unsafe || strings.TrimSpace(text) != text {
		return wrapPrefix + base64.StdEncoding.EncodeToString([]byte(text)) + wrapSuffix
	}
	return text
}
