package policy

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/waybill-proxy/waybill/receipts/export/sink"
)

// Sinks is the export section.
type Sinks []*Sink

// A Sink is one receiver of exported records.
type Sink struct {
	source

	Name    string    `yaml:"name,required"`
	Type    sink.Type `yaml:"type,required"`
	URL     string    `yaml:"url"`
	Brokers []string  `yaml:"brokers"`
	Path    Path      `yaml:"path"`
	Index   string    `yaml:"index"`
	Topic   string    `yaml:"topic"`

	TokenFile       *SecretFile `yaml:"token_file"`
	TokenHeader     string      `yaml:"token_header"`
	CredentialsFile *SecretFile `yaml:"credentials_file"`
	SASL            sink.SASL   `yaml:"sasl"`
	ClientPair      *KeyPair    `yaml:"client_certificate"`

	Acknowledge     bool          `yaml:"acknowledge"`
	AckTimeout      time.Duration `yaml:"acknowledge_seconds"`
	Proofs          sink.Proofs   `yaml:"proofs"`
	BatchRecords    int           `yaml:"batch_records"`
	MaxEventBytes   int           `yaml:"max_event_bytes"`
	CheckpointEvery time.Duration `yaml:"checkpoint_seconds"`

	config sink.Config
}

// A sinkShape is what a type of sink takes.
type sinkShape struct {
	// keys are its own, and the first is required.
	keys          []string
	plain, secure sinkScheme
}

// A sinkScheme is how a sink's URL starts, and the port that it then has by default.
type sinkScheme struct {
	name string
	port uint16
}

var (
	everySinkKeys = []string{"name", "type", "proofs", "batch_records", "max_event_bytes", "checkpoint_seconds"}
	overHTTP      = sinkScheme{"http", 80}
	overHTTPS     = sinkScheme{"https", 443}
	bulkShape     = sinkShape{[]string{"url", "client_certificate", "index", "token_file", "credentials_file"}, overHTTP, overHTTPS}

	sinkShapes = map[sink.Type]sinkShape{
		sink.SplunkHEC:     {[]string{"url", "client_certificate", "index", "token_file", "acknowledge", "acknowledge_seconds"}, overHTTP, overHTTPS},
		sink.Elasticsearch: bulkShape,
		sink.OpenSearch:    bulkShape,
		sink.OTLP:          {[]string{"url", "client_certificate", "token_file", "token_header", "credentials_file"}, overHTTP, overHTTPS},
		sink.Syslog:        {[]string{"url", "client_certificate"}, sinkScheme{"tcp", 601}, sinkScheme{"tls", 6514}},
		sink.Kafka:         {[]string{"url", "client_certificate", "brokers", "topic", "credentials_file", "sasl"}, sinkScheme{"tcp", 9092}, sinkScheme{"tls", 9093}},
		sink.File:          {keys: []string{"path"}},
	}

	sinkName   = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)
	indexName  = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]{0,254}$`)
	kafkaTopic = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,249}$`)
)

func (all *Sinks) validate(*loader) error {
	names, paths := map[string]*Sink{}, map[string]*Sink{}
	for _, s := range *all {
		name := strings.ToLower(s.Name) // It names files, and some disks ignore case.
		if first := names[name]; first != nil {
			return s.errorf("name", "the sink on line %d is also named %s", first.Line(), first.Name)
		}
		if first := paths[s.Path.Abs]; first != nil && s.Type == sink.File {
			return s.errorf("path", "the sink %s also writes to %s", first.Name, s.Path.Abs)
		}
		names[name], paths[s.Path.Abs] = s, s
	}
	return nil
}

func (s *Sink) validate(*loader) error {
	shape, known := sinkShapes[s.Type]
	if !known {
		return s.errorf("type", "type: %q is not one of %s", s.Type, slices.Sorted(maps.Keys(sinkShapes)))
	}
	for _, f := range fieldsOf(reflect.TypeFor[Sink]()) {
		if s.has(f.key) && !slices.Contains(everySinkKeys, f.key) && !slices.Contains(shape.keys, f.key) {
			return s.errorf(f.key, "%s does not apply to a sink of type %s, whose own keys are %s", f.key, s.Type, strings.Join(shape.keys, ", "))
		}
	}
	if !s.has(shape.keys[0]) {
		return fmt.Errorf("a sink of type %s needs the key %q", s.Type, shape.keys[0])
	}
	c := sink.Defaults(s.Type)
	c.Name, c.Path, c.TokenHeader, c.Acknowledge = s.Name, s.Path.Abs, s.TokenHeader, s.Acknowledge
	c.Index, c.Topic, c.SASL, c.Proofs = cmp.Or(s.Index, c.Index), cmp.Or(s.Topic, c.Topic), cmp.Or(s.SASL, c.SASL), cmp.Or(s.Proofs, c.Proofs)
	c.AckTimeout, c.CheckpointEvery = cmp.Or(s.AckTimeout, c.AckTimeout), cmp.Or(s.CheckpointEvery, c.CheckpointEvery)
	c.BatchRecords, c.MaxEventBytes = cmp.Or(s.BatchRecords, c.BatchRecords), cmp.Or(s.MaxEventBytes, c.MaxEventBytes)
	s.config = c
	if err := cmp.Or(s.checkValues(), s.readSecrets()); err != nil || s.Type == sink.File {
		return err
	}
	return s.readAddresses(shape)
}

