package authority

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/chain/arguments"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

// maxBatchContent bounds how much of the chunks' own content the result repeats.
const maxBatchContent = 1 << 20

// A batch sends a call's records in order, one chunk at a time.
type batch struct {
	*call
	arguments mcp.Object
	// first is the record at which this request took the operation up.
	first, chunks int
	content       []jsontext.Value
	contentBytes  int
	// result is the whole batch's, once its last chunk has answered.
	result jsontext.Value
}

func (c *call) sendChunks(ctx context.Context, next chain.Next) (*http.Response, error) {
	key := operationKey{c.scope, c.op.ID}
	if _, taken := c.batches.LoadOrStore(key, nil); taken {
		twin := c.op
		twin.EffectHash, twin.State = c.effectHash, review.Sending
		c.blocker = &twin
		return nil, denial.OperationInFlight.Hintf("another request is sending this batch")
	}
	defer c.batches.Delete(key)

	members, err := mcp.ParseObject(c.x.Call.Arguments)
	if err != nil {
		return nil, err
	}
	b := &batch{call: c, arguments: members, first: c.op.Committed}
	// Each fork starts as a copy of this call, which itself is never sent.
	c.x.Call.Arguments, c.x.Call.Meta = jsontext.Value("{}"), c.x.Call.Meta.With("progressToken", nil)
	for c.op.Committed < c.count {
		if declined, err := b.sendChunk(ctx, next); declined != nil || err != nil {
			b.stop(err)
			return declined, err
		}
	}
	return c.x.Reply(b.result), nil
}

// stop marks a batch that was cut short between two chunks. Nothing is undone.
func (b *batch) stop(why error) {
	if b.op.State == review.Open && b.op.Committed > 0 && b.blocker == nil {
		b.op.State = review.Stopped
		b.learn(b.scope, b.op.ID, review.Settlement{State: review.Stopped, Reason: denial.From(why).Reason})
	}
}

// sendChunk sends the next records. It returns a response only if the server
// turned away the first chunk, which the client must see for itself, as with a
// challenge or a redirect.
func (b *batch) sendChunk(ctx context.Context, next chain.Next) (declined *http.Response, err error) {
	b.checked = check{}
	leave, err := b.queues.enter(ctx, b.x.Binding)
	if err != nil {
		return nil, err
	}
	defer leave()
	offset := b.op.Committed
	l := &leg{call: b.call, exchange: b.x.ForkCall(receipts.PurposeChunk), size: min(b.rules.Batch.ChunkSize, b.count-offset)}
	x, id := l.exchange, fmt.Sprintf("%s/%d", b.op.ID, offset)
	l.chunk = id
	x.Request.Header.Set(idempotencyKey, receipts.DigestHex(receipts.Digest(fmt.Appendf(nil, "%q %q %d", b.scope, id, l.size))))
	x.SetMeta(metaOperationID, mcp.Quote(id))
	x.SetArguments(b.arguments.With(b.rules.Batch.Argument, mcp.Array(b.records[offset:offset+l.size])).JSON())
	x.Record.ArgumentBinding = b.x.Record.ArgumentBinding
	l.describeChunk(offset, nil)
	x.Done = append(x.Done, func(refusal *denial.Error) {
		arguments.RecordDispatch(x.Record, x.Written())
		l.describeChunk(offset, refusal)
	})
	resp, err := l.send(ctx, next)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if l.over && b.op.State != review.Unknown && b.chunks == 0 {
		// The body may answer the chunk's id, which the client does not know.
		declined = &http.Response{StatusCode: resp.StatusCode, Header: resp.Header}
		mcp.SetBody(declined, nil)
		declined.Header.Del("Content-Type")
		return declined, nil
	}
	if l.over {
		return nil, denial.ChunkFailed.Hintf("the server answered the chunk at record %d with status %d, so the batch stopped there", offset, resp.StatusCode)
	}
	return nil, b.receive(l, resp)
}

// receive settles a chunk by its result. The body stays open until then, since
// closing it writes the chunk's receipt.
func (b *batch) receive(l *leg, resp *http.Response) error {
	offset, open := b.op.Committed, *resp
	open.Body = io.NopCloser(resp.Body)
	result, err := l.exchange.ReadResult(&open)
	if err != nil {
		l.giveUp(reasonNoResult)
		return denial.ChunkFailed.Hintf("the chunk at record %d got no result and may have run, so the batch stopped there: %v", offset, err)
	}
	if result.Kind != mcp.Final || result.IsError {
		l.settle(review.Settlement{State: review.Unknown, Reason: denial.ChunkFailed.Reason, Result: result.Value}, nil)
		b.op.Result = result.Value.Clone()
		return withOutcome(denial.ChunkFailed.Hintf("the server did not complete the chunk at record %d, and part of it may have run, so the batch stopped there", offset), &b.op)
	}
	b.chunks++
	_ = mcp.EachElement(result.Members.Get("content"), func(item jsontext.Value) error { // a result may have none
		if b.contentBytes += len(item); b.contentBytes <= maxBatchContent {
			b.content = append(b.content, item.Clone())
		}
		return nil
	})
	done := review.Settlement{State: review.Open, Committed: offset + l.size}
	if done.Committed == b.count {
		b.result = b.summary(result)
		done.State, done.Result = review.Completed, b.result
	}
	l.settle(done, b.succeeded(result))
	return nil
}

// summary is the result of the whole batch.
func (b *batch) summary(last mcp.Result) jsontext.Value {
	text := fmt.Sprintf("The server has accepted all %d records. This call sent the last %d of them in %d chunks, whose results follow.", b.count, b.count-b.first, b.chunks)
	if b.contentBytes > maxBatchContent {
		text += " The later ones are left out for their size."
	}
	// A client insists on structured content where the tool declares it, and only there is one chunk's worth giving.
	var structured jsontext.Value
	if definition, _ := mcp.ParseObject(b.x.Call.Tool.Definition); definition.Get("outputSchema") != nil {
		structured, text = last.Members.Get("structuredContent"), text+" The structured content is the last chunk's alone."
	}
	head := mcp.Object{{Name: "type", Value: mcp.Quote("text")}, {Name: "text", Value: mcp.Quote(text)}}.JSON()
	return mcp.Object{{Name: "content", Value: mcp.Array(append([]jsontext.Value{head}, b.content...))}}.With("structuredContent", structured).JSON()
}
