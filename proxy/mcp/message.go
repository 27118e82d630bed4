// Package mcp reads and writes Model Context Protocol messages over Streamable
// HTTP. It refuses whatever two readers could understand differently, and
// keeps every value as the bytes that were read.
package mcp

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/receipts/quickjson"
)

// Errors that callers tell apart.
var (
	ErrBatch    = errors.New("JSON-RPC batches are refused; send one message in each request")
	ErrTooDeep  = errors.New("the JSON is nested too deeply")
	ErrTooLarge = errors.New("the message is too large")
)

// Members of _meta that the protocol defines.
const (
	MetaRevision     = "io.modelcontextprotocol/protocolVersion"
	MetaCapabilities = "io.modelcontextprotocol/clientCapabilities"
	MetaSubscription = "io.modelcontextprotocol/subscriptionId"
)

// A Message is one JSON-RPC request, notification or response.
type Message struct {
	// Raw is the whole message, as read.
	Raw []byte
	// ID is nil in a notification.
	ID jsontext.Value
	// Method is empty in a response.
	Method Method
	// Params, and Meta, which is params._meta, are read from clients only.
	Params, Meta Object
	// Result holds the members of a response's result.
	Result Object

	envelope Object
	subject  string
	// room holds the members of most messages.
	room struct{ envelope, body [4]Member }
}

var (
	envelopeNames = []string{"jsonrpc", "id", "method", "params", "result", "error"}
	callNames     = []string{"name", "arguments", "_meta", "task", "inputResponses", "requestState"}
	// decidingNames are the parameters on which some decision rests.
	decidingNames = append([]string{"uri", "ref", "argument", "context", "notifications", "taskId", "cursor"}, callNames...)
)

// ParseClient reads a message on its way to a server. At every level it refuses
// invalid Unicode, and names that repeat or differ only in case. Along with an
// error it returns whatever it had read, for the id.
func ParseClient(raw []byte, maxDepth int) (*Message, error) {
	m := &Message{Raw: raw}
	if err := m.read(strict, func(s *scanner) error { return m.collect(s, &m.envelope, maxDepth) }); err != nil {
		return m, err
	}
	return m, m.checkClient()
}

// collect reads the envelope, or one of the objects in it that Message holds.
func (m *Message) collect(s *scanner, into *Object, maxDepth int) error {
	return s.collect(into, func(name string) error {
		var child *Object
		switch {
		case into == &m.envelope && name == "params":
			child, m.Params = &m.Params, m.room.body[:0]
		case into == &m.envelope && name == "result":
			child = &m.Result
		case into == &m.Params && name == "_meta":
			child = &m.Meta
		}
		if child == nil || s.decoder.PeekKind() == 'n' {
			return s.check(maxDepth)
		}
		return m.collect(s, child, maxDepth)
	})
}

// ParseServer reads a message on its way to a client. It is strict about the
// envelope and the names in a result, and leaves their values as they are.
func ParseServer(raw []byte) (*Message, error) {
	m := &Message{Raw: raw}
	err := m.read(lenient, func(s *scanner) error {
		return s.collect(&m.envelope, func(name string) error {
			if name != "result" || s.decoder.PeekKind() != '{' {
				_, err := s.skip()
				return err
			}
			m.Result = m.room.body[:0]
			return s.collect(&m.Result, func(string) error {
				_, err := s.skip()
				return err
			})
		})
	})
	if err != nil {
		return nil, err
	}
	return m, m.Result.Misspelt("tools", "nextCursor", "resultType", "isError", "task", "taskId")
}

// read scans the message and checks its envelope.
func (m *Message) read(options jsontext.Options, read func(*scanner) error) error {
	if jsontext.Value(m.Raw).Kind() == '[' {
		return ErrBatch
	}
	m.envelope = m.room.envelope[:0]
	err := scan(m.Raw, options, read)
	id := m.envelope.Get("id")
	if id.Kind() == '"' || id.Kind() == '0' && !bytes.ContainsAny(id, ".eE") {
		m.ID = id
	}
	if err != nil {
		return err
	}
	m.Method = Method(m.envelope.Text("method"))
	parts := 0
	for _, name := range []string{"method", "result", "error"} {
		if m.envelope.Get(name) != nil {
			parts++
		}
	}
	switch {
	case !Equal(m.envelope.Get("jsonrpc"), jsonrpcVersion.Value):
		return errors.New(`"jsonrpc" must be "2.0"`)
	case parts != 1:
		return errors.New("a message needs exactly one of method, result and error")
	case m.Error() != nil && (id == nil || id.Kind() == 'n'):
		// An error about a message that could not be read has no id.
	case id != nil && m.ID == nil:
		return errors.New("an id must be a string or an integer")
	case m.Method == "" && m.envelope.Get("method") != nil:
		return errors.New("a method must be a string that is not empty")
	case m.Method == "" && id == nil:
		return errors.New("a response needs an id")
	}
	return m.envelope.Misspelt(envelopeNames...)
}

