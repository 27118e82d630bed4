package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/waybill-proxy/waybill/proxy/mcp"
)

// Approval says what a call needs beyond its tool's manifest.
type Approval string

// The kinds of approval.
const (
	ByManifest Approval = "manifest"
	EachCall   Approval = "each_call"
)

// A Tool holds the rules for one tool beyond its manifest.
type Tool struct {
	source

	Approval       Approval `yaml:"approval"`
	AdapterVersion string   `yaml:"adapter_version"`
	// Arguments are keyed by name, with dots to reach into objects.
	Arguments map[string]*Argument `yaml:"arguments,blank"`
	Batch     *Batch               `yaml:"batch"`
}

var noRules = new(Tool)

// Rules returns the rules for a tool, which are empty if the policy has none.
func (m *MCP) Rules(tool string) *Tool {
	if rules := m.Tools[tool]; rules != nil {
		return rules
	}
	return noRules
}

func (t *Tool) validate(*loader) error {
	if t.has("approval") && t.Approval != ByManifest && t.Approval != EachCall {
		return t.errorf("approval", "approval must be %s or %s", EachCall, ByManifest)
	}
	owners := map[string]string{}
	for _, path := range sortedKeys(t.Arguments) {
		rule := t.Arguments[path]
		if slices.Contains(strings.Split(path, "."), "") || strings.ContainsAny(path, "[*") {
			return rule.errorf("", "%q is not an argument's name, nor names joined by dots", path)
		}
		parent := path[:strings.LastIndexByte(path, '.')+1]
		for _, alias := range rule.Aliases {
			if t.Arguments[parent+alias] != nil || owners[parent+alias] != "" {
				return rule.errorf("aliases", "%q is already the name or an alias of an argument", alias)
			}
			owners[parent+alias] = path
		}
	}
	if t.Batch != nil && owners[t.Batch.Argument] != "" {
		return t.Batch.errorf("argument", "%q is an alias; name the argument itself, %q", t.Batch.Argument, owners[t.Batch.Argument])
	}
	return nil
}

// Coercion is the type that an argument is converted to.
type Coercion string

// The coercions.
const (
	CoerceBoolean Coercion = "boolean"
	CoerceNumber  Coercion = "number"
	CoerceString  Coercion = "string"
)

// An Argument says how one argument becomes canonical. The steps run in the
// order of these fields.
type Argument struct {
	source

	Aliases  []string        `yaml:"aliases"`
	Default  JSON            `yaml:"default"`
	Values   map[string]JSON `yaml:"values"`
	Coerce   Coercion        `yaml:"coerce"`
	Resolve  map[string]JSON `yaml:"resolve"`
	Lookup   *Lookup         `yaml:"lookup"`
	Boundary bool            `yaml:"boundary"`

	ids map[JSON]bool
}

func (a *Argument) validate(*loader) error {
	if a.has("coerce") && !slices.Contains([]Coercion{CoerceBoolean, CoerceNumber, CoerceString}, a.Coerce) {
		return a.errorf("coerce", "coerce must be %s, %s or %s", CoerceBoolean, CoerceNumber, CoerceString)
	}
	if a.Resolve != nil && a.Lookup != nil {
		return a.errorf("lookup", "an argument is resolved from a table or by a lookup, not both")
	}
	a.ids = make(map[JSON]bool, len(a.Resolve))
	for _, id := range a.Resolve {
		a.ids[id] = true
	}
	return nil
}

// ResolvesTo reports whether some name in the table leads to a canonical value.
func (a *Argument) ResolvesTo(id jsontext.Value) bool { return a.ids[JSON(id)] }

// LookupPlaceholder stands for the argument's value in a lookup's URL.
const LookupPlaceholder = "{value}"

// A Lookup asks an HTTP service for the id of a named resource.
type Lookup struct {
	source

	URL string `yaml:"url,required"`
	// Field is the dotted path of the id in the JSON answer.
	Field string `yaml:"field"`
}

