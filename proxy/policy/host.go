package policy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
	"golang.org/x/net/publicsuffix"
)

// A Host is a name or an address in its one canonical spelling: a name in
// lower-case ASCII with no trailing dot, or an address with no brackets.
type Host string

// Scheme is what a destination speaks.
type Scheme string

// The schemes.
const (
	HTTPS Scheme = "https"
	HTTP  Scheme = "http"
	TCP   Scheme = "tcp"
)

// UnmarshalText reads a scheme in any case.
func (s *Scheme) UnmarshalText(text []byte) error {
	switch *s = Scheme(strings.ToLower(string(text))); *s {
	case HTTPS, HTTP, TCP:
		return nil
	}
	return fmt.Errorf("%q is not https, http or tcp", text)
}

// DefaultPort is the scheme's usual port, or 0 if it has none.
func (s Scheme) DefaultPort() uint16 {
	switch s {
	case HTTPS:
		return 443
	case HTTP:
		return 80
	}
	return 0
}

// An Origin is where a request is meant to go.
type Origin struct {
	Scheme Scheme
	Host   Host
	Port   uint16
}

// String gives the origin with its port, as in "https://example.com:443".
func (o Origin) String() string { return string(o.Scheme) + "://" + o.Authority() }

// Authority gives host and port, as CONNECT names them.
func (o Origin) Authority() string {
	return net.JoinHostPort(string(o.Host), strconv.Itoa(int(o.Port)))
}

// Prefix gives the origin as redirects.allow lists it, as in "https://example.com/".
func (o Origin) Prefix() string {
	return strings.TrimSuffix(o.String(), ":"+strconv.Itoa(int(o.Scheme.DefaultPort()))) + "/"
}

// Addr returns the address that h is, if it is not a name.
func (h Host) Addr() (netip.Addr, bool) {
	if !strings.Contains(string(h), ":") && !endsInNumber(string(h)) {
		return netip.Addr{}, false
	}
	addr, err := netip.ParseAddr(string(h))
	return addr, err == nil
}

// UnmarshalText is ParseHost.
func (h *Host) UnmarshalText(text []byte) (err error) {
	*h, err = ParseHost(string(text))
	return err
}

const maxHostBytes = 253

// Real hosts have underscores and hyphens where IDNA forbids them.
var idnaProfile = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))

// ParseHost returns the canonical spelling of a name or an address. It refuses
// what programs read in different ways, such as 0x7f.1 and 2130706433.
func ParseHost(s string) (Host, error) {
	if len(s) > 4*maxHostBytes {
		return "", fmt.Errorf("a host name has at most %d bytes", maxHostBytes)
	}
	if inner, bracketed := strings.CutPrefix(s, "["); bracketed || strings.Contains(s, ":") {
		inner, closed := strings.CutSuffix(inner, "]")
		addr, err := netip.ParseAddr(inner)
		if err != nil || closed != bracketed || !addr.Is6() || addr.Zone() != "" {
			return "", fmt.Errorf("%q is neither a host name nor an IPv6 address", s)
		}
		return Host(addr.Unmap().String()), nil
	}
	name := s
	if !isASCII(name) {
		var err error
		if name, err = idnaProfile.ToASCII(name); err != nil || !utf8.ValidString(s) {
			return "", fmt.Errorf("%q is not a valid international host name", s)
		}
	}
	name = strings.TrimSuffix(strings.ToLower(name), ".")
	if err := checkLabels(name); err != nil {
		return "", fmt.Errorf("%q is not a host name: %w", s, err)
	}
	if endsInNumber(name) {
		if _, err := netip.ParseAddr(name); err != nil {
			return "", fmt.Errorf("%q is not an IPv4 address written as four decimal numbers", s)
		}
	}
	return Host(name), nil
}

func isASCII(s string) bool {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

func checkLabels(name string) error {
	if len(name) > maxHostBytes {
		return fmt.Errorf("it is longer than %d bytes", maxHostBytes)
	}
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > 63 {
			return errors.New("each part between dots needs 1 to 63 characters")
		}
		for _, c := range label {
			if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' {
				return fmt.Errorf("it holds %q", c)
			}
		}
	}
	return nil
}

// endsInNumber reports whether a URL parser would take name for an IPv4 address.
func endsInNumber(name string) bool {
	last := name[strings.LastIndexByte(name, '.')+1:]
	if digits, hex := strings.CutPrefix(last, "0x"); hex {
		return strings.Trim(digits, "0123456789abcdef") == ""
	}
	return last != "" && last[0] <= '9' && strings.Trim(last, "0123456789") == ""
}

