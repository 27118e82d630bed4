package policy

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/waybill-proxy/waybill/resolver"
)

// Limits bound what a client can make Waybill hold or wait for.
type Limits struct {
	source

	RequestHeadBytes           int64 `yaml:"request_head_bytes"`
	MessageBytes               int64 `yaml:"message_bytes"`
	InspectedBytesPerPrincipal int64 `yaml:"inspected_bytes_per_principal"`
	InspectedBytes             int64 `yaml:"inspected_bytes"`
	JSONDepth                  int   `yaml:"json_depth"`
	ConnectionsPerClient       int   `yaml:"connections_per_client"`
	// Connections is 0 for as many as the file limit allows.
	Connections int `yaml:"connections"`
	// RequestsPerSecond and BytesPerSecond are per client, and 0 for no limit.
	RequestsPerSecond int `yaml:"requests_per_second"`
	BytesPerSecond    int `yaml:"bytes_per_second"`
	DenialsPerSecond  int `yaml:"denials_per_second"`
	PendingReviews    int `yaml:"pending_reviews"`
	RedirectHops      int `yaml:"redirect_hops"`

	RequestHead time.Duration `yaml:"request_head_seconds"`
	Message     time.Duration `yaml:"message_seconds"`
	Silence     time.Duration `yaml:"silence_seconds"`
	Connect     time.Duration `yaml:"connect_seconds"`
	Drain       time.Duration `yaml:"drain_seconds"`
}

func (l *Limits) defaults() {
	l.RequestHeadBytes, l.MessageBytes = 256<<10, 32<<20
	l.InspectedBytesPerPrincipal, l.InspectedBytes = 128<<20, 512<<20
	l.JSONDepth, l.ConnectionsPerClient = 128, 4096
	l.DenialsPerSecond, l.PendingReviews, l.RedirectHops = 100, 1000, 3
	l.RequestHead, l.Message, l.Silence = 30*time.Second, time.Minute, 15*time.Minute
	l.Connect, l.Drain = 30*time.Second, 30*time.Second
}

func (l *Limits) validate(*loader) error {
	mayBeZero := []string{"connections", "requests_per_second", "bytes_per_second", "drain_seconds"}
	v := reflect.ValueOf(l).Elem()
	for _, f := range fieldsOf(v.Type()) {
		if v.Field(f.index).IsZero() && !slices.Contains(mayBeZero, f.key) {
			return l.errorf(f.key, "%s must be more than 0", f.key)
		}
	}
	return nil
}

// DNS says how names become addresses.
type DNS struct {
	source

	// Servers are as resolver.ParseServer reads them. With none, the system's are used.
	Servers []string              `yaml:"servers,blank"`
	Static  map[Host][]netip.Addr `yaml:"hosts,blank"`
	// Hosts is Static as the resolver takes it.
	Hosts map[string][]netip.Addr
}

func (d *DNS) validate(*loader) error {
	for _, server := range d.Servers {
		if _, err := resolver.ParseServer(server); err != nil {
			return d.errorf("servers", "servers: %v", err)
		}
	}
	d.Hosts = make(map[string][]netip.Addr, len(d.Static))
	for _, host := range sortedKeys(d.Static) {
		if _, literal := host.Addr(); literal || len(d.Static[host]) == 0 {
			return d.errorf("hosts", "dns.hosts maps a name to one or more addresses, which the entry for %s does not", host)
		}
		d.Hosts[string(host)] = d.Static[host]
	}
	return nil
}

// CA configures the certificate authority that intercepts TLS.
type CA struct {
	source

	// Certificate and Key are both set, or both nil for the state folder's own CA.
	Certificate *Certificates `yaml:"certificate"`
	Key         *SecretFile   `yaml:"key"`
	// LeafLifetime is 0 for the default.
	LeafLifetime time.Duration `yaml:"leaf_lifetime_seconds"`
}

func (c *CA) validate(*loader) error {
	switch {
	case c.has("leaf_lifetime_seconds") && c.LeafLifetime < time.Second:
		return c.errorf("leaf_lifetime_seconds", "leaf_lifetime_seconds must be 1 or more")
	case (c.Certificate == nil) != (c.Key == nil):
		return errors.New("certificate and key go together")
	case c.Certificate == nil:
		return nil
	case !c.Certificate.Parsed[0].IsCA:
		return c.errorf("certificate", "%s is not a CA certificate", c.Certificate.Abs)
	}
	_, err := loadKeyPair(*c.Certificate, *c.Key)
	return err
}

// A TLSListener is a second proxy port that speaks TLS to clients.
type TLSListener struct {
	source

	Address     string         `yaml:"address,required"`
	Certificate Certificates   `yaml:"certificate,required"`
	Key         SecretFile     `yaml:"key,required"`
	ClientCAs   []Certificates `yaml:"client_cas"`
	// Config serves the certificate, and verifies a client's if it sends one.
	Config *tls.Config
}

func (t *TLSListener) validate(*loader) error {
	if err := checkListen(t.Address); err != nil {
		return t.errorf("address", "address: %v", err)
	}
	pair, err := loadKeyPair(t.Certificate, t.Key)
	if err != nil {
		return err
	}
	t.Config = &tls.Config{Certificates: []tls.Certificate{*pair}, MinVersion: tls.VersionTLS12}
	if len(t.ClientCAs) > 0 {
		t.Config.ClientCAs = addCertificates(x509.NewCertPool(), t.ClientCAs)
		t.Config.ClientAuth = tls.VerifyClientCertIfGiven
	}
	return nil
}

// Trusts reports whether root is one of the listener's client_cas.
func (t *TLSListener) Trusts(root *x509.Certificate) bool {
	return t != nil && slices.ContainsFunc(t.ClientCAs, func(c Certificates) bool { return slices.ContainsFunc(c.Parsed, root.Equal) })
}

// checkListen checks an address to listen on. Port 0 picks a free one.
func checkListen(address string) error {
	host, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err == nil && host != "" {
		_, err = ParseHost(host)
	}
	if err != nil {
		return fmt.Errorf("%q is not an address and a port, such as %s", address, DefaultListen)
	}
	return nil
}

// BeyondLoopback reports whether other hosts could reach a listening address.
func BeyondLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	addr, err := netip.ParseAddr(host)
	return host != "localhost" && (err != nil || !addr.IsLoopback())
}

// NewResolver returns a resolver with the policy's DNS settings and trust, and an empty cache.
func (p *Policy) NewResolver(now func() time.Time) (*resolver.Resolver, error) {
	return resolver.New(resolver.Config{Servers: p.DNS.Servers, Static: p.DNS.Hosts, Roots: p.Roots, Now: now})
}

// SigningKeyFile is the path of signing_key, or "" if the log keeps a key of its own.
func (p *Policy) SigningKeyFile() string {
	if p.SigningKey == nil {
		return ""
	}
	return p.SigningKey.Abs
}
