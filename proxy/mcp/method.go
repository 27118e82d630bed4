package mcp

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// A Revision is a version of the protocol.
type Revision string

// The revisions of Streamable HTTP.
const (
	Revision20250326 Revision = "2025-03-26"
	Revision20250618 Revision = "2025-06-18"
	Revision20251125 Revision = "2025-11-25"
	Revision20260728 Revision = "2026-07-28"
)

// Revisions lists those that Waybill can check, newest first.
var Revisions = []Revision{Revision20260728, Revision20251125, Revision20250618, Revision20250326}

// Modern reports whether r has no handshake and no sessions.
func (r Revision) Modern() bool { return r >= Revision20260728 }

// A Method is the method of a request or a notification.
type Method string

// The methods that some check treats specially.
const (
	Initialize          Method = "initialize"
	Discover            Method = "server/discover"
	Cancelled           Method = "notifications/cancelled"
	ToolsList           Method = "tools/list"
	ToolsCall           Method = "tools/call"
	ToolsListChanged    Method = "notifications/tools/list_changed"
	PromptsGet          Method = "prompts/get"
	ResourcesRead       Method = "resources/read"
	ResourcesSubscribe  Method = "resources/subscribe"
	ResourcesRelease    Method = "resources/unsubscribe"
	CompletionComplete  Method = "completion/complete"
	SubscriptionsListen Method = "subscriptions/listen"
	SubscriptionsAck    Method = "notifications/subscriptions/acknowledged"
	TasksGet            Method = "tasks/get"
	TasksResult         Method = "tasks/result"
	TasksUpdate         Method = "tasks/update"
	TasksCancel         Method = "tasks/cancel"
)

var clientMethods = []Method{
	ToolsCall, ToolsList, Initialize, Discover, Cancelled, "ping", "logging/setLevel",
	"notifications/initialized", "notifications/progress", "notifications/roots/list_changed", "notifications/tasks/status",
	"prompts/list", "resources/list", "resources/templates/list", "tasks/list",
	PromptsGet, ResourcesRead, ResourcesSubscribe, ResourcesRelease, CompletionComplete, SubscriptionsListen,
	TasksGet, TasksResult, TasksUpdate, TasksCancel,
}

// Known reports whether some revision lets a client send m.
func (m Method) Known() bool { return slices.Contains(clientMethods, m) }

// IsNotification reports whether m gets no response.
func (m Method) IsNotification() bool { return strings.HasPrefix(string(m), "notifications/") }

// subject names the parameter that says what m acts on.
func (m Method) subject() string {
	switch m {
	case ToolsCall, PromptsGet:
		return "name"
	case ResourcesRead, ResourcesSubscribe, ResourcesRelease:
		return "uri"
	case TasksGet, TasksResult, TasksUpdate, TasksCancel:
		return "taskId"
	}
	return ""
}

// RevisionsJSON is Revisions as a JSON array.
func RevisionsJSON() jsontext.Value {
	var quoted []jsontext.Value
	for _, r := range Revisions {
		quoted = append(quoted, Quote(string(r)))
	}
	return Array(quoted)
}
