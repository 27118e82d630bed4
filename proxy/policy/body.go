package policy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/denial"
)

// A BodyClass names a kind of data that a request may carry.
type BodyClass struct {
	// Fields are top-level members of a JSON body, or arguments of a tool call.
	Fields []string `yaml:"fields,blank"`
	// ContentTypes admit bodies that are not JSON.
	ContentTypes []MediaRange `yaml:"content_types,blank"`
}

// A MediaRange is a media type such as image/png, or all of a kind, as in image/*.
type MediaRange string

// UnmarshalText reads a type with no parameters.
func (m *MediaRange) UnmarshalText(text []byte) error {
	mediaType, parameters, err := mime.ParseMediaType(string(text))
	kind, subtype, _ := strings.Cut(mediaType, "/")
	if err != nil || len(parameters) > 0 || subtype == "" || strings.Contains(kind, "*") || subtype != "*" && strings.Contains(subtype, "*") {
		return fmt.Errorf("%q is not a media type such as image/png or image/*", text)
	}
	*m = MediaRange(mediaType)
	return nil
}

func (m MediaRange) covers(mediaType string) bool {
	if kind, all := strings.CutSuffix(string(m), "*"); all {
		return strings.HasPrefix(mediaType, kind)
	}
	return mediaType == string(m)
}

// bodyRules are a binding's body classes taken together.
type bodyRules struct {
	classes  []*BodyClass
	byFields bool
	maxDepth int
}

func (b *Binding) linkBodyClasses(p *Policy) ([]*BodyClass, error) {
	if len(b.BodyClasses) == 0 {
		return nil, nil
	}
	b.body = &bodyRules{maxDepth: p.Limits.JSONDepth}
	for _, name := range b.BodyClasses {
		class := p.BodyClasses[string(name)]
		if class == nil {
			hint := ""
			if len(p.BodyClasses) > 0 {
				hint = fmt.Sprintf("; the nearest is %q", nearest(string(name), sortedKeys(p.BodyClasses)))
			}
			return nil, b.errorf("request_body_classes", "the body class %q is not defined under body_classes%s", name, hint)
		}
		b.body.classes = append(b.body.classes, class)
		b.body.byFields = b.body.byFields || len(class.Fields) > 0
	}
	return b.body.classes, nil
}

func (r *bodyRules) listsField(name string) bool {
	return slices.ContainsFunc(r.classes, func(c *BodyClass) bool { return slices.Contains(c.Fields, name) })
}

func (r *bodyRules) listsType(mediaType string) bool {
	return slices.ContainsFunc(r.classes, func(c *BodyClass) bool {
		return slices.ContainsFunc(c.ContentTypes, func(m MediaRange) bool { return m.covers(mediaType) })
	})
}

// HasBodyRules reports whether the binding has request_body_classes.
func (b *Binding) HasBodyRules() bool { return b.body != nil }

// BodyNeedsReading reports whether CheckBody needs the whole body. If not, the
// content type alone admits it and it can stream. Where a class has fields,
// every body is read, since a server may parse JSON whatever its label says.
func (b *Binding) BodyNeedsReading(contentType string) bool {
	if b.body == nil {
		return false
	}
	mediaType, _, err := mime.ParseMediaType(contentType)
	return b.body.byFields || err != nil || !b.body.listsType(mediaType)
}

// CheckBodyHeaders refuses headers by which a server could read a body
// differently from CheckBody.
func (b *Binding) CheckBodyHeaders(h http.Header) *denial.Error {
	if b.body == nil {
		return nil
	}
	if len(h["Content-Type"]) > 1 {
		return b.refuseBody("the request has more than one Content-Type")
	}
	for _, coding := range h["Content-Encoding"] {
		if b.body.byFields && !strings.EqualFold(coding, "identity") {
			return b.refuseBody("its fields are hidden by a Content-Encoding; send it uncompressed")
		}
	}
	return nil
}

