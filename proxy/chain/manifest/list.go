package manifest

import (
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/errgroup"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/mcp"
)

// parallelReviews lets the reviews of one list share commits.
const parallelReviews = 64

// maxWarnings bounds what one list puts in the log.
const maxWarnings = 10

// maxCapabilities is the size past which a server's capabilities pass unread.
const maxCapabilities = 64 << 10

var jsonTrue = jsontext.Value("true")

// A lister rewrites what one reply says about a server's tools.
type lister struct {
	plugin *Plugin
	ctx    context.Context
	x      *chain.Exchange
	peer   chain.PeerFacts
}

func (l *lister) rewrite(m *mcp.Message) ([]byte, error) {
	request := l.x.RPC.Message
	switch {
	case m.Result.Get("tools") != nil && (m.Result.Get("tools").Kind() == '[' || l.x.Call == nil):
		return l.filter(m)
	case request != nil && (request.Method == mcp.Initialize || request.Method == mcp.Discover) && m.Result != nil:
		l.plugin.versions.Put(l.x.Origin, serverVersion(m.Result), 1)
		// The list that the client sees changes with each approval, whatever the server's does.
		if len(m.Result.Get("capabilities")) > maxCapabilities {
			break
		}
		if capabilities := m.Result.Object("capabilities"); capabilities.Get("tools").Kind() == '{' {
			tools := capabilities.Object("tools").With("listChanged", jsonTrue)
			return mcp.Response(m.ID, m.Result.With("capabilities", capabilities.With("tools", tools.JSON()).JSON()).JSON()), nil
		}
	}
	return nil, nil
}

// filter leaves in a list only the reviewed definitions, and asks about the rest.
func (l *lister) filter(m *mcp.Message) ([]byte, error) {
	p, x := l.plugin, l.x
	if m.Result.Get("tools").Kind() == 'n' {
		return nil, nil
	}
	listed, err := readPage(m.Result)
	if err != nil {
		return nil, denial.MCPReplyUnreadable.Hintf("the server's reply was withheld: %v", err)
	}
	if request := x.RPC.Message; request != nil && listed.cursor != nil && mcp.Equal(listed.cursor, request.Params.Get("cursor")) {
		return nil, denial.MCPReplyUnreadable.Hintf("the server's reply was withheld: %v", errCursorLoop)
	}
	o := p.newObservation(x, l.peer)
	o.pages = []*page{listed}
	// With no sound attestation there is nothing to approve, and each call says why.
	o.deployment, err = p.attestation(l.ctx, x, l.peer)
	if err == nil {
		err = p.current(l.ctx, x, o.deployment)
	}
	questions, asking := errgroup.WithContext(l.ctx)
	questions.SetLimit(parallelReviews)
	var shown []jsontext.Value
	settled, unusable := true, 0
	for _, name := range listed.names {
		live := p.capability(x, o, name)
		if live.tool == nil {
			if unusable++; unusable <= maxWarnings {
				p.config.Logger.Warn().Str("error", fmt.Sprintf("%.400v", live.absence)).Str("server", x.Binding.Name()).
					Str("tool", fmt.Sprintf("%.128s", name)).Msg("a tool is left out of the list")
			}
			continue
		}
		candidates, usable := p.candidates(x, name, "")
		manifest := closest(candidates, live)
		if !usable || len(compare(manifest, live)) > 0 {
			if usable {
				p.drifted.Put(x.Origin, time.Now(), 1)
			}
			if settled = false; err == nil && asking.Err() == nil {
				questions.Go(func() error {
					_, err := p.ask(l.ctx, x, live, manifest)
					return err
				})
			}
		} else if err == nil {
			p.matched(l.ctx, x, manifest, o)
		}
		if manifest == nil {
			continue
		}
		if reviewed := p.reviewed(manifest, live); reviewed != nil {
			shown = append(shown, asReviewed(reviewed, live.tool))
		}
	}
	if err == nil {
		err = questions.Wait()
	}
	if err != nil {
		p.config.Logger.Warn().Err(err).Str("server", x.Binding.Name()).Msg("no review could be opened for a server's tools")
	}
	result := m.Result.With("tools", mcp.Array(shown))
	if x.RPC.Revision.Modern() {
		if result = result.With("cacheScope", mcp.Quote("private")); !settled {
			result = result.With("ttlMs", jsontext.Value("0"))
		}
	}
	return mcp.Response(m.ID, result.JSON()), nil
}

// asReviewed is the reviewed definition, with the server's present word on
// whether the tool runs as a task, which differs by revision.
func asReviewed(reviewed, live *mcp.Tool) jsontext.Value {
	if reviewed.TaskSupport == live.TaskSupport {
		return reviewed.Definition
	}
	var execution jsontext.Value
	if live.TaskSupport != "" {
		execution = mcp.Object{{Name: "taskSupport", Value: mcp.Quote(live.TaskSupport)}}.JSON()
	}
	members, _ := mcp.ParseObject(reviewed.Definition)
	return members.With("execution", execution).JSON()
}
