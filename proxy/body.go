package proxy

import (
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/receipts"
)

// A requestBody is what an exchange sends: held whole, or streamed from the
// client and hashed on its way.
type requestBody struct {
	x      *exchange
	length int64 // -1 if unknown
	whole  []byte
	// source is nil once the body is held whole.
	source io.Reader
	hash   hash.Hash
	digest atomic.Pointer[string]
	// ended is set when a streamed body has been read to its end.
	ended atomic.Bool
}

func (b *requestBody) init(x *exchange, req *http.Request) {
	b.x, b.length = x, req.ContentLength
	if req.Body == nil || req.Body == http.NoBody {
		b.length = 0
	} else if b.length != 0 {
		b.source = req.Body
	}
}

// Read streams the body to the upstream, from any goroutine.
func (b *requestBody) Read(p []byte) (int, error) {
	n, err := b.source.Read(b.x.portionOf(p))
	if err != nil && !errors.Is(err, io.EOF) {
		// An upload that breaks must not look whole to the server.
		b.x.cut(denial.ClientDisconnected.Hintf("the request's body broke off, or is badly framed"))
	}
	if b.x.ctx.Err() != nil {
		return 0, context.Cause(b.x.ctx)
	}
	if err := b.x.carry(&b.x.sent, n); err != nil {
		return 0, err
	}
	if b.hash != nil {
		if b.hash.Write(p[:n]); err != nil {
			b.digest.Store(new(receipts.DigestText(b.hash.Sum(nil))))
		}
	}
	b.ended.Store(err != nil)
	return n, err
}

// prepare readies the body to be sent. One that has already arrived is taken
// whole, so that it leaves in the same write as the head.
func (b *requestBody) prepare() error {
	x := b.x
	if b.source != nil && x.reply != nil && x.reply.bodyAtHand() {
		if err := b.fill(func(int64) error { return nil }); err != nil {
			return err
		}
	}
	switch {
	case !x.Binding.BodyDigest:
	case b.source != nil:
		b.hash = sha256.New()
	case len(b.whole) > 0:
		sum := sha256.Sum256(b.whole)
		x.Record.BodySHA256 = receipts.DigestText(sum[:])
	}
	return nil
}

// firstRead is how much room a body gets before it has shown that it is longer.
const firstRead = 64 << 10

// fill reads the whole body, asking grow before it takes more memory.
func (b *requestBody) fill(grow func(n int64) error) error {
	x := b.x
	limits := &x.Policy.Limits
	most := b.length
	if most < 0 {
		most = limits.MessageBytes
	}
	if _, http1 := x.reply.(*http1Reply); x.reply != nil && (!http1 || !x.reply.bodyAtHand()) {
		x.reply.readDeadline(deadline(limits.Message))
		defer x.reply.readDeadline(time.Time{})
	}
	var whole []byte
	for room := 0; ; {
		if len(whole) == room {
			// One byte past the most shows the end, or that there is too much.
			more := min(max(3*int64(room), firstRead), most+1-int64(room))
			if more == 0 {
				return x.tooLarge()
			}
			if err := grow(more); err != nil {
				return err
			}
			whole, room = slices.Grow(whole, int(more)), room+int(more)
		}
		n, err := b.source.Read(whole[len(whole):room])
		switch whole = whole[:len(whole)+n]; {
		case int64(len(whole)) > most:
			return x.tooLarge()
		case errors.Is(err, io.EOF):
			x.SetBody(whole)
			return nil
		case errors.Is(err, os.ErrDeadlineExceeded):
			return denial.RequestTooSlow.Hintf("the message took over %s to arrive, which is limits.message_seconds", limits.Message)
		case errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, new(syscall.Errno)) || err != nil && x.clientGone():
			return denial.ClientLeft.Hintf("the client left before its request's body ended")
		case err != nil:
			return denial.MalformedRequest.Hintf("the request's body broke off, or is badly framed")
		}
	}
}

func (x *exchange) tooLarge() *denial.Error {
	return denial.MessageTooLarge.Hintf("the message has to be inspected and is over %d bytes, which is limits.message_bytes", x.Policy.Limits.MessageBytes)
}

// ReadBody implements chain.Gate.
func (x *exchange) ReadBody(context.Context) ([]byte, error) {
	b := &x.body
	if b.source == nil {
		return b.whole, nil
	}
	if b.length > x.Policy.Limits.MessageBytes {
		return nil, x.tooLarge()
	}
	if x.reply != nil && httpguts.HeaderValuesContainsToken(x.Request.Header["Expect"], "100-continue") {
		x.Request.Header.Del("Expect")
		x.reply.inform(http.StatusContinue, nil)
	}
	err := b.fill(x.reserve)
	return b.whole, err
}

// SetBody implements chain.Gate.
func (x *exchange) SetBody(body []byte) {
	x.body.source, x.body.whole, x.body.length = nil, body, int64(len(body))
}

func (x *exchange) reserve(n int64) error {
	if refusal := x.server.memory.reserve(x.Caller.Principal, n, &x.Policy.Limits); refusal != nil {
		return refusal
	}
	if x.reserved.Add(n); x.ctx.Err() != nil {
		x.unreserve(n) // release may already have run
		return context.Cause(x.ctx)
	}
	return nil
}

func (x *exchange) unreserve(n int64) {
	for {
		held := x.reserved.Load()
		if n = min(n, held); x.reserved.CompareAndSwap(held, held-n) {
			x.server.memory.release(x.Caller.Principal, n)
			return
		}
	}
}

// Reserve implements chain.Gate.
func (x *exchange) Reserve(n int64) (release func(), err error) {
	if err := x.reserve(n); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() { x.unreserve(n) }), nil
}
