package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Redirects says where a binding's server may send the client. The zero value denies.
type Redirects struct {
	source

	Allow   []RedirectRule `yaml:"allow,required"`
	MaxHops int            `yaml:"max_hops"`
}

func (r *Redirects) decodeNode(l *loader, n *yaml.Node) error {
	if n.Kind == yaml.ScalarNode && n.Value == "deny" {
		return nil
	}
	if n.Kind != yaml.MappingNode {
		return errors.New(`write deny, or the destinations as {allow: ["https://cdn.example/", "/v2/"]}`)
	}
	if err := l.decodeStruct(n, reflect.ValueOf(r).Elem()); err != nil {
		return err
	}
	if r.has("max_hops") && r.MaxHops == 0 {
		return r.errorf("max_hops", "max_hops starts at 1; for none, write redirects: deny")
	}
	return nil
}

// A RedirectRule is one permitted destination.
type RedirectRule struct {
	// Origin may have a wildcard host. It is zero for the origin that redirects.
	Origin Origin
	Path   PathPrefix
}

// UnmarshalText reads a path prefix, with or without an origin before it.
func (r *RedirectRule) UnmarshalText(text []byte) (err error) {
	path := string(text)
	if strings.HasPrefix(path, "//") || strings.Contains(path, "#") {
		return fmt.Errorf("%q is not an origin such as https://cdn.example/ or a path such as /v2/", text)
	}
	if !strings.HasPrefix(path, "/") {
		if r.Origin, path, err = parseURL(path, parseHostPattern); err != nil {
			return fmt.Errorf("not an origin such as https://cdn.example/ or a path such as /v2/: %w", err)
		}
		if r.Origin.Scheme == TCP {
			return errors.New("a redirect leads to https or http")
		}
	}
	return r.Path.UnmarshalText([]byte(path))
}

func (r RedirectRule) String() string {
	if r.Origin == (Origin{}) {
		return string(r.Path)
	}
	return r.Origin.Prefix() + string(r.Path[1:])
}

func (b *Binding) linkRedirects(p *Policy) {
	b.MaxHops = cmp.Or(b.Redirects.MaxHops, p.Limits.RedirectHops)
	for _, rule := range b.Redirects.Allow {
		if p.redirectTargets == nil {
			p.redirectTargets = hostTable[bool]{}
		}
		to := cmp.Or(rule.Origin, b.Origin())
		p.redirectTargets[keyOf(to.Host, to.Port)] = true
	}
}

// AllowsRedirect reports whether the binding lets from send a client to target
// at to. The request that follows needs a binding of its own.
func (b *Binding) AllowsRedirect(from, to Origin, target string) bool {
	if b.Learned {
		return true
	}
	var exactBuffer, looseBuffer pathBuffer
	exact := appendExact(exactBuffer[:0], pathOf(target))
	_, safe := appendLoose(looseBuffer[:0], pathOf(target))
	for _, rule := range b.Redirects.Allow {
		want := cmp.Or(rule.Origin, from)
		if want.Scheme == to.Scheme && want.Port == to.Port && covers(want.Host, to.Host) &&
			(rule.Path == "/" || safe && rule.Path.covers(exact)) {
			return true
		}
	}
	return false
}

// RedirectTarget reports whether a redirect could lead to o: one that a binding
// allows or, if o is unbound, one that a learning caller follows. A learning
// caller can be sent to bound origins too, which Caller.Learning tells.
func (p *Policy) RedirectTarget(o Origin) bool {
	return p.redirectTargets.find(o.Host, o.Port) || p.sites.find(o.Host, o.Port) == nil
}

// MethodAfterRedirect is the method with which clients follow a redirect.
func MethodAfterRedirect(method string, status int) string {
	if status == http.StatusSeeOther && method != http.MethodHead || status <= http.StatusFound && method == http.MethodPost {
		return http.MethodGet
	}
	return method
}