func (m *Message) checkClient() error {
	if name := m.Method.subject(); name != "" {
		m.subject = m.Params.Text(name)
	}
	if err := only(m.envelope, envelopeNames, "a JSON-RPC message"); err != nil {
		return err
	}
	if m.Method == "" {
		if m.envelope.Get("params") != nil {
			return errors.New("a response has no params")
		}
		return nil
	}
	if err := errors.Join(m.Params.Misspelt(decidingNames...), m.Meta.Misspelt(MetaRevision)); err != nil {
		return err
	}
	if m.Method.Known() && m.Method.IsNotification() != (m.ID == nil) {
		return fmt.Errorf("%s: a request needs an id, and a notification must have none", m.Method)
	}
	if name := m.Method.subject(); name != "" && m.subject == "" {
		return fmt.Errorf("%s needs a string in params.%s", m.Method, name)
	}
	if kind := m.Params.Get("arguments").Kind(); kind != 0 && kind != '{' && kind != 'n' {
		return errors.New("params.arguments must be an object")
	}
	if m.Method == ToolsCall {
		return only(m.Params, callNames, "the params of tools/call")
	}
	return nil
}

func only(o Object, known []string, where string) error {
	for _, m := range o {
		if !slices.Contains(known, m.Name) {
			return fmt.Errorf("%.64q has no meaning in %s", m.Name, where)
		}
	}
	return nil
}

// Subject is the tool, prompt, resource or task that a request names, if any.
func (m *Message) Subject() string { return m.subject }

// Error returns a response's error object, or nil.
func (m *Message) Error() jsontext.Value { return m.envelope.Get("error") }

// Answers reports whether m is the response to the request with this id.
func (m *Message) Answers(id jsontext.Value) bool {
	return m.Method == "" && m.ID != nil && Equal(m.ID, id)
}

// Body returns the members of the message itself.
func (m *Message) Body() Object { return m.envelope }

// NewID returns a request id that no client has used.
func NewID() jsontext.Value { return Quote("waybill-" + rand.Text()) }

var jsonrpcVersion = Member{"jsonrpc", Quote("2.0")}

// Request writes a request, or a notification if id is nil.
func Request(id jsontext.Value, method Method, params Object) []byte {
	const frame = len(`{"jsonrpc":"2.0","id":,"method":"","params":}`)
	out := append(make([]byte, 0, frame+len(id)+len(method)+params.size()), `{"jsonrpc":"2.0"`...)
	if id != nil {
		out = append(append(out, `,"id":`...), id...)
	}
	out = quickjson.AppendQuote(append(out, `,"method":`...), method)
	return append(params.Append(append(out, `,"params":`...)), '}')
}

// Response writes the response that carries result.
func Response(id, result jsontext.Value) []byte {
	return Object{jsonrpcVersion, {"id", id}, {"result", result}}.JSON()
}

// An ErrorCode is the code of a JSON-RPC error.
type ErrorCode int

// The error codes that Waybill sends.
const (
	CodeInvalidRequest      ErrorCode = -32600
	CodeMethodNotFound      ErrorCode = -32601
	codeInvalidParams       ErrorCode = -32602
	CodeHeaderMismatch      ErrorCode = -32020
	codeMissingCapability   ErrorCode = -32021
	CodeUnsupportedRevision ErrorCode = -32022
	// CodeDenied is Waybill's own, outside the range that JSON-RPC reserves.
	CodeDenied ErrorCode = -31403
)

// ErrorResponse writes an error response. id and data may be nil.
func ErrorResponse(id jsontext.Value, code ErrorCode, message string, data jsontext.Value) []byte {
	if id == nil {
		id = jsontext.Value("null")
	}
	detail := Object{{"code", fmt.Append(nil, int(code))}, {"message", Quote(message)}}.With("data", data)
	return Object{jsonrpcVersion, {"id", id}, {"error", detail.JSON()}}.JSON()
}

// TextResult writes a tool result that holds one text.
func TextResult(revision Revision, text string, isError bool) jsontext.Value {
	content := Object{{"type", Quote("text")}, {"text", Quote(text)}}.JSON()
	result := Object{{"content", Array([]jsontext.Value{content})}, {"isError", fmt.Append(nil, isError)}}
	return Complete(revision, result).JSON()
}

// Complete marks a final result as the revision requires.
func Complete(revision Revision, result Object) Object {
	if revision.Modern() {
		return result.With("resultType", Quote("complete"))
	}
	return result.With("resultType", nil)
}
