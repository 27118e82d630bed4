package wire

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/textproto"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
)

const headLimit = 16 << 10

var ambiguous = map[string]string{
	"length beside chunking":    "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
	"two lengths":               "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\nContent-Length: 5\r\n\r\nabcde",
	"a signed length":           "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: +4\r\n\r\nabcd",
	"chunking in HTTP/1.0":      "POST / HTTP/1.0\r\nHost: a\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n",
	"an unknown coding":         "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
	"a space before the colon":  "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding : chunked\r\n\r\n0\r\n\r\n",
	"two hosts":                 "GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n",
	"a bare CR in a value":      "GET / HTTP/1.1\r\nHost: a\r\nX: 1\rContent-Length: 4\r\n\r\nabcd",
	"the HTTP/2 client preface": "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
}

func TestAmbiguousFramingIsRefused(t *testing.T) {
	for name, message := range ambiguous {
		for _, source := range []io.Reader{strings.NewReader(message), iotest.OneByteReader(strings.NewReader(message))} {
			if _, err := NewReader(source).Request(headLimit, nil); !errors.As(err, new(SyntaxError)) {
				t.Errorf("%s: got %v, want a syntax error", name, err)
			}
		}
	}
}

func TestHeadLimitIsExact(t *testing.T) {
	const frame = "POST / HTTP/1.1\r\nContent-Length: 9000\r\nX: \r\n\r\n"
	for over, want := range map[int]error{0: nil, 1: ErrHeadTooLarge, 1 << 20: ErrHeadTooLarge} {
		message := strings.Replace(frame, "X: ", "X: "+strings.Repeat("x", headLimit-len(frame)+over), 1) + strings.Repeat("b", 9000)
		source := strings.NewReader(message)
		if _, err := NewReader(source).Request(headLimit, nil); !errors.Is(err, want) {
			t.Errorf("%d bytes over: got %v, want %v", over, err, want)
		}
		if read := len(message) - source.Len(); read > 2*headLimit {
			t.Errorf("%d bytes over: read %d bytes", over, read)
		}
	}
}

func TestFieldsAreAsSent(t *testing.T) {
	req, err := NewReader(strings.NewReader("GET http://a/ HTTP/1.1\r\nhost: b\r\nPragma: no-cache\r\n\r\n")).Request(headLimit, nil)
	if want := (http.Header{"Host": {"b"}, "Pragma": {"no-cache"}}); err != nil || !reflect.DeepEqual(req.Header, want) {
		t.Errorf("request: got %v, %v; want %v", req.Header, err, want)
	}
	resp, err := NewReader(strings.NewReader("HTTP/1.1 200 OK\r\nConnection: close, X-Hop\r\nX-Hop: 1\r\nX-End: 2\r\n\r\n")).Response(nil, headLimit)
	if err != nil {
		t.Fatal(err)
	}
	if StripHopByHop(resp.Header); !reflect.DeepEqual(resp.Header, http.Header{"X-End": {"2"}}) {
		t.Errorf("response: got %v", resp.Header)
	}
}

func TestStrayPercentSignCostsNoByteOfTheStream(t *testing.T) {
	for _, length := range []int{0, readBufferSize - 20, readBufferSize, 3 * readBufferSize} {
		target, after := "/%"+strings.Repeat("x", length)+"%2f%?%", strings.Repeat("y", 2*readBufferSize)
		head := "POST " + target + " HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n"
		source := strings.NewReader(head + "ab" + after)
		r := NewReader(source)
		req, err := r.Request(int64(len(head)), nil)
		if err != nil {
			t.Fatal(length, err)
		}
		body, _ := io.ReadAll(req.Body)
		unread, _ := io.ReadAll(source)
		if req.RequestURI != target || string(body) != "ab" || string(r.Rest())+string(unread) != after {
			t.Errorf("%d: the target, the body or what follows has changed", length)
		}
		if _, err := NewReader(strings.NewReader(head)).Request(int64(len(head)-1), nil); !errors.Is(err, ErrHeadTooLarge) {
			t.Errorf("%d: one byte over the limit gives %v", length, err)
		}
	}
}

