package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/upstream"
	"github.com/waybill-proxy/waybill/proxy/wire"
	"github.com/waybill-proxy/waybill/receipts"
)

// deliver streams a response to the client, and ends the exchange. The receipt
// goes to the log before the last bytes go to the client, so a client that has
// its answer can always find its receipt.
func (x *exchange) deliver(resp *http.Response) {
	defer x.release()
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	x.Record.Status = resp.StatusCode
	x.beginReply(resp)
	buffer := wire.Borrow()
	defer buffer.Return()
	last, err := x.pump(resp, buffer.Bytes)
	_ = resp.Body.Close()
	if err != nil {
		refusal := x.cause(err)
		if x.OpenEnded && refusal.Decision == receipts.DispatchAllowed && (refusal.Cause == denial.ClientDisconnected || x.clientGone()) {
			refusal = nil
		}
		x.conclude(refusal)
		x.reply.abort()
		return
	}
	if !x.uploading(resp) {
		x.conclude(nil)
	} else {
		// HTTP/2 would hold the end back until the upload is over.
		last, err = nil, x.reply.write(last)
	}
	if err != nil || x.reply.end(last, resp.Trailer) != nil {
		x.reply.abort()
	}
	if !x.concluded {
		<-x.conn.Uploaded()
		x.conclude(x.cutShort())
	}
}

// uploading reports a server that has said yes and goes on reading the body.
func (x *exchange) uploading(resp *http.Response) bool {
	return x.conn != nil && x.conn.Uploaded() != nil && !x.body.ended.Load() && resp.StatusCode < http.StatusMultipleChoices && !resp.Close
}

func (x *exchange) beginReply(resp *http.Response) {
	x.informing.Lock()
	x.informed = true
	x.informing.Unlock()
	x.mu.Lock()
	x.delivering, x.quietSince = true, time.Time{}
	x.mu.Unlock()
	if resp.Header == nil {
		resp.Header = http.Header{}
	}
	x.reply.begin(resp)
}

var errClientGone = denial.ClientDisconnected.Hintf("the client left before the response ended")

// pump passes on each piece of the body as it comes, except the last.
func (x *exchange) pump(resp *http.Response, buffer []byte) (last []byte, err error) {
	if !x.bodyComing(resp) && x.reply.write(nil) != nil {
		return nil, errClientGone
	}
	for left := resp.ContentLength; ; {
		n, err := resp.Body.Read(buffer)
		if left -= int64(n); left == 0 && n > 0 && err == nil {
			// These bytes complete the answer for the client, so they are the last.
			if _, err = io.Copy(io.Discard, resp.Body); err == nil {
				err = io.EOF
			}
		}
		if errors.Is(err, io.EOF) {
			return buffer[:n], nil
		}
		if (n > 0 || err != nil) && x.reply.write(buffer[:n]) != nil {
			return nil, errClientGone
		}
		if x.stirred.Store(true); err != nil {
			return nil, err
		}
	}
}

// bodyComing reports that the head can wait for the first piece of the body.
func (x *exchange) bodyComing(resp *http.Response) bool {
	if own, ok := resp.Body.(*download); ok {
		if body, ok := own.source.(*upstream.Body); ok {
			return body.Ready()
		}
	}
	return resp.Body == http.NoBody || resp.ContentLength >= 0 && resp.ContentLength <= wire.BufferSize
}

// switchProtocols completes an upgrade, such as to WebSocket.
func (x *exchange) switchProtocols(resp *http.Response) {
	if x.conn == nil || !x.answered {
		x.refuse(errors.New("a plugin answered 101"))
		return
	}
	x.Record.Status = resp.StatusCode
	x.beginReply(resp)
	if uploaded := x.conn.Uploaded(); uploaded != nil {
		<-uploaded
	}
	near, far := x.client.rest(), x.conn.Upgraded()
	if err := errors.Join(x.reply.end(nil, nil), x.attach(x.conn, near, far)); err != nil {
		x.reply.abort()
		x.conclude(x.cause(errClientGone))
		x.release()
		return
	}
	x.mute()
	x.splice(near, far)
}

// refuse ends the exchange with a denial or a failure, and tells the client.
func (x *exchange) refuse(err error) {
	defer x.release()
	refusal := x.cause(err)
	single := x.settle(refusal)
	// When a reused connection dies, the client sees what it would have seen
	// directly, and retries by its own rules.
	hangUp := x.stale && denial.ResponseIncomplete.In(refusal)
	var resp *http.Response
	if x.reply != nil && !hangUp {
		resp = x.wording(refusal)
		x.Record.Status = resp.StatusCode
	}
	if single {
		if unrecorded := x.file(refusal); unrecorded != nil {
			refusal, resp = unrecorded, x.wording(unrecorded)
		}
	}
	switch {
	case x.tell != nil:
		x.tell(refusal)
	case x.reply == nil:
	case hangUp:
		x.reply.abort()
	default:
		x.skipBody()
		x.beginReply(resp)
		if finish(x.reply, resp) != nil {
			x.reply.abort()
		}
	}
}

// skipBody reads a refused body that has already arrived, so that the
// connection can carry the next request.
func (x *exchange) skipBody() {
	if x.body.source != nil && !x.written.Load() && x.reply.bodyAtHand() && x.Request.ProtoMajor == 1 {
		_, _ = io.Copy(io.Discard, x.body.source)
	}
}

// wording is the answer that explains a refusal.
func (x *exchange) wording(refusal *denial.Error) (resp *http.Response) {
	if x.Answer != nil {
		x.server.safely(func() { resp = x.Answer(refusal) })
	}
	if resp == nil {
		resp = newResponse(refusal.Status, http.Header{"Content-Type": {"application/json"}}, append(refusal.JSON(), '\n'))
		if x.Request != nil && strings.HasPrefix(x.Request.UserAgent(), "git/") {
			resp.Header.Set("Content-Type", "text/plain; charset=utf-8") // git shows no other kind of error body
		}
		// The status line is all that many clients show of a refused CONNECT.
		resp.Status = fmt.Sprintf("%s (waybill: %s)", statusLine(refusal.Status), refusal.Reason)
		if refusal.ReceiptID != "" {
			resp.Status = fmt.Sprintf("%s (waybill: %s, receipt %s)", statusLine(refusal.Status), refusal.Reason, refusal.ReceiptID)
		}
	}
	header := resp.Header
	header.Set("Proxy-Status", fmt.Sprintf("waybill; error=%s; details=%q", refusal.ProxyError, refusal.Reason))
	header.Set("Cache-Control", "no-store")
	header.Set("Waybill-Reason", string(refusal.Reason))
	if refusal.ReceiptID != "" {
		header.Set("Waybill-Receipt", string(refusal.ReceiptID))
	}
	if resp.StatusCode == http.StatusProxyAuthRequired {
		header.Set("Proxy-Authenticate", `Basic realm="waybill"`)
	}
	return resp
}

func newResponse(status int, header http.Header, body []byte) *http.Response {
	header.Set("Content-Length", strconv.Itoa(len(body)))
	return &http.Response{StatusCode: status, Header: header, ContentLength: int64(len(body)), Body: io.NopCloser(bytes.NewReader(body))}
}

// finish sends the body of a short response of Waybill's own.
func finish(r reply, resp *http.Response) error {
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	return r.end(body, nil)
}