func (l *Lookup) defaults() { l.Field = "id" }

func (l *Lookup) validate(*loader) error {
	u, err := url.Parse(l.URL)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == "" || u.User != nil ||
		strings.Count(l.URL, LookupPlaceholder) != 1 || !strings.Contains(u.Path+"?"+u.RawQuery, LookupPlaceholder) {
		return l.errorf("url", "a lookup's url is an http or https URL with %s once in its path or query", LookupPlaceholder)
	}
	return nil
}

// InQuery reports whether the value goes in the query, and not in the path.
func (l *Lookup) InQuery() bool {
	_, query, _ := strings.Cut(l.URL, "?")
	return strings.Contains(query, LookupPlaceholder)
}

// Batch says how a call is split into chunks.
type Batch struct {
	source

	// Argument is the top-level array that holds the records.
	Argument  string `yaml:"argument,required"`
	ChunkSize int    `yaml:"chunk_size,required"`
	// MaxRecords is 0 for no limit.
	MaxRecords int `yaml:"max_records"`
}

func (b *Batch) validate(*loader) error {
	switch {
	case b.ChunkSize == 0:
		return b.errorf("chunk_size", "chunk_size must be 1 or more")
	case b.has("max_records") && b.MaxRecords == 0:
		return b.errorf("max_records", "max_records must be 1 or more")
	}
	return nil
}

// Queue bounds the calls that one node has in flight to a server. A zero is the default.
type Queue struct {
	source

	MaxConcurrent int           `yaml:"max_concurrent"`
	Wait          time.Duration `yaml:"wait_seconds"`
}

func (q *Queue) validate(*loader) error {
	switch {
	case q.has("max_concurrent") && q.MaxConcurrent == 0:
		return q.errorf("max_concurrent", "max_concurrent must be 1 or more")
	case q.has("wait_seconds") && q.Wait == 0:
		return q.errorf("wait_seconds", "wait_seconds must be more than 0")
	}
	return nil
}

// Limits returns how many calls may be in flight, and how long another waits for its turn.
func (q *Queue) Limits() (concurrent int, wait time.Duration) {
	return cmp.Or(q.MaxConcurrent, 1024), cmp.Or(q.Wait, 5*time.Minute)
}

// JSON is a YAML value as canonical JSON. It is empty if none was written.
type JSON string

func (j *JSON) decodeNode(l *loader, n *yaml.Node) error {
	var raw jsontext.Value
	switch n.Kind {
	case yaml.SequenceNode:
		var items []JSON
		if err := l.decode(n, "value", reflect.ValueOf(&items).Elem()); err != nil {
			return err
		}
		elements := make([]jsontext.Value, len(items))
		for i, item := range items {
			elements[i] = jsontext.Value(item)
		}
		raw = mcp.Array(elements)
	case yaml.MappingNode:
		var fields map[string]JSON
		if err := l.decode(n, "value", reflect.ValueOf(&fields).Elem()); err != nil {
			return err
		}
		var members mcp.Object
		for name, field := range fields {
			members = append(members, mcp.Member{Name: name, Value: jsontext.Value(field)})
		}
		raw = members.JSON()
	default:
		switch raw = mcp.Quote(n.Value); n.ShortTag() {
		case "!!null":
			if raw = jsontext.Value(n.Value); !l.nulls || n.Value != "null" {
				return errors.New("a value is missing; null is never filled in")
			}
		case "!!bool":
			raw = jsontext.Value(strings.ToLower(n.Value))
		case "!!int", "!!float":
			if raw = jsontext.Value(n.Value); !raw.IsValid() {
				return fmt.Errorf("%s could be a number or a text; write it in plain digits, or put it in quotes", n.Value)
			}
		}
	}
	canonical, err := mcp.Canonical(raw)
	*j = JSON(canonical)
	return err
}
