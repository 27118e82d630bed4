package proxy

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
)

// withCredential returns the header to send. It is called only once the peer's
// address and key have passed. The secret goes in a copy, which no plugin sees.
func (x *exchange) withCredential(header http.Header) http.Header {
	credential := x.Binding.Credential
	if credential == nil || x.hop.Crossed {
		return header
	}
	header = header.Clone()
	header.Set(credential.Header, credential.Value)
	// Compression would hide an echo of the secret from the mask.
	if header["Accept-Encoding"] != nil {
		header.Set("Accept-Encoding", "identity")
	}
	x.mask = credential.Secret
	return header
}

// masked returns text with stars, byte for byte, in place of the secret.
func masked(text, secret string) string {
	if secret == "" || !strings.Contains(text, secret) {
		return text
	}
	return strings.ReplaceAll(text, secret, strings.Repeat("*", len(secret)))
}

func maskHeader(header http.Header, secret string) {
	for _, values := range header {
		for i, value := range values {
			values[i] = masked(value, secret)
		}
	}
}

func maskResponse(resp *http.Response, secret string) {
	resp.Status = masked(resp.Status, secret)
	maskHeader(resp.Header, secret)
	if resp.Body != http.NoBody {
		resp.Body = &maskedBody{ReadCloser: resp.Body, resp: resp, secret: []byte(secret)}
	}
}

// A maskedBody hides the secret wherever the reads happen to split it. It holds
// back only an ending that could be the secret's start, so events are not delayed.
type maskedBody struct {
	io.ReadCloser
	resp   *http.Response
	secret []byte
	// pending has been read from upstream. Its first safe bytes may be passed on.
	pending []byte
	safe    int
	err     error
}

func (b *maskedBody) Read(p []byte) (int, error) {
	for b.safe == 0 && b.err == nil && len(p) > 0 {
		var n int
		n, b.err = b.ReadCloser.Read(p)
		b.pending = append(b.pending, p[:n]...)
		b.safe = b.hide()
		if errors.Is(b.err, io.EOF) {
			b.safe = len(b.pending)
			maskHeader(b.resp.Trailer, string(b.secret))
		}
	}
	n := copy(p, b.pending[:b.safe])
	if b.pending, b.safe = append(b.pending[:0], b.pending[n:]...), b.safe-n; b.safe > 0 {
		return n, nil
	}
	return n, b.err
}

// hide masks each whole secret in pending, and returns how much cannot be part of another.
func (b *maskedBody) hide() (safe int) {
	for {
		at := bytes.Index(b.pending[safe:], b.secret)
		if at < 0 {
			break
		}
		safe += at + copy(b.pending[safe+at:], bytes.Repeat([]byte("*"), len(b.secret)))
	}
	for safe = max(safe, len(b.pending)-len(b.secret)+1); !bytes.HasPrefix(b.secret, b.pending[safe:]); {
		safe++
	}
	return safe
}
