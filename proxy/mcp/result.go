package mcp

import (
	"net/http"

	"github.com/go-json-experiment/json/jsontext"
)

// TurnedAway reports whether a response shows that the server declined a request
// without acting on it. A tool's own failure can surface as 400, 403 or 404, so
// those count only where the protocol gives them a meaning.
func TurnedAway(request http.Header, status int, response http.Header) bool {
	switch status {
	case http.StatusBadRequest:
		return Revision(request.Get(HeaderRevision)).Modern()
	case http.StatusForbidden:
		return response.Get("WWW-Authenticate") != ""
	case http.StatusNotFound:
		return request.Get(HeaderSession) != ""
	case http.StatusTemporaryRedirect, http.StatusPermanentRedirect, http.StatusUnauthorized, http.StatusMethodNotAllowed,
		http.StatusNotAcceptable, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType,
		http.StatusMisdirectedRequest, http.StatusTooManyRequests:
		return true
	}
	return false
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
		if id := m.Result.Object("task").Text("taskId"); id != "" {
			r.Kind, r.TaskID = TaskHandle, id
		}
	}
	return r
}