// Whatever is accepted, what is written from it is read as that one request.
func FuzzRequest(f *testing.F) {
	for _, message := range ambiguous {
		f.Add(message)
	}
	f.Add("POST /a?b HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n3;x=y\r\nabc\r\n0\r\nT: 1\r\n\r\nGET / HTTP/1.1\r\n\r\n")
	f.Add("GET /100%?% HTTP/1.1\r\nHost: a\r\n\r\n")
	f.Add("PUT / HTTP/1.1\nHost: a\nX: folded\n value\nConnection: Content-Length\nContent-Length: 18\n\nGET / HTTP/1.1\r\n\r\n")
	f.Fuzz(func(t *testing.T, message string) {
		req, err := NewReader(strings.NewReader(message)).Request(headLimit, nil)
		if err != nil {
			return
		}
		body, err := io.ReadAll(req.Body)
		if err != nil {
			return
		}
		StripHopByHop(req.Header)
		req.Header.Del("Host")
		var out bytes.Buffer
		w := BeginRequest(&out, req.Method, req.RequestURI, "a", req.Header, nil, Framing(req.ContentLength))
		if err := w.End(body, nil); err != nil {
			t.Fatal(err)
		}
		next := NewReader(&out)
		again, err := next.Request(4*headLimit, nil)
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := io.ReadAll(again.Body); !bytes.Equal(got, body) || next.Buffered()+out.Len() > 0 || again.RequestURI != req.RequestURI {
			t.Errorf("wrote another message: body %q for %q, with %q left", got, body, next.Rest())
		}
	})
}

// Whatever is accepted, what is written from it is read as that one response.
func FuzzResponse(f *testing.F) {
	for _, rest := range []string{
		"1 200 OK\r\nContent-Length: 2\r\n\r\nab", "1 200\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
		"0 200 OK\nConnection: keep-alive, X\nX: 1\n 2\nTransfer-Encoding: chunked\nContent-Length: 0\n\n", "1 404 \xff\r\n\r\nto the end",
	} {
		f.Add("HTTP/1." + rest)
	}
	f.Fuzz(func(t *testing.T, message string) {
		resp, err := NewReader(strings.NewReader(message)).Response(nil, headLimit)
		if err != nil {
			return
		}
		fields := textproto.NewReader(bufio.NewReader(strings.NewReader(message)))
		_, _ = fields.ReadLine()
		if sent, _ := fields.ReadMIMEHeader(); sent["Content-Length"] != nil && sent["Transfer-Encoding"] != nil && !resp.Close {
			t.Error("a response with two framings leaves its connection open")
		}
		body, err := io.ReadAll(resp.Body)
		if err != nil || resp.Body == http.NoBody {
			return
		}
		StripHopByHop(resp.Header)
		var out bytes.Buffer
		w := BeginResponse(&out, resp.Status, resp.Header, nil, Framing(resp.ContentLength))
		if err := w.End(body, nil); err != nil {
			t.Fatal(err)
		}
		next := NewReader(&out)
		again, err := next.Response(nil, 4*headLimit)
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := io.ReadAll(again.Body); !bytes.Equal(got, body) || next.Buffered()+out.Len() > 0 || again.StatusCode != resp.StatusCode {
			t.Errorf("wrote another message: body %q for %q, with %q left", got, body, next.Rest())
		}
	})
}

// scripted is a connection that gives fixed bytes, and keeps what is written.
type scripted struct {
	net.Conn
	io.Reader
	written bytes.Buffer
}

func (s *scripted) Read(p []byte) (int, error)  { return s.Reader.Read(p) }
func (s *scripted) Write(p []byte) (int, error) { return s.written.Write(p) }

func FuzzServerName(f *testing.F) {
	client := &scripted{Reader: strings.NewReader("")}
	_ = tls.Client(client, &tls.Config{ServerName: "a.test"}).Handshake()
	hello := client.written.Bytes()
	if name, _, err := ServerName(&scripted{Reader: iotest.OneByteReader(bytes.NewReader(hello))}); name != "a.test" || err != nil {
		f.Fatalf("got %q, %v", name, err)
	}
	f.Add(hello)
	f.Add(hello[:len(hello)/2])
	f.Fuzz(func(t *testing.T, sent []byte) {
		conn := &scripted{Reader: bytes.NewReader(sent)}
		name, replay, err := ServerName(conn)
		if dripped, _, _ := ServerName(&scripted{Reader: iotest.OneByteReader(bytes.NewReader(sent))}); dripped != name || err != nil && name != "" {
			t.Errorf("the name is %q whole, and %q a byte at a time: %v", name, dripped, err)
		}
		if again, _ := io.ReadAll(replay); !bytes.Equal(again, sent) || conn.written.Len() > 0 {
			t.Errorf("replayed %d of %d bytes, and wrote %d", len(again), len(sent), conn.written.Len())
		}
	})
}
