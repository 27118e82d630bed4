package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/proxy/visible"
	"github.com/waybill-proxy/waybill/receipts"
)

// A written manifest is one in a YAML file.
type written struct {
	ID        string `yaml:"id"`
	IssuedFor struct {
		Principal string `yaml:"principal"`
		Tenant    string `yaml:"tenant"`
		RunID     string `yaml:"run_id"`
		TaskID    string `yaml:"task_id"`
	} `yaml:"issued_for"`
	Server struct {
		Name     string `yaml:"name"`
		Identity string `yaml:"identity,required"`
		Version  string `yaml:"version"`
		Origin   string `yaml:"origin"`
		Route    string `yaml:"route"`
	} `yaml:"server,required"`
	Method struct {
		Name                 string `yaml:"name,required"`
		SchemaDigest         string `yaml:"schema_digest"`
		ImplementationDigest string `yaml:"implementation_digest"`
		// Definition is JSON, in a string.
		Definition string `yaml:"definition"`
	} `yaml:"method,required"`
	Arguments struct {
		Allowed   map[string]policy.JSON `yaml:"allowed,blank"`
		Forbidden []string               `yaml:"forbidden,blank"`
	} `yaml:"arguments,blank"`
	Effects struct {
		Class          review.EffectClass `yaml:"class"`
		MayTrigger     []string           `yaml:"may_trigger,blank"`
		MustNotTrigger []string           `yaml:"must_not_trigger,blank"`
	} `yaml:"effects,blank"`
	Policy struct {
		Version   string    `yaml:"version,blank"`
		ExpiresAt time.Time `yaml:"expires_at"`
	} `yaml:"policy,blank"`
	ExpiresAt time.Time `yaml:"expires_at"`
}

// ParseFile reads a capability_manifest, or a list of capability_manifests,
// and fills in from p what they leave out. server, if not
// empty, names the binding of those that name none.
func ParseFile(text []byte, p *policy.Policy, server string) ([]review.Manifest, error) {
	type file struct {
		One  *written  `yaml:"capability_manifest"`
		Many []written `yaml:"capability_manifests"`
	}
	f, err := policy.Decode[file](text, "the file")
	if err != nil {
		return nil, err
	}
	if f.One != nil {
		f.Many = append(f.Many, *f.One)
	}
	if len(f.Many) == 0 {
		return nil, errors.New("the file has no capability_manifest")
	}
	manifests := make([]review.Manifest, len(f.Many))
	for i, w := range f.Many {
		m := &manifests[i]
		*m = w.manifest()
		if err := cmp.Or(w.check(), bind(m, p, server), issueFor(&m.IssuedFor, p), define(&m.Method)); err != nil {
			return nil, fmt.Errorf("the manifest of %s: %w", m.Method.Name, err)
		}
	}
	return manifests, nil
}

func (w *written) manifest() review.Manifest {
	m := review.Manifest{
		ID: w.ID, IssuedFor: review.IssuedFor(w.IssuedFor), Server: review.ManifestServer(w.Server), Effects: review.ManifestEffects(w.Effects),
		Method:    review.ManifestMethod{Name: w.Method.Name, SchemaDigest: w.Method.SchemaDigest, ImplementationDigest: cmp.Or(w.Method.ImplementationDigest, Unattested)},
		Arguments: review.ManifestArguments{Allowed: map[string]jsontext.Value{}, Forbidden: w.Arguments.Forbidden},
		Policy:    review.ManifestPolicy{Version: w.Policy.Version}, ExpiresAt: cmp.Or(w.ExpiresAt, w.Policy.ExpiresAt),
	}
	if w.Method.Definition != "" {
		m.Method.Definition = jsontext.Value(w.Method.Definition)
	}
	for name, value := range w.Arguments.Allowed {
		if value != "" {
			m.Arguments.Allowed[name] = jsontext.Value(value)
		}
	}
	return m
}

func (w *written) check() error {
	if class := w.Effects.Class; class != "" && !slices.Contains(review.EffectClasses, class) {
		return fmt.Errorf("%q is not an effect class; choose from %v", class, review.EffectClasses)
	}
	if !w.ExpiresAt.IsZero() && !w.Policy.ExpiresAt.IsZero() {
		return errors.New("expires_at is given twice")
	}
	for _, effect := range w.Effects.MayTrigger {
		if slices.Contains(w.Effects.MustNotTrigger, effect) {
			return fmt.Errorf("the effect %s is in both may_trigger and must_not_trigger", effect)
		}
	}
	for name, value := range w.Arguments.Allowed {
		if value == "" || slices.Contains(w.Arguments.Forbidden, name) {
			return fmt.Errorf("the allowed argument %s needs a value, and cannot be forbidden too", name)
		}
	}
	return nil
}

