package policy

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/waybill-proxy/waybill/proxy/attest"
)

// MCP marks a binding as an MCP server, whose messages are governed.
type MCP struct {
	source

	// Path is the endpoint. The origin's other paths are closed, but for OAuth.
	Path string `yaml:"path"`
	// OAuthPaths are the OAuth endpoints on this origin beyond the usual ones.
	OAuthPaths []string `yaml:"oauth_paths,blank"`
	// Resources are URI prefixes, and Prompts are names. "*" stands for all.
	Resources []string `yaml:"resources,blank"`
	Prompts   []string `yaml:"prompts,blank"`

	Attestation *Attestation `yaml:"attestation"`
	// DescriptionChanges says what a change of wording alone does to calls.
	DescriptionChanges DescriptionChanges `yaml:"description_changes"`
	// ReadOnlyReuse is how old a live check may be for a read-only tool.
	ReadOnlyReuse time.Duration `yaml:"read_only_reuse_seconds"`

	Tools map[string]*Tool `yaml:"tools,blank"`
	Queue Queue            `yaml:"queue"`
}

// DescriptionChanges is the treatment of a contract that differs only in wording.
type DescriptionChanges string

// A change of wording always opens a review. By default it also stops calls.
const (
	DenyDescriptionChanges   DescriptionChanges = "deny"
	ReviewDescriptionChanges DescriptionChanges = "review"
)

const everything = "*"

func (m *MCP) defaults() { m.Path, m.DescriptionChanges = "/mcp", DenyDescriptionChanges }

func (m *MCP) validate(*loader) error {
	for key, paths := range map[string][]string{"path": {m.Path}, "oauth_paths": m.OAuthPaths} {
		for _, path := range paths {
			if _, safe := appendLoose(nil, path); !safe || !strings.HasPrefix(path, "/") || strings.ContainsAny(path, "?#* ") {
				return m.errorf(key, "%q must be one whole path, such as /mcp, with no query, wildcard or dot segment", path)
			}
		}
	}
	if m.DescriptionChanges != DenyDescriptionChanges && m.DescriptionChanges != ReviewDescriptionChanges {
		return m.errorf("description_changes", "description_changes is deny or review, not %q", m.DescriptionChanges)
	}
	for _, name := range sortedKeys(m.Tools) {
		if strings.Contains(name, everything) {
			return m.Tools[name].errorf("", "%q matches no tool: rules are for one whole name, with no wildcard", name)
		}
	}
	for key, rules := range map[string][]string{"resources": m.Resources, "prompts": m.Prompts} {
		for _, rule := range rules {
			if rule == "" || rule != everything && strings.Contains(rule, everything) {
				return m.errorf(key, `%q matches nothing: resources are prefixes, prompts are names, and "*" alone stands for all`, rule)
			}
		}
	}
	return nil
}

// Wildcard reports whether the binding covers many hosts, each a server of its own.
func (b *Binding) Wildcard() bool { return strings.HasPrefix(b.Host, everything) }

// AllowsPrompt reports whether the named prompt may be used.
func (m *MCP) AllowsPrompt(name string) bool {
	return slices.Contains(m.Prompts, name) || slices.Contains(m.Prompts, everything)
}

// AllowsResource reports whether a prefix covers uri, up to a segment boundary.
// A URI that could climb out of its prefix is covered by none.
func (m *MCP) AllowsResource(uri string) bool {
	return slices.ContainsFunc(m.Resources, func(prefix string) bool {
		if prefix == everything {
			return true
		}
		rest, covered := strings.CutPrefix(uri, prefix)
		// A URL parser drops tabs and line breaks, which would join two dots.
		if !covered || strings.ContainsAny(rest, "\t\r\n") {
			return false
		}
		_, safe := appendLoose(nil, "/"+rest)
		return safe && (rest == "" || rest[0] == '/' || rest[0] == '?' || strings.HasSuffix(prefix, "/") || strings.HasSuffix(prefix, ":"))
	})
}

// Attestation says where a server's deployment attestation is, and who may sign it.
type Attestation struct {
	// Source is a file or a URL.
	Source Path   `yaml:"source,required"`
	Keys   []File `yaml:"keys,required"`

	// Signers are the keys, parsed.
	Signers []attest.PublicKey
	// URL is nil if Source is a file.
	URL *url.URL
}

func (a *Attestation) validate(*loader) (err error) {
	for _, file := range a.Keys {
		key, err := attest.ParsePublicKey(file.Content)
		if err != nil {
			return fmt.Errorf("%s: %w", file.Abs, err)
		}
		a.Signers = append(a.Signers, key)
	}
	if !strings.Contains(a.Source.Name, "://") {
		return nil
	}
	if a.URL, err = url.Parse(a.Source.Name); err != nil || a.URL.Host == "" || a.URL.Scheme != "https" && a.URL.Scheme != "http" {
		return errors.New("an attestation's source is a file, or an https or http URL")
	}
	return nil
}
