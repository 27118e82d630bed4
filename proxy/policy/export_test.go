package policy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/waybill-proxy/waybill/proxy/policy"
)

func sinkFolder(t *testing.T) string {
	dir := t.TempDir()
	for name, content := range map[string]string{"token": "\uFEFFabc\r\n", "login": "user:pass:word\n", "lines": "a\nb"} {
		write(t, dir, name, content)
	}
	return dir
}

func TestSinksAreRead(t *testing.T) {
	dir := sinkFolder(t)
	for settings, want := range map[string]string{
		`type: splunk_hec, url: "https://HEC.example:8088/", token_file: token`:                    "https://hec.example:8088/ [] abc  ",
		`type: opensearch, url: "https://[2001:db8::1]/search", credentials_file: login`:           "https://[2001:db8::1]/search []  user pass:word",
		`type: syslog, url: "tls://relay.example"`:                                                 "tls://relay.example:6514 []   ",
		`type: kafka, url: "tcp://a.example", brokers: [b.example, "c.example:1"], topic: Audit.1`: "tcp://a.example:9092 [b.example:9092 c.example:1]   ",
	} {
		c := parseIn(t, dir, "export: [{name: a, "+settings+"}]").Sinks()[0]
		if got := fmt.Sprint(c.URL, " ", c.Brokers, " ", c.Token, " ", c.User, " ", c.Password); got != want {
			t.Errorf("%s: got %q, want %q", settings, got, want)
		}
	}
}

func TestABadSinkIsRefusedWithItsCause(t *testing.T) {
	dir := sinkFolder(t)
	const otlp = `name: a, type: otlp, url: "https://a.example"`
	for settings, want := range map[string]string{
		`name: a, type: splunk`:                                        "is not one of [elasticsearch",
		`name: ../a, type: file, path: x`:                              "name must be",
		`name: a, type: file`:                                          `needs the key "path"`,
		`name: a, type: file, path: x}, {name: A, type: file, path: y`: "also named a",
		`name: a, type: file, path: x}, {name: b, type: file, path: x`: "also writes to",
		`name: a, type: splunk_hec, url: "https://a.example"`:          `needs the key "token_file"`,
		`name: a, type: syslog, url: "udp://a.example:514"`:            "must start with tls:// or tcp://",
		`name: a, type: syslog, url: "tcp://a.example/x"`:              "may have no path",
		`name: a, type: syslog, url: "tcp://:601"`:                     "url:",
		`name: a, type: otlp, url: "https://u:s3cret@a.example"`:       "may hold no password",
		`name: a, type: otlp, url: "https://a.example/?key=s3cret"`:    "may hold no password",
		`name: a, type: opensearch, url: "http://a.example", index: A`: "index must be lower-case",
		`name: a, type: kafka, url: "tcp://a.example", sasl: plain`:    "go with credentials_file",
		otlp + `, acknowledge: true`:                                   "does not apply to a sink of type otlp",
		otlp + `, token_file: lines`:                                   "one line",
		otlp + `, credentials_file: token`:                             "user:password",
		otlp + `, credentials_file: login, token_file: token`:          "not be set together",
		otlp + `, proofs: none`:                                        "each or batch",
		otlp + `, batch_records: 0`:                                    "from 1 to 10000",
	} {
		_, err := policy.Parse([]byte("export: [{"+settings+"}]"), dir)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "line 1,") || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}

func TestASecretSentWithoutTLSIsWarnedOf(t *testing.T) {
	dir := sinkFolder(t)
	for url, want := range map[string]int{"http://a.example": 1, "https://a.example": 0, "http://127.0.0.1:4318": 0} {
		if got := parseIn(t, dir, "export: [{name: a, type: otlp, token_file: token, url: "+url+"}]").Warnings(time.Now()); len(got) != want {
			t.Errorf("%s: %v", url, got)
		}
	}
}
