package policy

import (
	"encoding/base64"
	"net/url"
	"strings"
)

// A Route is a way out of this node.
type Route struct {
	source

	ParentURL       string      `yaml:"parent"`
	CredentialsFile *SecretFile `yaml:"credentials_file"`
	// NamesOnly declares that the parent resolves names itself, so the address is unknown.
	NamesOnly bool `yaml:"names_only"`
	// Intercepts declares that the parent ends TLS itself, so the origin's key is unknown.
	Intercepts bool `yaml:"intercepts"`

	Name string
	// Parent is nil for a direct route. Its Host always has a port.
	Parent *url.URL
	// Authorization is the value of the Proxy-Authorization header, or empty.
	Authorization string

	// missing marks a route that a binding names and this node lacks.
	missing bool
}

func (r *Route) validate(*loader) error {
	if r.ParentURL == "" {
		if r.CredentialsFile != nil || r.NamesOnly || r.Intercepts {
			return r.errorf("", "credentials_file, names_only and intercepts describe a parent, and this route has none")
		}
		return nil
	}
	if strings.Contains(r.ParentURL, "@") {
		return r.errorf("parent", "the policy is kept with the log, so it may hold no password; put user:password in credentials_file")
	}
	origin, target, err := ParseURL(r.ParentURL)
	if err != nil || origin.Scheme == TCP || target != "/" {
		return r.errorf("parent", "parent: %q is not a proxy's address, such as http://corp.example:3128", r.ParentURL)
	}
	r.ParentURL = origin.String()
	r.Parent = &url.URL{Scheme: string(origin.Scheme), Host: origin.Authority()}
	if file := r.CredentialsFile; file != nil {
		if !strings.Contains(file.Value, ":") || strings.ContainsAny(file.Value, "\r\n") {
			return r.errorf("credentials_file", "%s must hold one line, user:password", file.Abs)
		}
		r.Authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(file.Value))
	}
	return nil
}
