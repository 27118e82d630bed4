package mcpgate

import (
	"bytes"
	"context"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

// A segment of a discovery path holds no escape and does not begin with a dot,
// so no server can resolve it to somewhere else.
const segments = `(/[\w~-][\w.~-]*)*`

var (
	discoveryPath = regexp.MustCompile(`^(/\.well-known/(oauth-protected-resource|oauth-authorization-server|openid-configuration)` +
		segments + `/?|` + segments + `/\.well-known/openid-configuration)$`)
	usualOAuthPath = regexp.MustCompile(`^(/oauth2?)?/(authorize|token|register|revoke)$`)
)

func isOAuth(rules *policy.MCP, path string) bool {
	return discoveryPath.MatchString(path) || usualOAuthPath.MatchString(path) || slices.Contains(rules.OAuthPaths, path)
}

// checkOAuth admits the only requests to a governed origin that are not MCP:
// those with which a client gets its token. A server may well run a tool
// whatever the path, so their bodies must be impossible to read as JSON-RPC.
func checkOAuth(ctx context.Context, x *chain.Exchange, path string) error {
	req, b := x.Request, x.Binding
	switch {
	case !isOAuth(b.MCP, path):
		return denial.PathNotAllowed.Hintf("binding %s is governed as MCP at %s, and its other paths are closed: "+
			"give the client that URL, or correct mcp.path. If this path is part of OAuth, list it in mcp.oauth_paths", b.Name(), b.MCP.Path)
	case req.ContentLength == 0 && (req.Method == http.MethodGet || req.Method == http.MethodHead || req.Method == http.MethodOptions):
		return nil
	case req.Method != http.MethodPost || discoveryPath.MatchString(path):
		return denial.MethodNotAllowed.Hintf("OAuth discovery takes a GET with no body, and other OAuth paths a GET or a POST")
	}
	body, err := x.ReadBody(ctx)
	if err != nil {
		return err
	}
	if len(body) > maxControlBytes {
		return denial.MessageTooLarge.Hintf("an OAuth request may have %d bytes at most", maxControlBytes)
	}
	if !oauthBody(req.Header, body) {
		return denial.MCPTransport.Hintf("an OAuth path takes a form, or a JSON object that is not JSON-RPC; MCP goes to %s", b.MCP.Path)
	}
	if b.HasBodyRules() && len(body) > 0 {
		if refusal := b.CheckBody(req.Header.Get("Content-Type"), body); refusal != nil {
			return refusal
		}
	}
	return nil
}

func oauthBody(h http.Header, body []byte) bool {
	if !plainJSON(h) {
		return len(h["Content-Type"]) == 1 && mcp.MediaType(h) == "application/x-www-form-urlencoded" &&
			h["Content-Encoding"] == nil && !bytes.Contains(body, []byte("{"))
	}
	members, err := mcp.ParseObject(body)
	return err == nil && !slices.ContainsFunc(members, func(m mcp.Member) bool {
		return strings.EqualFold(m.Name, "method") || strings.EqualFold(m.Name, "jsonrpc")
	})
}
