// Package policy reads the policy file into an immutable, compiled snapshot,
// and gives the verdicts that depend on nothing else.
//
// A policy loads only if every rule in it can be enforced. Files that it names
// are read at load, so a snapshot never changes.
package policy

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/waybill-proxy/waybill/receipts"
	"go.yaml.in/yaml/v3"
)

// DefaultListen is the proxy's address when the policy names none.
const DefaultListen = "127.0.0.1:8080"

// A Policy is one version of the policy file. Nothing may change it once loaded.
type Policy struct {
	source

	Listen    string       `yaml:"listen"`
	ListenTLS *TLSListener `yaml:"listen_tls"`
	Version   string       `yaml:"policy_version"`
	// Route names this node's own way out.
	Route       string                `yaml:"route"`
	Routes      map[string]*Route     `yaml:"routes,blank"`
	DNS         DNS                   `yaml:"dns,blank"`
	Trust       []Certificates        `yaml:"trust,blank"`
	CA          CA                    `yaml:"ca,blank"`
	SigningKey  *SecretFile           `yaml:"signing_key"`
	Retention   Retention             `yaml:"retention,blank"`
	Limits      Limits                `yaml:"limits,blank"`
	Clients     []*Client             `yaml:"clients"`
	Gateway     Gateway               `yaml:"gateway"`
	Review      Review                `yaml:"review,blank"`
	Leases      *Leases               `yaml:"leases"`
	Bindings    []*Binding            `yaml:"bindings,blank"`
	BodyClasses map[string]*BodyClass `yaml:"body_classes,blank"`
	Export      Sinks                 `yaml:"export,blank"`
	Metrics     *Metrics              `yaml:"metrics"`
	Console     *Console              `yaml:"console"`

	// File is where the policy was loaded from, and empty after Parse.
	File string
	// Dir is the folder at which relative paths start.
	Dir string
	// Source is the file as it was read, and Digest is "sha256:HEX" of that.
	Source []byte
	Digest string
	// Roots verifies upstream servers. It is nil for the system's roots alone.
	Roots *x509.CertPool
	// SecretFiles are the absolute paths of every secret that the policy names.
	SecretFiles []string
	// Files are the absolute paths of every named file that was read at load.
	Files []string

	texts           map[string][]byte
	ownRoute        *Route
	trustDigest     string
	sites           hostTable[*site]
	redirectTargets hostTable[bool]
	clients         clientIndex
}

// Load reads the policy file at path. Every error is an *Error.
func Load(path string) (*Policy, error) {
	text, err := readFile(path)
	if err != nil {
		return nil, &unreadable{&Error{File: path, Message: "cannot read the policy: " + err.Error()}, err}
	}
	p, err := Parse(text, filepath.Dir(path))
	if e, ok := errors.AsType[*Error](err); ok {
		e.File = path
		return nil, e
	}
	p.File = path
	return p, nil
}

// unreadable is an *Error that also matches its cause, such as fs.ErrNotExist.
type unreadable struct {
	fault *Error
	cause error
}

func (u *unreadable) Error() string   { return u.fault.Error() }
func (u *unreadable) Unwrap() []error { return []error{u.fault, u.cause} }

// Parse reads a policy whose relative paths start at dir. Every error is an *Error.
func Parse(text []byte, dir string) (*Policy, error) {
	root, err := ParseYAML(text)
	if err != nil {
		return nil, err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, &Error{Message: err.Error()}
	}
	p := &Policy{Dir: dir, Source: text, Digest: receipts.Digest(text)}
	l := newLoader(dir, text)
	if err := l.decode(root, "the policy", reflect.ValueOf(p).Elem()); err != nil {
		return nil, err
	}
	p.Files, p.texts = sortedKeys(l.files), l.files
	slices.Sort(l.secrets)
	p.SecretFiles = slices.Compact(l.secrets)
	return p, nil
}

// ParseYAML returns the one document in text, or a null node if it has none.
// Every error is an *Error.
func ParseYAML(text []byte) (*yaml.Node, error) {
	if len(text) > MaxFileBytes {
		return nil, &Error{Message: fmt.Sprintf("the file is larger than the limit of %d MiB", MaxFileBytes>>20)}
	}
	root := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: 1, Column: 1}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(text, decoder, err)
		case isNull(document.Content[0]):
		case !isNull(root):
			return nil, errorAt(&document, `a second YAML document starts here; remove the "---" line`)
		default:
			root = document.Content[0]
		}
	}
}

func (p *Policy) defaults() {
	p.Listen, p.Route = DefaultListen, "direct"
	for _, f := range fieldsOf(reflect.TypeFor[Policy]()) {
		if section, ok := reflect.ValueOf(p).Elem().Field(f.index).Addr().Interface().(defaulter); ok {
			section.defaults()
		}
	}
}

func (p *Policy) validate(*loader) error {
	if err := checkListen(p.Listen); err != nil {
		return p.errorf("listen", "listen: %v", err)
	}
	if len(p.Trust) > 0 {
		system, err := x509.SystemCertPool()
		if err != nil {
			return p.errorf("trust", "cannot read the system's root certificates: %v", err)
		}
		p.Roots, p.trustDigest = addCertificates(system, p.Trust), digestOf(p.Trust)
	}
	for name, route := range p.Routes {
		route.Name = name
	}
	if p.ownRoute = p.Routes[p.Route]; p.ownRoute == nil {
		p.ownRoute = &Route{Name: p.Route}
	}
	if err := p.indexClients(); err != nil {
		return err
	}
	for _, b := range p.Bindings {
		if err := b.link(p); err != nil {
			return err
		}
		if err := p.addToSite(b); err != nil {
			return err
		}
	}
	return nil
}

// OwnRoute is the way out of a binding that names none.
func (p *Policy) OwnRoute() *Route { return p.ownRoute }
