package manifest

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/mcp"
)

// listen tells a listening client when a decision changes its list of tools.
// If the server has no stream to add that to, Waybill holds one open itself.
func (p *Plugin) listen(ctx context.Context, x *chain.Exchange, next chain.Next) (*http.Response, error) {
	request := x.RPC.Message
	var params mcp.Object
	if request != nil {
		if request.Params.Object("notifications").Get("toolsListChanged").Kind() != 't' {
			return next(ctx, x)
		}
		params = mcp.Object{{Name: "_meta", Value: mcp.Object{{Name: mcp.MetaSubscription, Value: request.ID}}.JSON()}}
	}
	notices := make(chan []byte)
	x.RPC.Notices = notices
	known := p.config.Review.Manifests(x.Caller, x.Binding.Name(), "")
	watch := sync.OnceFunc(func() {
		go func() {
			for ctx.Err() == nil {
				changed := p.config.Review.Changed()
				var send chan<- []byte
				now := p.config.Review.Manifests(x.Caller, x.Binding.Name(), "")
				if !slices.Equal(now, known) {
					send, changed = notices, nil
				}
				select {
				case send <- mcp.Request(nil, mcp.ToolsListChanged, params):
					known = now
				case <-changed:
				case <-ctx.Done():
				}
			}
		}()
	})

	var opening []byte
	if request == nil {
		watch()
	} else {
		// Nothing may come before the acknowledgement, which must promise our notices too.
		opening = mcp.Event{Data: mcp.Request(nil, mcp.SubscriptionsAck, params)}.Append(nil)
		x.RPC.Rewrite = append(x.RPC.Rewrite, func(m *mcp.Message) ([]byte, error) {
			if m.Method != mcp.SubscriptionsAck {
				return nil, nil
			}
			watch()
			ack := m.Body().Object("params")
			return mcp.Request(nil, m.Method, ack.With("notifications", ack.Object("notifications").With("toolsListChanged", jsonTrue).JSON())), nil
		})
	}
	resp, err := next(ctx, x)
	if err != nil || !lacksStream(x, resp.StatusCode) {
		return resp, err
	}
	_ = resp.Body.Close()
	return &http.Response{
		StatusCode: http.StatusOK, ContentLength: -1,
		Header: http.Header{"Content-Type": {mcp.TypeEvents}, "Cache-Control": {"no-store"}},
		Body:   io.NopCloser(io.MultiReader(bytes.NewReader(opening), silence{ctx})),
	}, nil
}

// lacksStream reports the status with which a server says that it never notifies.
func lacksStream(x *chain.Exchange, status int) bool {
	if x.RPC.Message != nil {
		return status == http.StatusNotFound
	}
	return status == http.StatusMethodNotAllowed && !x.RPC.Revision.Modern() && strings.Contains(x.Request.Header.Get("Accept"), mcp.TypeEvents)
}

// silence is a stream that says nothing until its request ends.
type silence struct{ ctx context.Context }

func (s silence) Read([]byte) (int, error) {
	<-s.ctx.Done()
	return 0, context.Cause(s.ctx)
}