// ParseAuthority reads "host" or "host:port". With a defaultPort of 0, the port is required.
func ParseAuthority(s string, defaultPort uint16) (Host, uint16, error) {
	name, port, err := splitPort(s, defaultPort)
	if err != nil {
		return "", 0, err
	}
	host, err := ParseHost(name)
	return host, port, err
}

func splitPort(s string, defaultPort uint16) (string, uint16, error) {
	colon := strings.LastIndexByte(s, ':')
	if colon < 0 || strings.HasSuffix(s, "]") {
		if defaultPort == 0 {
			return "", 0, fmt.Errorf("%.300q needs a port", s)
		}
		return s, defaultPort, nil
	}
	name := s[:colon]
	if strings.Contains(name, ":") && name[0] != '[' {
		return "", 0, fmt.Errorf("%.300q is not a host and a port; an IPv6 address goes in brackets", s)
	}
	if colon == len(s)-1 && defaultPort != 0 {
		return name, defaultPort, nil
	}
	port, err := strconv.ParseUint(s[colon+1:], 10, 16)
	if err != nil || port == 0 {
		return "", 0, fmt.Errorf("%.300q does not end in a port from 1 to 65535", s)
	}
	return name, uint16(port), nil
}

// ParseURL splits an absolute URL into its origin and its request target, which
// keeps its spelling and its query. It also reads what Origin.String writes.
func ParseURL(s string) (Origin, string, error) { return parseURL(s, ParseHost) }

func parseURL(s string, parseHost func(string) (Host, error)) (o Origin, target string, err error) {
	scheme, authority, ok := strings.Cut(s, "://")
	if !ok || o.Scheme.UnmarshalText([]byte(scheme)) != nil {
		return Origin{}, "", errors.New("a URL starts with https://, http:// or tcp://")
	}
	authority, _, _ = strings.Cut(authority, "#")
	if end := strings.IndexAny(authority, "/?"); end >= 0 {
		authority, target = authority[:end], authority[end:]
	}
	if !strings.HasPrefix(target, "/") {
		target = "/" + target
	}
	if strings.Contains(authority, "@") {
		return Origin{}, "", errors.New("the URL may hold no user name or password")
	}
	name, port, err := splitPort(authority, o.Scheme.DefaultPort())
	if err != nil {
		return Origin{}, "", err
	}
	o.Port = port
	o.Host, err = parseHost(name)
	return o, target, err
}

// parseHostPattern reads a host, or "*.name" for every name below one.
func parseHostPattern(s string) (Host, error) {
	rest, wildcard := strings.CutPrefix(s, "*.")
	switch {
	case strings.Contains(s, "/"):
		return "", fmt.Errorf("%q is not a bare host; scheme, port and paths are keys of their own", s)
	case strings.Contains(rest, "*"), strings.HasPrefix(s, "."):
		return "", fmt.Errorf(`%q is not a host; a wildcard is a whole first label, as in "*.example.com"`, s)
	case strings.Count(s, ":") == 1:
		return "", fmt.Errorf("%q is not a bare host; port is a key of its own", s)
	}
	host, err := ParseHost(rest)
	if err != nil || !wildcard {
		return host, err
	}
	if _, literal := host.Addr(); literal {
		return "", fmt.Errorf("%q puts a wildcard before an address", s)
	}
	if suffix, _ := publicsuffix.PublicSuffix(string(host)); suffix == string(host) {
		return "", fmt.Errorf("%q covers the public suffix %s, under which anyone can get a name; list the hosts instead", s, suffix)
	}
	return "*." + host, nil
}

// covers reports whether the pattern matches host.
func covers(pattern, host Host) bool {
	if suffix, wildcard := strings.CutPrefix(string(pattern), "*"); wildcard {
		return strings.HasSuffix(string(host), suffix)
	}
	return pattern == host
}

// A hostTable finds the most specific pattern for a host and port, with one
// map lookup a label.
type hostTable[T any] map[hostKey]T

// A hostKey holds a wildcard as ".name", which is a suffix of the hosts that it covers.
type hostKey struct {
	name string
	port uint16
}

func keyOf(pattern Host, port uint16) hostKey {
	return hostKey{strings.TrimPrefix(string(pattern), "*"), port}
}

func (t hostTable[T]) find(host Host, port uint16) (value T) {
	for name := string(host); name != ""; {
		if found, ok := t[hostKey{name, port}]; ok {
			return found
		}
		dot := strings.IndexByte(name[1:], '.')
		if dot < 0 {
			break
		}
		name = name[dot+1:]
	}
	return value
}
