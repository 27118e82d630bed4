// Package admin is the one API through which people operate a node.
//
// Define and DefineList each declare an endpoint once, for both of its ends.
// A command calls it through a Client, which reaches the running server over
// the Unix socket in the state folder, or else opens the folder itself. Code
// that is already inside the server, such as the console, calls Handle.
//
// On the socket an endpoint is POST /v1/NAME with a JSON body. The answer is
// JSON Lines: any number of {"item":…}, then {"done":true} or {"error":…}.
package admin

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/problem"
)

// None is the request or the result of an endpoint that has none.
type None struct{}

// An Endpoint takes one request and gives one result.
type Endpoint[Request, Result any] struct {
	// Handle is the endpoint's work.
	Handle func(ctx context.Context, n *node.Node, req Request) (Result, error)
	list   *List[Request, Result]
}

// A List takes one request and streams any number of items.
type List[Request, Item any] struct {
	// Handle is the endpoint's work. It stops when send fails. One that waits
	// for new items does so only while n.Serving(), and its caller asks again.
	Handle func(ctx context.Context, n *node.Node, req Request, send func(Item) error) error
	name   string
}

// A handler is an endpoint with its types encoded.
type handler func(ctx context.Context, n *node.Node, request []byte, send func(item []byte) error) error

var handlers = map[string]handler{}

// exact carries raw JSON, such as a signed record, without respelling it.
var exact = json.JoinOptions(jsontext.PreserveRawStrings(true), jsontext.AllowInvalidUTF8(true))

// Define declares an endpoint. Call it in a package-level variable.
func Define[Request, Result any](name string, handle func(context.Context, *node.Node, Request) (Result, error)) *Endpoint[Request, Result] {
	list := DefineList(name, func(ctx context.Context, n *node.Node, req Request, send func(Result) error) error {
		result, err := handle(ctx, n, req)
		if err != nil {
			return err
		}
		return send(result)
	})
	return &Endpoint[Request, Result]{Handle: handle, list: list}
}

// DefineList declares a streaming endpoint. Call it in a package-level variable.
func DefineList[Request, Item any](name string, handle func(context.Context, *node.Node, Request, func(Item) error) error) *List[Request, Item] {
	if handlers[name] != nil {
		panic("admin: two endpoints are named " + name)
	}
	handlers[name] = func(ctx context.Context, n *node.Node, request []byte, send func([]byte) error) error {
		var req Request
		if err := json.Unmarshal(request, &req, exact, json.RejectUnknownMembers(true)); err != nil {
			return problem.Hint(fmt.Errorf("the server cannot read the request %s: %w", name, err), sameVersion)
		}
		return handle(ctx, n, req, func(item Item) error {
			encoded, err := json.Marshal(&item, exact)
			if err != nil {
				return err
			}
			return send(encoded)
		})
	}
	return &List[Request, Item]{Handle: handle, name: name}
}

const sameVersion = "restart the server, so that it runs the same version of Waybill as this command"

// Call runs the endpoint on c's node.
func (e *Endpoint[Request, Result]) Call(ctx context.Context, c *Client, req Request) (result Result, err error) {
	err = e.list.Each(ctx, c, req, func(r Result) error { result = r; return nil })
	return result, err
}

// Each runs the endpoint on c's node, and gives each item to receive until it
// fails. A list that was cut short is an error.
func (l *List[Request, Item]) Each(ctx context.Context, c *Client, req Request, receive func(Item) error) error {
	request, err := json.Marshal(&req, exact)
	if err != nil {
		return err
	}
	answer, err := c.call(ctx, l.name, request)
	if err != nil {
		return err
	}
	defer answer.Close()
	return readAnswer(ctx, answer, func(encoded []byte) error {
		var item Item
		if err := json.Unmarshal(encoded, &item, exact); err != nil {
			return problem.Hint(fmt.Errorf("cannot read the answer to %s: %w", l.name, err), sameVersion)
		}
		return receive(item)
	})
}

// All is Each as a sequence, whose last pair holds the error if there is one.
func (l *List[Request, Item]) All(ctx context.Context, c *Client, req Request) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		enough := errors.New("the loop ended")
		err := l.Each(ctx, c, req, func(item Item) error {
			if !yield(item, nil) {
				return enough
			}
			return nil
		})
		if err != nil && !errors.Is(err, enough) {
			var none Item
			yield(none, err)
		}
	}
}