// bind finds m's binding, and takes from it the origin and the route.
func bind(m *review.Manifest, p *policy.Policy, server string) error {
	s := &m.Server
	if s.Origin != "" {
		origin, _, err := policy.ParseURL(s.Origin)
		if err != nil {
			return fmt.Errorf("server.origin: %w", err)
		}
		s.Origin = origin.String()
	}
	name := cmp.Or(s.Name, server)
	var fitting []*policy.Binding
	for _, b := range p.Bindings {
		if b.MCP != nil && (name == "" || b.Name() == name) && (s.Origin == "" || b.Wildcard() || s.Origin == b.Origin().String()) {
			fitting = append(fitting, b)
		}
	}
	if named := slices.DeleteFunc(slices.Clone(fitting), func(b *policy.Binding) bool { return b.Host != s.Identity }); len(named) > 0 {
		fitting = named
	}
	if len(fitting) != 1 {
		return fmt.Errorf("%d bindings with an mcp key could be its server; name one with server.name or --server", len(fitting))
	}
	b := fitting[0]
	if s.Origin == "" && b.Wildcard() {
		return fmt.Errorf("binding %s covers many hosts, so server.origin must say which", b.Name())
	}
	s.Name, s.Origin, s.Route = b.Name(), cmp.Or(s.Origin, b.Origin().String()), cmp.Or(s.Route, b.Route.Name)
	m.Policy.Version = cmp.Or(m.Policy.Version, p.Version)
	return nil
}

// issueFor keeps a manifest that names nobody from covering everybody, and
// gives a principal its tenant.
func issueFor(who *review.IssuedFor, p *policy.Policy) error {
	if who.Principal == "" && who.RunID == "" {
		if len(p.Clients) > 0 {
			return errors.New("issued_for must name a principal or a run_id")
		}
		who.Principal = policy.LocalPrincipal
	}
	if who.Tenant != "" {
		return nil
	}
	var tenants []string
	for _, client := range p.Clients {
		if client.Principal == who.Principal && !slices.Contains(tenants, client.Tenant) {
			who.Tenant, tenants = client.Tenant, append(tenants, client.Tenant)
		}
	}
	if len(tenants) > 1 {
		return fmt.Errorf("%s is a principal of several tenants, so issued_for.tenant must say which", who.Principal)
	}
	return nil
}

// define checks a definition against its name and its digest, or computes that.
func define(method *review.ManifestMethod) error {
	if method.Definition == nil {
		if method.SchemaDigest == "" {
			return errors.New("method needs a schema_digest or a definition")
		}
		return nil
	}
	tool, err := mcp.ParseTool(method.Definition)
	if err != nil {
		return err
	}
	if method.SchemaDigest = cmp.Or(method.SchemaDigest, tool.SchemaDigest); tool.Name != method.Name || tool.SchemaDigest != method.SchemaDigest {
		return fmt.Errorf("its definition is of the tool %q and has the digest %s, which is not what method says", tool.Name, tool.SchemaDigest)
	}
	method.Definition = tool.Definition
	return nil
}

// Doubts says why an imported manifest cannot cover a call under p, if it cannot.
func Doubts(m *review.Manifest, p *policy.Policy) []string {
	live := under(m, p, bindingOf(m, p))
	doubts := describe(compare(m, live), nil, live)
	for i, doubt := range doubts {
		doubts[i] = "the policy in force " + doubt
	}
	if !receipts.IsDigest(m.Method.SchemaDigest) {
		doubts = append(doubts, "schema_digest is not sha256: and 64 hexadecimal digits")
	}
	return doubts
}

// Format writes m as a file that ParseFile reads.
func Format(m review.Manifest) ([]byte, error) {
	m.Issued, m.ReviewID = review.Act{}, ""
	if m.Method.Definition != nil {
		indented := m.Method.Definition.Clone()
		if err := indented.Indent(jsontext.WithIndent("  ")); err != nil {
			return nil, err
		}
		m.Method.Definition = mcp.Quote(visible.JSON(string(indented)) + "\n")
	}
	encoded, err := json.Marshal(map[string]review.Manifest{"capability_manifest": m}, json.Deterministic(true))
	if err != nil {
		return nil, err
	}
	root, err := yamlOf(jsontext.NewDecoder(bytes.NewReader(encoded)))
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err = errors.Join(encoder.Encode(root), encoder.Close())
	return out.Bytes(), err
}

// yamlOf reads one JSON value as YAML, in its order and with its numbers exact.
func yamlOf(decoder *jsontext.Decoder) (*yaml.Node, error) {
	token, err := decoder.ReadToken()
	if err != nil {
		return nil, err
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: token.String()}
	switch token.Kind() {
	case '"':
		node.Tag = "!!str"
		return node, nil
	case '{':
		node = &yaml.Node{Kind: yaml.MappingNode}
	case '[':
		node = &yaml.Node{Kind: yaml.SequenceNode}
	default:
		return node, nil
	}
	for decoder.PeekKind() != '}' && decoder.PeekKind() != ']' {
		child, err := yamlOf(decoder)
		if err != nil {
			return nil, err
		}
		node.Content = append(node.Content, child)
	}
	_, err = decoder.ReadToken()
	return node, err
}
