package mcpgate

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/mcp"
)

// maxControlBytes caps a message that has no business carrying data, such as a
// ping, whose _meta is free text all the same.
const maxControlBytes = 64 << 10

// checkMessage applies the rule for the message's method.
func (e *exchange) checkMessage(ctx context.Context) error {
	m := e.message
	if err := e.checkInputResponses(); err != nil {
		return err
	}
	switch m.Method {
	case "":
		return e.checkAnswer(m.Result)
	case mcp.ToolsCall:
		return nil
	case mcp.PromptsGet:
		if err := e.checkPrompt(m.Subject()); err != nil {
			return err
		}
		return checkFields(e.Exchange, m.Params.Object("arguments").Names())
	case mcp.ResourcesRead:
		return e.checkResource(m.Subject())
	case mcp.TasksUpdate:
		return e.claim(ctx, task, m.Subject())
	}
	if !m.Method.Known() {
		return denial.MCPMethodNotAllowed.Hintf("%.64q is not an MCP method that Waybill can check", m.Method)
	}
	if len(m.Raw) > maxControlBytes {
		return denial.MessageTooLarge.Hintf("a %s message may have %d bytes at most", m.Method, maxControlBytes)
	}
	switch m.Method {
	case mcp.ResourcesSubscribe, mcp.ResourcesRelease:
		return e.checkResource(m.Subject())
	case mcp.SubscriptionsListen:
		return e.checkSubscriptions()
	case mcp.CompletionComplete:
		return e.checkCompletion()
	case mcp.TasksGet, mcp.TasksResult, mcp.TasksCancel:
		return e.claim(ctx, task, m.Subject())
	case mcp.Cancelled:
		e.gate.unsent.cancel(e.key(m.Params.Get("requestId")))
	}
	return nil
}

func (e *exchange) checkPrompt(name string) error {
	if !e.Binding.MCP.AllowsPrompt(name) {
		return denial.MCPPromptNotAllowed.Hintf("binding %s does not allow the prompt %.128q; list it in mcp.prompts", e.Binding.Name(), name)
	}
	return nil
}

func (e *exchange) checkResource(uri string) error {
	if !e.Binding.MCP.AllowsResource(uri) {
		return denial.MCPResourceNotAllowed.Hintf("binding %s does not allow the resource %.256q; list a prefix of it in mcp.resources", e.Binding.Name(), uri)
	}
	return nil
}

func (e *exchange) checkSubscriptions() error {
	wanted := e.message.Params.Object("notifications")
	if err := wanted.Misspelt("resourceSubscriptions"); err != nil {
		return denial.MCPMalformed.Hintf("%v", err)
	}
	list := wanted.Get("resourceSubscriptions")
	if list == nil || list.Kind() == 'n' {
		return nil
	}
	uris, err := mcp.ParseArray(list)
	if err != nil {
		return denial.MCPMalformed.Hintf("resourceSubscriptions: %v", err)
	}
	for _, uri := range uris {
		text, _ := mcp.Text(uri)
		if err := e.checkResource(text); err != nil {
			return err
		}
	}
	return nil
}

// checkCompletion lets a value be completed only for what could itself be used.
func (e *exchange) checkCompletion() error {
	params := e.message.Params
	ref, given := params.Object("ref"), params.Object("context")
	if err := errors.Join(ref.Misspelt("type"), given.Misspelt("arguments")); err != nil {
		return denial.MCPMalformed.Hintf("%v", err)
	}
	fields := append(given.Object("arguments").Names(), params.Object("argument").Text("name"))
	if err := checkFields(e.Exchange, fields); err != nil {
		return err
	}
	if ref.Text("type") == "ref/prompt" {
		return e.checkPrompt(ref.Text("name"))
	}
	return e.checkResource(ref.Text("uri"))
}

func (e *exchange) checkInputResponses() error {
	if !e.Binding.HasBodyRules() {
		return nil
	}
	for _, response := range e.message.Params.Object("inputResponses") {
		answer, _ := mcp.ParseObject(response.Value)
		if err := e.checkAnswer(answer); err != nil {
			return err
		}
	}
	return nil
}

// checkAnswer applies the body classes to what a client tells a server that
// asked. The fields of a form count as themselves. Any other answer counts by
// its own members, such as "roots", or "model" for a sample.
func (e *exchange) checkAnswer(answer mcp.Object) error {
	if answer.Get("action") != nil && answer.Get("content").Kind() == '{' {
		answer = append(answer.With("content", nil), answer.Object("content")...)
	}
	return checkFields(e.Exchange, slices.DeleteFunc(answer.Names(), func(name string) bool { return name == "action" || name == "_meta" }))
}

func checkFields(x *chain.Exchange, names []string) error {
	if x.Binding.HasBodyRules() && len(names) > 0 {
		if refusal := x.Binding.CheckFields(names); refusal != nil {
			return refusal
		}
	}
	return nil
}

// BodyClasses is the plugin that applies request_body_classes to a call's
// arguments. It goes after whatever renames or adds them.
type BodyClasses struct{}

// GovernsMCP implements chain.Governor.
func (BodyClasses) GovernsMCP() {}

// Handle implements chain.Plugin.
func (BodyClasses) Handle(ctx context.Context, x *chain.Exchange, next chain.Next) (*http.Response, error) {
	if x.Call != nil && x.Binding.HasBodyRules() {
		if err := checkArguments(x, x.Call.Arguments); err != nil {
			return nil, err
		}
	}
	return next(ctx, x)
}

func checkArguments(x *chain.Exchange, arguments jsontext.Value) error {
	members, err := mcp.ParseObject(arguments)
	if err != nil {
		return denial.MCPMalformed.Hintf("the arguments: %v", err)
	}
	return checkFields(x, members.Names())
}
