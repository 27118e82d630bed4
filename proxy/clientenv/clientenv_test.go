package clientenv

import (
	"crypto/x509"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/waybill-proxy/waybill/fixtures/stage"
	"github.com/waybill-proxy/waybill/fixtures/testkit"
)

func settings(dir string) Settings {
	return Settings{Proxy: &url.URL{Scheme: "http", Host: "127.0.0.1:8080", User: url.UserPassword("waybill", "the-token")}, TrustDir: dir, Direct: []string{"localhost", "::1"}}
}

func TestBundlesAddToWhatWasTrustedAndDropARetiredCA(t *testing.T) {
	public, extra, retired, current := stage.NewPKI(), stage.NewPKI(), stage.NewPKI(), stage.NewPKI()
	dir := t.TempDir()
	t.Setenv("SSL_CERT_FILE", testkit.RootFile(t, public))
	t.Setenv("NODE_EXTRA_CA_CERTS", testkit.RootFile(t, extra))
	t.Setenv("WGETRC", testkit.TempFile(t, "wgetrc", []byte("password = secret")))
	env := settings(dir).Variables()
	read := func(path string) string {
		text, err := os.ReadFile(path)
		testkit.Check(t, err)
		return string(text)
	}
	trusts := func(variable string, pki *stage.PKI) bool {
		return strings.Contains(read(env[variable]), string(pki.RootPEM()))
	}

	testkit.Check(t, WriteTrust(dir, retired.RootPEM()))
	if !trusts("CURL_CA_BUNDLE", public) || !trusts("CURL_CA_BUNDLE", retired) || !trusts("NODE_EXTRA_CA_CERTS", extra) || !trusts("NODE_EXTRA_CA_CERTS", retired) {
		t.Error("a bundle lacks a root")
	}
	java, err := pkcs12.DecodeTrustStore([]byte(read(filepath.Join(dir, JavaFile))), "")
	if err != nil || !slices.ContainsFunc(java, func(c *x509.Certificate) bool { return c.Equal(public.Leaf) }) {
		t.Errorf("Java's store has %d roots, %v", len(java), err)
	}
	if info, _ := os.Stat(env["WGETRC"]); info.Mode().Perm() != 0o600 || !strings.HasPrefix(read(env["WGETRC"]), "password = secret\nca_certificate") {
		t.Errorf("wgetrc, with mode %v:\n%s", info.Mode(), read(env["WGETRC"]))
	}

	for name, value := range env {
		t.Setenv(name, value)
	}
	testkit.Check(t, WriteTrust(dir, current.RootPEM()))
	if trusts("SSL_CERT_FILE", retired) || trusts("NODE_EXTRA_CA_CERTS", retired) || !trusts("SSL_CERT_FILE", current) {
		t.Error("evaluating the variables again kept the retired CA")
	}
	if again := settings(dir).Variables()["JAVA_TOOL_OPTIONS"]; again != env["JAVA_TOOL_OPTIONS"] {
		t.Errorf("Java's options grew to %s", again)
	}
}

func TestJavaReadsItsOptionsAndPrintsNoToken(t *testing.T) {
	t.Setenv("JAVA_TOOL_OPTIONS", "-Dkept=yes -Dhttps.proxyPort=1")
	dir := `/a b/it's "here"`
	java := exec.Command(testkit.Need(t, "java"), "-XshowSettings:properties", "-version")
	java.Env = settings(dir).Environ()
	out, err := java.CombinedOutput()
	for _, want := range []string{"kept = yes", "https.proxyPort = 8080", "http.nonProxyHosts = localhost|[::1]", "trustStore = " + dir + "/" + JavaFile} {
		if err != nil || !strings.Contains(string(out), want) || strings.Contains(string(out), "the-token") {
			t.Fatalf("want %q and no token, %v:\n%s", want, err, out)
		}
	}
}
