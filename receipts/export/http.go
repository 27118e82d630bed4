package export

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/waybill-proxy/waybill/receipts/export/sink"
)

const maxReplyBytes = 8 << 20

// An httpSink is what the senders that speak HTTP share. It follows no
// redirect, and takes no proxy from the environment.
type httpSink struct {
	client *http.Client
	header http.Header
	// base is the sink's URL without the path that its protocol adds.
	base string
	body []byte
}

// newHTTPSink sends the token under scheme. A URL may end in one of ownPaths.
func newHTTPSink(c sink.Config, scheme string, ownPaths ...string) httpSink {
	jar, _ := cookiejar.New(nil) // A balancer's cookie keeps acknowledgements on one server.
	s := httpSink{
		header: http.Header{"Content-Type": {"application/json"}, "User-Agent": {"waybill"}},
		base:   strings.TrimSuffix(c.URL.String(), "/"),
		client: &http.Client{
			Jar:           jar,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
			// Splunk drops a connection that has been idle for 12 seconds.
			Transport: &http.Transport{DialContext: c.Dial, TLSClientConfig: c.TLS, IdleConnTimeout: 10 * time.Second},
		},
	}
	for _, path := range ownPaths {
		s.base = strings.TrimSuffix(s.base, path)
	}
	switch {
	case c.TokenHeader != "":
		s.header.Set(c.TokenHeader, c.Token)
	case c.Token != "":
		s.header.Set("Authorization", scheme+" "+c.Token)
	case c.User != "":
		s.header.Set("Authorization", "Basic "+basic(c))
	}
	return s
}

func basic(c sink.Config) string {
	if c.User == "" {
		return ""
	}
	return base64.StdEncoding.EncodeToString([]byte(c.User + ":" + c.Password))
}

func (s *httpSink) close() { s.client.CloseIdleConnections() }

type reply struct {
	*http.Response
	body []byte
}

func (s *httpSink) do(ctx context.Context, method, path string, body []byte) (r reply, err error) {
	lent := &lentBody{Reader: *bytes.NewReader(body)}
	defer lent.reclaim()
	request, err := http.NewRequestWithContext(ctx, method, s.base+path, lent)
	if err != nil {
		return r, err
	}
	request.Header, request.ContentLength = s.header.Clone(), int64(len(body))
	if r.Response, err = s.client.Do(request); err != nil {
		return r, cmp.Or(errors.Unwrap(err), err) // Without the long URL.
	}
	defer r.Body.Close()
	r.body, err = io.ReadAll(io.LimitReader(r.Body, maxReplyBytes))
	return r, err
}

// A lentBody can be taken back from a transport, which may still be reading it
// when a server has answered early.
type lentBody struct {
	mu     sync.Mutex
	Reader bytes.Reader
}

func (b *lentBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.Reader.Read(p)
}

func (b *lentBody) reclaim() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.Reader.Reset(nil)
}

// decode reads a successful reply into answer. Any other reply is an error.
func (r reply) decode(answer any) error {
	switch {
	case r.StatusCode == http.StatusTooManyRequests, r.StatusCode == http.StatusServiceUnavailable:
		return &busyError{r.err(), retryAfter(r.Header.Get("Retry-After"))}
	case r.StatusCode == http.StatusRequestEntityTooLarge:
		return r.refused()
	case r.StatusCode/100 != 2:
		return r.err()
	case len(bytes.TrimSpace(r.body)) > 0 && json.Unmarshal(r.body, answer) != nil:
		return fmt.Errorf("the answer is not in this sink's protocol: %w", r.err())
	}
	return nil
}

func (r reply) err() error {
	return fmt.Errorf("HTTP %s: %s", r.Status, cmp.Or(r.Header.Get("Location"), string(r.body), "no reason given"))
}

func (r reply) refused() error { return fmt.Errorf("%w: %w", errRefused, r.err()) }

func retryAfter(value string) time.Duration {
	if at, err := http.ParseTime(value); err == nil {
		return time.Until(at)
	}
	seconds, _ := strconv.ParseUint(value, 10, 31) // Anything else means no wait.
	return time.Duration(seconds) * time.Second
}
