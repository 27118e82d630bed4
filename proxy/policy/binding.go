package policy

import (
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net/textproto"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/resolver"
)

// A Binding approves one destination, and says what may be sent to it.
type Binding struct {
	source

	Server  string `yaml:"server"`
	Version int    `yaml:"binding_version"`
	Scheme  Scheme `yaml:"scheme"`
	// Host is canonical, and may start with "*.".
	Host        string          `yaml:"host,required"`
	Port        uint16          `yaml:"port"`
	Inspect     bool            `yaml:"inspect"`
	Pins        []pinning.Pin   `yaml:"tls_spki_sha256"`
	Ranges      resolver.Ranges `yaml:"allowed_ip_ranges"`
	ProxyRoute  string          `yaml:"proxy_route"`
	DNSMaxAge   time.Duration   `yaml:"dns_max_age_seconds"`
	ExpiresAt   time.Time       `yaml:"expires_at"`
	Roles       []Name          `yaml:"roles"`
	Methods     []Method        `yaml:"methods"`
	Paths       []PathPrefix    `yaml:"paths"`
	RecordPaths Segments        `yaml:"record_paths"`
	Redirects   Redirects       `yaml:"redirects"`
	BodyClasses []Name          `yaml:"request_body_classes"`
	BodyDigest  bool            `yaml:"body_digest"`
	Credential  *Credential     `yaml:"credential"`
	ClientPair  *KeyPair        `yaml:"client_certificate"`
	MCP         *MCP            `yaml:"mcp"`

	// Route is never nil.
	Route             *Route
	MaxHops           int
	ClientCertificate *tls.Certificate
	// Learned marks a binding that was made up for a caller who is learning.
	Learned bool
	// Fingerprint digests all that the binding means, with its secrets, body
	// classes, route and trust. It is equal across reloads if none of them changed.
	Fingerprint string

	// terms digests what a binding_version stands for.
	terms string
	body  *bodyRules
}

// httpKeys are the rules that need Waybill to read the traffic.
var httpKeys = []string{
	"tls_spki_sha256", "methods", "paths", "record_paths", "request_body_classes",
	"credential", "client_certificate", "mcp", "redirects", "body_digest",
}

func (b *Binding) defaults() { b.Scheme, b.Inspect, b.BodyDigest = HTTPS, true, true }

func (b *Binding) validate(*loader) error {
	host, err := parseHostPattern(b.Host)
	if err != nil {
		return b.errorf("host", "host: %v", err)
	}
	b.Host = string(host)
	if !b.has("port") {
		b.Port = b.Scheme.DefaultPort()
	}
	switch {
	case b.Port == 0:
		return b.errorf("port", "the binding for %s needs a port from 1 to 65535", b.Host)
	case strings.ContainsFunc(b.Server, unicode.IsControl):
		return b.errorf("server", "server: %q holds a control character", b.Server)
	case b.has("binding_version") && b.Version == 0:
		return b.errorf("binding_version", "binding_version starts at 1")
	case b.Scheme == TCP && b.Inspect && b.has("inspect"):
		return b.errorf("inspect", "a tcp binding is a tunnel, and cannot be inspected")
	case b.Scheme == HTTP && !b.Inspect:
		return b.errorf("inspect", "plain http is always inspected; for a tunnel, write scheme: tcp")
	}
	if b.has("dns_max_age_seconds") {
		b.DNSMaxAge = max(b.DNSMaxAge, time.Nanosecond) // 0 would mean no limit
	}
	if b.Scheme == TCP {
		b.Inspect = false
	}
	for _, key := range httpKeys {
		if b.Tunnel() && b.has(key) {
			return b.errorf(key, "%s cannot be enforced on a tunnel, whose traffic Waybill does not read; remove it, or inspect this binding", key)
		}
	}
	for _, key := range []string{"tls_spki_sha256", "credential", "client_certificate"} {
		if b.Scheme == HTTP && b.has(key) {
			return b.errorf(key, "%s needs scheme: https", key)
		}
	}
	if b.ClientPair != nil {
		b.ClientCertificate = b.ClientPair.TLS
	}
	return nil
}

// link joins the binding to the parts of the policy that it names.
func (b *Binding) link(p *Policy) error {
	if b.Route = p.ownRoute; b.ProxyRoute != "" && b.ProxyRoute != p.Route {
		if b.Route = p.Routes[b.ProxyRoute]; b.Route == nil {
			b.Route = &Route{Name: b.ProxyRoute, missing: true}
		}
	}
	for _, key := range []string{"allowed_ip_ranges", "dns_max_age_seconds"} {
		if b.Route.NamesOnly && b.has(key) {
			return b.errorf(key, "%s cannot be enforced on the route %s, whose parent resolves names itself", key, b.Route.Name)
		}
	}
	for _, key := range []string{"tls_spki_sha256", "client_certificate"} {
		if b.Route.Intercepts && b.has(key) {
			return b.errorf(key, "%s cannot be enforced on the route %s, whose parent intercepts TLS", key, b.Route.Name)
		}
	}
	classes, err := b.linkBodyClasses(p)
	if err != nil {
		return err
	}
	b.linkRedirects(p)
	b.fingerprint(p, classes)
	return nil
}

