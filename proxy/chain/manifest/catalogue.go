package manifest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/bounded"
	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/mcp"
)

const (
	maxPages = 200
	// lightPage is the weight up to which a page is held without being counted.
	lightPage = 64 << 10
	// maxTools bounds one page, and toolBytes is roughly what it keeps for each.
	maxTools, toolBytes = 20_000, 128
	// cacheBytes bounds each of the caches of what servers have said.
	cacheBytes = 64 << 20
)

// A page is one tools/list result. It never changes.
type page struct {
	// before and after are the message's bytes on either side of its id.
	before, after []byte
	// definitions holds nil for a name that is listed twice.
	definitions map[string]jsontext.Value
	names       []string
	cursor      jsontext.Value
	version     string
}

func readPage(result mcp.Object) (*page, error) {
	p := &page{definitions: map[string]jsontext.Value{}, version: serverVersion(result)}
	if cursor := result.Get("nextCursor"); cursor.Kind() != 'n' {
		p.cursor = cursor
	}
	err := mcp.EachElement(result.Get("tools"), func(definition jsontext.Value) error {
		// What has no readable name is never shown, and so never reviewed.
		name, _ := mcp.Text(mcp.Find(definition, "name"))
		switch _, twice := p.definitions[name]; {
		case name == "":
		case twice:
			p.definitions[name] = nil
		case len(p.names) == maxTools:
			return fmt.Errorf("one page has more than %d", maxTools)
		default:
			p.names, p.definitions[name] = append(p.names, name), definition
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("its list of tools: %w", err)
	}
	return p, nil
}

// serverVersion is what a server says of itself in a result, if anything.
func serverVersion(result mcp.Object) string {
	const longest = 64
	info := result.Get("serverInfo")
	if info == nil {
		info = mcp.Find(result.Get("_meta"), "io.modelcontextprotocol/serverInfo")
	}
	version, _ := mcp.Text(mcp.Find(info, "version"))
	return strings.Clone(strings.ToValidUTF8(version[:min(len(version), longest)], ""))
}

// A catalogue reads lists of tools. A server sends the same bytes time after
// time, so each page and each definition is parsed once.
type catalogue struct {
	seed  maphash.Seed
	pages bounded.Map[uint64, *page]
	tools bounded.Map[uint64, parsedTool]
}

type parsedTool struct {
	raw  jsontext.Value
	tool *mcp.Tool
	err  error
}

func newCatalogue() *catalogue {
	c := &catalogue{seed: maphash.MakeSeed()}
	c.pages.Limit, c.tools.Limit = cacheBytes, cacheBytes
	return c
}

func (c *catalogue) tool(definition jsontext.Value) (*mcp.Tool, error) {
	key := maphash.Bytes(c.seed, definition)
	known, ok := c.tools.Get(key)
	if !ok || !bytes.Equal(known.raw, definition) {
		known = parsedTool{raw: definition.Clone()}
		known.tool, known.err = mcp.ParseTool(known.raw)
		c.tools.Put(key, known, 4*len(definition)+1024)
	}
	return known.tool, known.err
}

var (
	errCursorLoop  = errors.New("its list of tools repeats a cursor, and so never ends")
	errListedTwice = errors.New("the server lists it twice")
	errNotListed   = errors.New("the server does not list it")
)

// find returns the one definition of name in pages.
func (c *catalogue) find(pages []*page, name string) (*mcp.Tool, error) {
	var found jsontext.Value
	for _, p := range pages {
		if definition, listed := p.definitions[name]; listed {
			if definition == nil || found != nil {
				return nil, errListedTwice
			}
			found = definition
		}
	}
	if found == nil {
		return nil, errNotListed
	}
	return c.tool(found)
}

// An asker sends one request to the server that a call is bound for.
type asker func(ctx context.Context, header http.Header, body []byte) (*http.Response, error)

// A deflection is a server's answer to tools/list that the client must act on
// itself: by signing in, by starting a new session or by going elsewhere.
type deflection struct{ response *http.Response }

func (d *deflection) Error() string {
	return fmt.Sprintf("it answered tools/list with status %d", d.response.StatusCode)
}

// fetch reads every page of the list that x's caller would see.
func (c *catalogue) fetch(ctx context.Context, x *chain.Exchange, ask asker) ([]*page, error) {
	header, params := listRequest(x)
	limits := x.ReplyLimits()
	limits.Hurry = nil // ctx times the whole list
	var pages []*page
	for seen := map[string]bool{}; len(pages) < maxPages; {
		id := mcp.NewID()
		resp, err := ask(ctx, header, mcp.Request(id, mcp.ToolsList, params))
		if err != nil {
			return nil, err
		}
		p, err := c.read(resp, id, limits)
		if err != nil {
			return nil, err
		}
		if pages = append(pages, p); p.cursor == nil {
			return pages, nil
		}
		if seen[string(p.cursor)] {
			return nil, errCursorLoop
		}
		seen[string(p.cursor)] = true
		params = params.With("cursor", p.cursor)
		limits.MessageBytes -= int64(p.size())
		if p.weight() > lightPage {
			release, err := x.Reserve(int64(p.weight()))
			if err != nil {
				return nil, err
			}
			defer release()
		}
	}
	return nil, fmt.Errorf("its list of tools has more than %d pages", maxPages)
}

func (p *page) size() int { return len(p.before) + len(p.after) }

// weight is roughly the memory that p holds.
func (p *page) weight() int { return p.size() + toolBytes*len(p.names) }

// listRequest returns the headers and the params of a tools/list that carries
// all that identifies x's caller to the server, and nothing about one call.
func listRequest(x *chain.Exchange) (http.Header, mcp.Object) {
	header := make(http.Header, len(x.Request.Header))
	for name, values := range x.Request.Header {
		if !aboutOneCall(name) {
			header[name] = values
		}
	}
	header["Accept"] = []string{mcp.TypeJSON + ", " + mcp.TypeEvents}
	if !x.RPC.Revision.Modern() {
		return header, nil
	}
	header[mcp.HeaderMethod] = []string{string(mcp.ToolsList)}
	return header, mcp.Object{{Name: "_meta", Value: clientMeta(x).JSON()}}
}

func aboutOneCall(header string) bool {
	switch header {
	case "Content-Length", "Expect", "Idempotency-Key", "X-Idempotency-Key", "Last-Event-Id", mcp.HeaderMethod, mcp.HeaderName,
		"Traceparent", "Tracestate", "Baggage", "X-Request-Id":
		return true
	}
	return strings.HasPrefix(header, mcp.HeaderParam) || strings.HasPrefix(header, "Waybill-")
}

// clientMeta is how a client describes itself in each request, where there is no handshake.
func clientMeta(x *chain.Exchange) mcp.Object {
	const clientInfo = "io.modelcontextprotocol/clientInfo"
	meta := x.RPC.Message.Meta
	capabilities := meta.Get(mcp.MetaCapabilities)
	if capabilities == nil {
		capabilities = jsontext.Value("{}")
	}
	described := mcp.Object{{Name: mcp.MetaRevision, Value: mcp.Quote(string(x.RPC.Revision))}, {Name: mcp.MetaCapabilities, Value: capabilities}}
	return described.With(clientInfo, meta.Get(clientInfo))
}

// read returns the page in resp, and closes it.
func (c *catalogue) read(resp *http.Response, id jsontext.Value, limits mcp.Limits) (*page, error) {
	defer resp.Body.Close()
	switch status := resp.StatusCode; status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		const longest = 64 << 10
		body, _ := io.ReadAll(io.LimitReader(resp.Body, longest)) // the status and the headers are what matters
		kept := &http.Response{StatusCode: status, Header: resp.Header.Clone()}
		mcp.SetBody(kept, body)
		return nil, &deflection{kept}
	}
	var p *page
	err := mcp.ReadMessages(resp, limits, func(data []byte) (done bool, err error) {
		p, err = c.page(data, id)
		return p != nil, err
	})
	return p, err
}

// page returns the page in one message, or nil if that is not the response.
func (c *catalogue) page(data []byte, id jsontext.Value) (*page, error) {
	before, after, _ := bytes.Cut(data, id)
	key := maphash.Bytes(c.seed, before) ^ maphash.Bytes(c.seed, after)<<1
	if p, ok := c.pages.Get(key); ok && len(data) == p.size()+len(id) && bytes.Equal(p.before, before) && bytes.Equal(p.after, after) {
		return p, nil
	}
	data = bytes.Clone(data)
	result, ok, err := mcp.ResultIn(data, id)
	if !ok {
		return nil, err
	}
	if result.Kind != mcp.Final {
		return nil, fmt.Errorf("it answered tools/list with %.200s", result.Value)
	}
	p, err := readPage(result.Members)
	if err != nil {
		return nil, err
	}
	p.before, p.after = data[:len(before)], data[len(data)-len(after):]
	// The page stands for later messages only if the id that was cut out is the response's own.
	if probe := mcp.NewID(); len(data) == p.size()+len(id) {
		if _, own, _ := mcp.ResultIn(bytes.Join([][]byte{p.before, p.after}, probe), probe); own {
			c.pages.Put(key, p, len(data)+p.weight())
		}
	}
	return p, nil
}

// unavailable is the denial for a list that could not be had. A refusal by the
// transport gate keeps its own words.
func unavailable(err error) error {
	if _, refused := errors.AsType[*denial.Error](err); refused && !denial.ResponseIncomplete.In(err) {
		return err
	}
	if denial.ResponseIncomplete.In(err) {
		err = errors.New("its answer to tools/list broke off")
	}
	return errors.Join(denial.ContractUnavailable.Hintf("the call was not sent, because the server's live contract could not be read: %v", err), err)
}
