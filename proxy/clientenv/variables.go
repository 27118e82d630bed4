// Package clientenv tells ordinary programs to use Waybill and to trust its
// CA, through environment variables and the files that they name.
package clientenv

import (
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Settings are what a run's programs need to know, as seen from where they run.
type Settings struct {
	// Proxy is the proxy's URL, with the run token as its password.
	Proxy *url.URL
	RunID string
	// TrustDir is a folder that WriteTrust has filled.
	TrustDir string
	// Direct names the hosts that are reached without the proxy.
	Direct []string
}

// Variables returns what to set, over this process's own environment.
func (s Settings) Variables() map[string]string {
	env := map[string]string{
		"WAYBILL_RUN_ID":            s.RunID,
		"NODE_USE_ENV_PROXY":        "1",
		"GIT_HTTP_PROXY_AUTHMETHOD": "basic",
		"WGETRC":                    filepath.Join(s.TrustDir, wgetFile),
		"JAVA_TOOL_OPTIONS":         s.javaOptions(),
	}
	set := func(value string, names ...string) {
		for _, name := range names {
			env[name] = value
		}
	}
	set(s.Proxy.String(), "http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY",
		"ws_proxy", "WS_PROXY", "wss_proxy", "WSS_PROXY", "grpc_proxy", "CARGO_HTTP_PROXY", "npm_config_proxy", "npm_config_https_proxy")
	set(strings.Join(s.Direct, ","), "no_proxy", "NO_PROXY", "no_grpc_proxy", "npm_config_noproxy")
	// These replace a program's roots, or might, so they get the public roots too.
	set(filepath.Join(s.TrustDir, BundleFile), "SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT",
		"npm_config_cafile", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "DENO_CERT")
	set(filepath.Join(s.TrustDir, extraFile), "NODE_EXTRA_CA_CERTS")
	return env
}

// Environ is this process's environment with Variables set. The credential
// that opened a remote run is left out, since it can open others.
func (s Settings) Environ() []string {
	set := s.Variables()
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		_, replaced := set[name]
		return replaced || name == CredentialVariable
	})
	for _, name := range slices.Sorted(maps.Keys(set)) {
		env = append(env, name+"="+set[name])
	}
	return env
}

// CredentialVariable may hold a runner's credential or an OIDC token.
const CredentialVariable = "WAYBILL_RUNNER_TOKEN"

// javaOptions holds no token: Java prints this variable, and would not send it.
func (s Settings) javaOptions() string {
	direct := strings.ReplaceAll(strings.Join(s.Direct, "|"), "::1", "[::1]")
	options := []string{
		"-Dhttp.proxyHost=" + s.Proxy.Hostname(), "-Dhttp.proxyPort=" + s.Proxy.Port(),
		"-Dhttps.proxyHost=" + s.Proxy.Hostname(), "-Dhttps.proxyPort=" + s.Proxy.Port(),
		"-Dhttp.nonProxyHosts=" + direct,
		"-Djdk.http.auth.tunneling.disabledSchemes=",
		"-Djavax.net.ssl.trustStoreType=PKCS12",
		"-Djavax.net.ssl.trustStore=" + javaQuote(filepath.Join(s.TrustDir, JavaFile)),
	}
	// The last setting of a property wins.
	ours := strings.Join(options, " ")
	return strings.TrimSpace(strings.TrimSuffix(os.Getenv("JAVA_TOOL_OPTIONS"), ours) + " " + ours)
}

func javaQuote(s string) string {
	if !strings.ContainsAny(s, " \t\n'\"") {
		return s
	}
	return `"` + strings.ReplaceAll(s, `"`, `"'"'"`) + `"`
}