// CheckBody decides whether a body belongs to the binding's classes. A JSON body
// goes by its top-level fields, and any other by its content type. An empty one passes.
func (b *Binding) CheckBody(contentType string, body []byte) *denial.Error {
	if b.body == nil || len(body) == 0 {
		return nil
	}
	mediaType, parameters, err := mime.ParseMediaType(contentType)
	if err != nil && contentType != "" {
		return b.refuseBody("its Content-Type is malformed")
	}
	listed := b.body.listsType(mediaType)
	labelled := mediaType == "application/json" || strings.HasSuffix(mediaType, "+json")
	if !b.body.byFields || !labelled && !looksLikeJSON(body) {
		if listed {
			return nil
		}
		return b.refuseBody("no class has its type; to allow it, add %.100q to content_types of a class", mediaType)
	}
	// Clients give JSON these labels when told nothing, and under them it has no second reading.
	harmless := mediaType == "" || mediaType == "text/plain" ||
		mediaType == "application/x-www-form-urlencoded" && !bytes.ContainsAny(body, "&=")
	if !labelled && !listed && !harmless {
		return b.refuseBody("it is JSON, but labelled %.100q", mediaType)
	}
	if charset := strings.ToLower(parameters["charset"]); charset != "" && charset != "utf-8" && charset != "us-ascii" {
		return b.refuseBody("JSON must be UTF-8")
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body))
	for {
		names, err := objectNames(decoder, b.body.maxDepth)
		if err != nil {
			return b.refuseBody("%v", err)
		}
		if denied := b.CheckFields(names); denied != nil {
			return denied
		}
		if len(bytes.TrimLeft(body[decoder.InputOffset():], " \t\r\n")) == 0 {
			return nil
		}
		// Only a listed type, such as JSON Lines, may hold several objects.
		if labelled || !listed {
			return b.refuseBody("more follows its JSON object")
		}
	}
}

// looksLikeJSON reports whether a forgiving parser could find an object at the
// start of body, alone or in an array, in UTF-8, UTF-16 or UTF-32.
func looksLikeJSON(body []byte) bool {
	for _, c := range body {
		if c > ' ' && strings.IndexByte("[\xef\xbb\xbf\xfe\xff", c) < 0 {
			return c == '{'
		}
	}
	return false
}

// objectNames reads one JSON object strictly, and returns its top-level names.
func objectNames(decoder *jsontext.Decoder, maxDepth int) (names []string, err error) {
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
		return nil, errors.New("it is not a JSON object in UTF-8 with no byte order mark")
	}
	for decoder.StackDepth() > 0 {
		token, err := decoder.ReadToken()
		switch {
		case errors.Is(err, jsontext.ErrDuplicateName):
			return nil, errors.New("its JSON has one name twice")
		case errors.Is(err, io.ErrUnexpectedEOF):
			return nil, errors.New("its JSON is cut short")
		case err != nil:
			return nil, fmt.Errorf("it is not valid JSON after byte %d", decoder.InputOffset())
		case decoder.StackDepth() > maxDepth:
			return nil, fmt.Errorf("its JSON nests deeper than the limit json_depth, %d", maxDepth)
		case decoder.StackDepth() == 1:
			if _, tokens := decoder.StackIndex(1); tokens%2 == 1 {
				names = append(names, token.String())
			}
		}
	}
	return names, nil
}

// CheckFields decides whether each name, a JSON field or a tool's argument,
// belongs to one of the binding's classes.
func (b *Binding) CheckFields(names []string) *denial.Error {
	if b.body == nil {
		return nil
	}
	for i, name := range names {
		if !b.body.listsField(name) {
			return b.refuseBody("no class has the field %.100q; to allow it, add it to fields of a class", name)
		}
		for _, earlier := range names[:i] {
			if strings.EqualFold(earlier, name) {
				return b.refuseBody("a server could take the fields %q and %q for one", earlier, name)
			}
		}
	}
	return nil
}

func (b *Binding) refuseBody(format string, args ...any) *denial.Error {
	return denial.BodyClassNotAllowed.Hintf("the binding %s takes bodies of the classes [%s], and this is not one: %s",
		b.Name(), join(b.BodyClasses), fmt.Sprintf(format, args...))
}