// Tunnel reports whether the binding's traffic passes unread.
func (b *Binding) Tunnel() bool { return !b.Inspect }

// Origin is what the binding covers. Its host may be a wildcard.
func (b *Binding) Origin() Origin { return Origin{b.Scheme, Host(b.Host), b.Port} }

// Name is the binding's server, or else its host.
func (b *Binding) Name() string {
	if b.Server != "" {
		return b.Server
	}
	return b.Host
}

// maxRecordedPath bounds a receipt, whatever the length of the request's path.
const maxRecordedPath = 2048

// RecordPath is as much of a request target as a receipt may hold: what
// record_paths asks for, or else the prefix that matched. It never has a query.
func (b *Binding) RecordPath(target string) string {
	var longest PathPrefix
	var buffer pathBuffer
	exact := appendExact(buffer[:0], pathOf(target))
	for _, prefix := range b.Paths {
		if len(prefix) > len(longest) && prefix.covers(exact) {
			longest = prefix
		}
	}
	return b.recordPath(target, longest)
}

func (b *Binding) recordPath(target string, matched PathPrefix) string {
	if b.RecordPaths == 0 {
		return string(matched)
	}
	path, _, _ := strings.Cut(pathOf(target), "#")
	if path = firstSegments(path, int(b.RecordPaths)); len(path) < len(matched) {
		return string(matched)
	}
	return strings.ToValidUTF8(path[:min(len(path), maxRecordedPath)], "\uFFFD")
}

// Segments is how many segments of a path are recorded.
type Segments int

// AllSegments is what "record_paths: true" asks for.
const AllSegments Segments = math.MaxInt32

// UnmarshalText reads true, false or a number.
func (s *Segments) UnmarshalText(text []byte) error {
	if all, ok := parseBool(string(text)); ok {
		if *s = 0; all {
			*s = AllSegments
		}
		return nil
	}
	n, err := strconv.ParseUint(string(text), 10, 16)
	if err != nil {
		return fmt.Errorf("%q is not true, false or a number of segments", text)
	}
	*s = Segments(n)
	return nil
}

// A Method is an HTTP method in upper case.
type Method string

// UnmarshalText reads a method in any case.
func (m *Method) UnmarshalText(text []byte) error {
	if !httpguts.ValidHeaderFieldName(string(text)) || slices.Contains(text, '*') {
		return fmt.Errorf("%q is not an HTTP method; write several as [GET, HEAD], and leave the key out for any", text)
	}
	*m = Method(strings.ToUpper(string(text)))
	return nil
}

// A Name is a role, a body class or the like.
type Name string

// UnmarshalText refuses what is more likely a list that lost its brackets.
func (n *Name) UnmarshalText(text []byte) error {
	*n = Name(text)
	if *n == "" || strings.ContainsFunc(string(text), func(r rune) bool { return r == ',' || !unicode.IsPrint(r) || r == ' ' }) {
		return fmt.Errorf("%q is not a name, which has no spaces or commas; write several as [a, b]", text)
	}
	return nil
}

// A Credential is a header that Waybill adds, so that the agent never holds it.
type Credential struct {
	source

	Header string     `yaml:"header,required"`
	Prefix string     `yaml:"prefix,blank"`
	File   SecretFile `yaml:"from_file,required"`

	// Secret is the file's text, and Value is that after the prefix.
	Value, Secret string
}

// framingHeaders steer the connection, so a secret in one would not reach the origin intact.
var framingHeaders = []string{
	"host", "connection", "content-length", "transfer-encoding", "te", "trailer", "upgrade",
	"keep-alive", "expect", "proxy-authorization", "proxy-connection",
}

func (c *Credential) validate(*loader) error {
	c.Secret, c.Value = c.File.Value, c.Prefix+c.File.Value
	switch {
	case !httpguts.ValidHeaderFieldName(c.Header) || slices.Contains(framingHeaders, strings.ToLower(c.Header)):
		return c.errorf("header", "%q is not a header that can carry a credential", c.Header)
	case slices.Contains([]string{"bearer", "basic", "token"}, strings.ToLower(c.Prefix)):
		return c.errorf("prefix", "the prefix is joined to the secret as it is; write %q with its space and quotes", c.Prefix+" ")
	case !httpguts.ValidHeaderFieldValue(c.Value):
		return errors.New("the prefix and " + c.File.Abs + " must make one line with no control characters")
	}
	c.Header = textproto.CanonicalMIMEHeaderKey(c.Header)
	return nil
}
