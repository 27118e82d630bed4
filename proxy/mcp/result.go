package mcp

import (
	"bytes"
	"io"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// TurnedAway reports whether HTTP or MCP defines resp to mean that the request
// was not acted on. A tool's own failure can surface as 400, 403 or 404, so those
// count only in the form that the protocol gives them. A 406 or a 429 may follow
// the work.
func TurnedAway(request http.Header, resp *http.Response) bool {
	switch resp.StatusCode {
	case http.StatusBadRequest:
		return slices.Contains([]ErrorCode{CodeHeaderMismatch, codeMissingCapability, CodeUnsupportedRevision}, peekCode(resp))
	case http.StatusForbidden:
		return resp.Header.Get("WWW-Authenticate") != ""
	case http.StatusNotFound:
		return request.Get(HeaderSession) != ""
	case http.StatusTemporaryRedirect, http.StatusPermanentRedirect, http.StatusUnauthorized, http.StatusMethodNotAllowed,
		http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType, http.StatusMisdirectedRequest:
		return true
	}
	return false
}

// Answered reports whether resp has a status under which a request's response
// comes: 200, or the 400 that revision 2026-07-28 gives to invalid params.
func Answered(resp *http.Response) bool {
	return resp.StatusCode == http.StatusOK || resp.StatusCode == http.StatusBadRequest && peekCode(resp) == codeInvalidParams
}

// peekCode returns the code of a short JSON-RPC error, or 0, and leaves the body to be read again.
func peekCode(resp *http.Response) ErrorCode {
	if MediaType(resp.Header) != TypeJSON {
		return 0
	}
	head, _ := io.ReadAll(io.LimitReader(resp.Body, 4<<10)) // the next reader meets the error too
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(head), resp.Body), resp.Body}
	var message struct {
		Error struct {
			Code ErrorCode `json:"code"`
		} `json:"error"`
	}
	if json.Unmarshal(head, &message) != nil {
		return 0
	}
	return message.Error.Code
}

// A ResultKind says how far a response takes its request.
type ResultKind int

// The kinds of response.
const (
	// Final is a result that ends the request. It may be a tool's own error.
	Final ResultKind = iota + 1
	// RPCError is a JSON-RPC error.
	RPCError
	// InputRequired asks the client to repeat the request with answers.
	InputRequired
	// TaskHandle names work that goes on.
	TaskHandle
)

// A Result is a server's response to one request.
type Result struct {
	Kind ResultKind
	// Value is the result, or for RPCError the error object. Copy it to keep it.
	Value jsontext.Value
	// Members are the result's members.
	Members Object
	// IsError is a tool result's isError.
	IsError bool
	// TaskID is set for a TaskHandle.
	TaskID string
}

// AsResult classifies a response.
func (m *Message) AsResult() Result {
	if m.Error() != nil {
		return Result{Kind: RPCError, Value: m.Error()}
	}
	r := Result{Kind: Final, Value: m.envelope.Get("result"), Members: m.Result, IsError: m.Result.Get("isError").Kind() == 't'}
	switch m.Result.Text("resultType") {
	case "input_required":
		r.Kind = InputRequired
	case "task":
		r.Kind, r.TaskID = TaskHandle, m.Result.Text("taskId")
	default:
		if id, _ := Text(Find(m.Result.Get("task"), "taskId")); id != "" {
			r.Kind, r.TaskID = TaskHandle, id
		}
	}
	return r
}
