// Package console is the web console: pages over the admin API, for reviewers
// who signed in with a one-time link.
//
// A browser sends a host's cookies to every port of it, and an agent may serve
// pages on another. So the pages live under a random path that only a link
// reveals, and the session's cookie is confined to that path.
package console

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"html/template"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/gateway"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/visible"
)

const maxName = 64

type console struct {
	node *node.Node
	// settings are as they were at start-up, and nil if the policy had none.
	settings *policy.Console
	// root is the random path, with a slash at each end.
	root      string
	templates *template.Template
	access    *access

	mu sync.Mutex
	// origin is empty until the port is open.
	origin string
}

// Service opens the console's port if the policy names one. Otherwise the
// first link that is asked for opens one on loopback.
func Service(n *node.Node) error {
	c := &console{node: n, settings: n.Proxy.Policy().Console, root: "/" + strings.ToLower(rand.Text()) + "/", access: newAccess()}
	node.Provide(n, c)
	n.Fixed("console", func(p *policy.Policy) string {
		if p.Console == nil {
			return ""
		}
		return fmt.Sprintf("%s %s %t", p.Console.Listen, p.Console.URL, p.Console.TLS != nil)
	})
	if c.settings == nil {
		return nil
	}
	_, err := c.open()
	return err
}

func (c *console) open() (origin string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.origin != "" {
		return c.origin, nil
	}
	if c.settings == nil {
		c.settings = &policy.Console{Listen: "127.0.0.1:0"}
	}
	if c.templates, err = c.parseTemplates(); err != nil {
		return "", err
	}
	l, err := c.node.Listen("console.listen", c.settings.Listen)
	if err != nil {
		return "", err
	}
	gateway.Announce(c.node)
	if c.origin = "http://" + l.Addr().String(); c.settings.TLS != nil {
		c.origin = "https://" + l.Addr().String()
		l = tls.NewListener(l, &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			return c.node.Proxy.Policy().Console.TLS.TLS, nil
		}})
	}
	if c.settings.URL != "" {
		c.origin = c.settings.URL
	}
	c.node.ServeOn(l, c.handler())
	return c.origin, nil
}

// answersTo refuses a name that someone else could point at this port. Any port
// will do, as a tunnel may have changed it.
func (c *console) answersTo(authority string) bool {
	host, _, err := net.SplitHostPort(authority)
	if err != nil {
		host = strings.Trim(authority, "[]")
	}
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || host == "localhost" || host != "" && strings.EqualFold(host, c.settings.Host)
}

// A LinkRequest asks for a link for the caller, or for someone whom the caller names.
type LinkRequest struct {
	For string `json:"for,omitzero"`
}

// A Link signs one browser in.
type Link struct {
	URL       string    `json:"url"`
	Reviewer  string    `json:"reviewer"`
	ExpiresAt time.Time `json:"expires_at"`
}

// NewLink makes a one-time link, and opens the console if need be.
var NewLink = admin.Define("console/link", func(ctx context.Context, n *node.Node, req LinkRequest) (Link, error) {
	if !n.Serving() {
		return Link{}, admin.ErrNoServer
	}
	c, reviewer := node.Find[console](n), admin.Actor(ctx)
	if name := strings.TrimSpace(req.For); utf8.RuneCountInString(name) > maxName || visible.Line(name) != name {
		return Link{}, problem.Usagef("a reviewer's name has at most %d characters, all visible", maxName)
	} else if name != "" {
		reviewer = fmt.Sprintf("%s (via %s)", name, reviewer)
	}
	origin, err := c.open()
	if err != nil {
		return Link{}, err
	}
	return Link{origin + "/enter?token=" + c.access.invite(reviewer), reviewer, time.Now().Add(linkLifetime).UTC()}, nil
})

// SignOutAll ends every session and voids every link, and counts the sessions.
var SignOutAll = admin.Define("console/sign-out", func(_ context.Context, n *node.Node, _ admin.None) (int, error) {
	if !n.Serving() {
		return 0, admin.ErrNoServer
	}
	return node.Find[console](n).access.clear(), nil
})