func (s *Sink) checkValues() error {
	for _, rule := range []struct {
		key  string
		ok   bool
		must string
	}{
		{"name", sinkName.MatchString(s.Name), "be up to 64 letters, digits, dots, dashes and underscores, and start with a letter or digit"},
		{"index", s.Type == sink.SplunkHEC || indexName.MatchString(s.Index), "be lower-case letters, digits, dots, dashes and underscores"},
		{"topic", kafkaTopic.MatchString(s.Topic), "be letters, digits, dots, dashes and underscores"},
		{"token_header", httpguts.ValidHeaderFieldName(s.TokenHeader) && s.TokenFile != nil, "be a header's name, and go with token_file"},
		{"credentials_file", s.TokenFile == nil, "not be set together with token_file"},
		{"sasl", slices.Contains([]sink.SASL{sink.Plain, sink.SCRAM256, sink.SCRAM512}, s.SASL), "be plain, scram-sha-256 or scram-sha-512"},
		{"sasl", s.CredentialsFile != nil, "go with credentials_file"},
		{"acknowledge_seconds", s.AckTimeout >= time.Second && s.Acknowledge, "be 1 or more, and go with acknowledge: true"},
		{"proofs", s.Proofs == sink.ProveEach || s.Proofs == sink.ProveBatch, "be each or batch"},
		{"batch_records", s.BatchRecords >= 1 && s.BatchRecords <= 10_000, "be from 1 to 10000"},
		{"max_event_bytes", s.MaxEventBytes >= 4096, "be 4096 or more, to have room for a record and its proof"},
		{"checkpoint_seconds", s.CheckpointEvery >= time.Second, "be 1 or more"},
	} {
		if s.has(rule.key) && !rule.ok {
			return s.errorf(rule.key, "%s must %s", rule.key, rule.must)
		}
	}
	return nil
}

func (s *Sink) readSecrets() error {
	if file := s.TokenFile; file != nil {
		if s.config.Token = file.Value; !httpguts.ValidHeaderFieldValue(file.Value) {
			return s.errorf("token_file", "%s must hold one line, the token", file.Abs)
		}
	} else if s.Type == sink.SplunkHEC {
		return errors.New(`a sink of type splunk_hec needs the key "token_file"`)
	}
	if file := s.CredentialsFile; file != nil {
		user, password, found := strings.Cut(file.Value, ":")
		if s.config.User, s.config.Password = user, password; !found || user == "" || strings.ContainsAny(file.Value, "\r\n") {
			return s.errorf("credentials_file", "%s must hold one line, user:password", file.Abs)
		}
	}
	return nil
}

func (s *Sink) readAddresses(shape sinkShape) error {
	if strings.ContainsAny(s.URL, "@?#") {
		return s.errorf("url", "the policy is kept with the log, so a sink's url may hold no password or query; put a secret in token_file or credentials_file")
	}
	u, err := url.Parse(s.URL)
	if err != nil || u.Scheme != shape.plain.name && u.Scheme != shape.secure.name {
		return s.errorf("url", "url: %q must start with %s:// or %s://", s.URL, shape.secure.name, shape.plain.name)
	}
	port := shape.secure.port
	if u.Scheme == shape.plain.name {
		if port = shape.plain.port; s.ClientPair != nil {
			return s.errorf("client_certificate", "client_certificate needs a url that starts with %s://", shape.secure.name)
		}
	}
	address, err := sinkAddress(u.Host, port)
	if err != nil {
		return s.errorf("url", "url: %v", err)
	}
	if u.Host = address; shape.plain == overHTTP {
		u.Host = strings.TrimSuffix(address, fmt.Sprint(":", port))
	} else if strings.Trim(u.Path, "/") != "" {
		return s.errorf("url", "url: %q may have no path", s.URL)
	}
	s.config.URL = u
	for _, broker := range s.Brokers {
		if address, err = sinkAddress(broker, port); err != nil {
			return s.errorf("brokers", "brokers: %v", err)
		}
		s.config.Brokers = append(s.config.Brokers, address)
	}
	return nil
}

func sinkAddress(authority string, defaultPort uint16) (string, error) {
	host, port, err := ParseAuthority(authority, defaultPort)
	return Origin{Host: host, Port: port}.Authority(), err
}

func (s *Sink) exposesSecret() bool {
	u := s.config.URL
	return (s.TokenFile != nil || s.CredentialsFile != nil) && (u.Scheme == "http" || u.Scheme == "tcp") &&
		BeyondLoopback(net.JoinHostPort(u.Hostname(), "0"))
}

// Sinks returns the export section as package export takes it, with the policy's trust.
func (p *Policy) Sinks() []sink.Config {
	configs := make([]sink.Config, len(p.Export))
	for i, s := range p.Export {
		c := s.config
		c.TLS = &tls.Config{RootCAs: p.Roots}
		if s.ClientPair != nil {
			c.TLS.Certificates = []tls.Certificate{*s.ClientPair.TLS}
		}
		c.Fingerprint = digestOf(s, c.Path, c.Token, c.User, c.Password, p.trustDigest, p.DNS)
		configs[i] = c
	}
	return configs
}
