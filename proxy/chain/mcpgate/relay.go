package mcpgate

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/receipts"
)

// relay returns resp with each of its messages read and observed. A client
// takes a response from whichever stream it comes on, so no stream is exempt.
func (e *exchange) relay(ctx context.Context, resp *http.Response) (_ *http.Response, err error) {
	source := resp.Body
	defer func() {
		if err != nil {
			_ = source.Close()
		}
	}()
	for _, id := range resp.Header[mcp.HeaderSession] {
		if id != e.RPC.Session {
			if err := e.claim(ctx, session, id); err != nil {
				return nil, err
			}
		}
	}
	if e.inDoubt(resp) {
		return nil, e.noResult(resp)
	}
	media, success := mcp.MediaType(resp.Header), resp.StatusCode/100 == 2
	if source == http.NoBody || !success && media != mcp.TypeJSON && media != mcp.TypeEvents {
		return resp, nil
	}
	reply, err := mcp.NewReply(resp, e.ReplyLimits())
	if err != nil {
		return nil, replyFailure(err)
	}
	if reply.Streams() {
		return e.relayStream(ctx, resp, reply)
	}
	event, err := reply.Next()
	if err != nil {
		return nil, replyFailure(err)
	}
	body := event.Data
	switch m, err := mcp.ParseServer(body); {
	case err == nil:
		if body, err = e.pass(ctx, m); err != nil {
			return nil, err
		}
		if e.isCall() && e.awaitsAnswer() && resp.StatusCode == http.StatusOK {
			return nil, withoutResult(resp.StatusCode, m)
		}
		resp.Header.Set("Content-Type", mcp.TypeJSON)
	case !success:
		// An OAuth error, say. No client looks for a result in it.
	case e.awaitsAnswer() && resp.StatusCode != http.StatusAccepted:
		return nil, replyFailure(errors.Join(mcp.ErrUnreadable, err))
	default:
		body = nil
	}
	mcp.SetBody(resp, body)
	return resp, source.Close()
}

// inDoubt reports a response that neither holds a sent call's result nor shows
// that the server did not act. A client would hide it from the model, or wait for ever.
func (e *exchange) inDoubt(resp *http.Response) bool {
	if !e.isCall() || !e.Written() || resp.StatusCode/100 == 3 || e.TurnedAway(resp) {
		return false
	}
	return !mcp.Answered(resp) || resp.Body == http.NoBody
}

// maxServerError is the size up to which a failure repeats the server's own error.
const maxServerError = 4 << 10

func (e *exchange) noResult(resp *http.Response) *denial.Error {
	var m *mcp.Message
	// A stream may never end, and whatever cannot be read is only left out.
	if reply, err := mcp.NewReply(resp, e.ReplyLimits()); err == nil && mcp.MediaType(resp.Header) == mcp.TypeJSON {
		if event, err := reply.Next(); err == nil && len(event.Data) <= maxServerError {
			m, _ = mcp.ParseServer(event.Data)
		}
	}
	return withoutResult(resp.StatusCode, m)
}

// withoutResult is the failure of a call that got m, which may be nil, in place of its response.
func withoutResult(status int, m *mcp.Message) *denial.Error {
	var said jsontext.Value
	if m != nil && len(m.Raw) <= maxServerError {
		said = m.Error()
	}
	return denial.With(denial.ResponseIncomplete.Hintf("the server answered with status %d and no result", status), struct {
		Status int            `json:"server_status"`
		Error  jsontext.Value `json:"server_error,omitzero"`
	}{status, said})
}

func (e *exchange) awaitsAnswer() bool {
	return e.message != nil && e.message.Method != "" && e.message.ID != nil && !e.answered
}

// pass shows one message to the plugins, and returns what the client gets.
func (e *exchange) pass(ctx context.Context, m *mcp.Message) ([]byte, error) {
	if m.Method == "" && m.ID != nil {
		if err := e.observe(ctx, m); err != nil {
			return nil, err
		}
	}
	for _, rewrite := range append(slices.Clip(e.RPC.Rewrite), limitRevisions) {
		replacement, err := rewrite(m)
		if err == nil && replacement != nil {
			m, err = mcp.ParseServer(replacement)
		}
		if err != nil {
			return nil, err
		}
	}
	e.answered = e.answered || e.awaitsAnswer() && m.Answers(e.message.ID)
	return m.Raw, nil
}

func (e *exchange) observe(ctx context.Context, m *mcp.Message) error {
	result := m.AsResult()
	if err := e.claim(ctx, task, result.TaskID); err != nil {
		return err
	}
	if !e.awaitsAnswer() || !m.Answers(e.message.ID) {
		if observer, ok := e.gate.late.Take(e.key(m.ID)); ok {
			observer(result)
		}
		return nil
	}
	for _, observer := range e.RPC.OnResult {
		if err := observer(result); err != nil {
			return err
		}
	}
	return nil
}

// limitRevisions keeps a client from choosing a revision that the gate would
// then refuse, when the server has one that it would not.
func limitRevisions(m *mcp.Message) ([]byte, error) {
	list := m.Result.Get("supportedVersions")
	if list == nil || len(list) > maxControlBytes {
		return nil, nil
	}
	offered, _ := mcp.ParseArray(list)
	known := slices.DeleteFunc(slices.Clone(offered), func(value jsontext.Value) bool {
		text, _ := mcp.Text(value)
		return mcp.Revision(text) > mcp.Revisions[0]
	})
	if len(known) == len(offered) {
		return nil, nil
	}
	return mcp.Response(m.ID, m.Result.With("supportedVersions", mcp.Array(known)).JSON()), nil
}

// replyFailure is the denial for an error in reading a reply.
func replyFailure(err error) *denial.Error {
	if refusal, ok := errors.AsType[*denial.Error](err); ok {
		return refusal
	}
	if errors.Is(err, mcp.ErrTooLarge) {
		return denial.MCPReplyTooLarge.Hintf("the server's reply was withheld: %v, which is limits.message_bytes", err)
	}
	return denial.MCPReplyUnreadable.Hintf("the server's reply was withheld: %v", err)
}

// wholeStream is the size up to which a stream of known length is sent at once.
// The length of a compressed one says nothing of what it expands to.
const wholeStream = 64 << 10

func (e *exchange) relayStream(ctx context.Context, resp *http.Response, reply *mcp.Reply) (*http.Response, error) {
	s := &stream{exchange: e, ctx: ctx, close: resp.Body.Close, next: reply.Next}
	resp.Header.Set("Content-Type", mcp.TypeEvents)
	if e.RPC.Notices != nil && e.hangUp != nil {
		s.addNotices()
	} else if resp.ContentLength >= 0 && resp.ContentLength <= wholeStream && resp.Header["Content-Encoding"] == nil {
		body, err := io.ReadAll(s)
		if err != nil {
			return nil, err
		}
		mcp.SetBody(resp, body)
		return resp, s.Close()
	}
	resp.Body, resp.ContentLength = s, -1
	resp.Header.Del("Content-Length")
	resp.Header.Del("Content-Encoding")
	return resp, nil
}

// A stream is an event stream on its way to the client, one event at a time.
type stream struct {
	*exchange
	ctx   context.Context
	close func() error
	next  func() (mcp.Event, error)
	// pending is what the client has yet to read, and end what follows it.
	pending []byte
	end     error
	// resumable is set once an event has had an id.
	resumable bool
}

func (s *stream) Read(p []byte) (int, error) {
	for len(s.pending) == 0 && s.end == nil {
		event, err := s.next()
		if err == nil {
			event, err = s.check(event)
		}
		if err != nil {
			s.finish(err)
		} else {
			s.pending = event.Append(s.pending)
		}
	}
	n := copy(p, s.pending)
	if s.pending = s.pending[n:]; len(s.pending) > 0 {
		return n, nil
	}
	s.pending = nil
	return n, s.end
}

func (s *stream) Close() error { return s.close() }

func (s *stream) check(event mcp.Event) (mcp.Event, error) {
	if event.Type == "endpoint" {
		return event, denial.MCPTransport.Hintf("the server uses the HTTP+SSE transport of 2024-11-05, which Waybill cannot check; use its Streamable HTTP endpoint")
	}
	s.resumable = s.resumable || event.HasID && !s.revision.Modern()
	if len(bytes.TrimSpace(event.Data)) == 0 {
		return event, nil
	}
	m, err := mcp.ParseServer(event.Data)
	switch {
	case err == nil:
		event.Data, err = s.pass(s.ctx, m)
		return event, err
	case !event.IsMessage():
		// A keep-alive of the server's own making. Its data is for nobody.
		event.Data = nil
		return event, nil
	}
	return event, replyFailure(errors.Join(mcp.ErrUnreadable, err))
}

// finish ends the stream. A client that still waits for its response, and has
// no way to collect it later, is told why it will not come.
func (s *stream) finish(err error) {
	s.end = err
	broken := errors.Is(err, io.EOF) || denial.ResponseIncomplete.In(err)
	switch {
	case broken && s.awaitsAnswer() && s.resumable:
		if late := s.RPC.OnLateResult; late != nil {
			key := s.key(s.message.ID)
			s.gate.late.Put(key, late, 1+(len(key.id)+len(key.session))>>10)
		}
		return
	case broken && (!s.awaitsAnswer() || s.Call == nil):
		return
	case broken:
		err = denial.ResponseIncomplete.Hintf("the server's stream ended before its result")
	case s.ctx.Err() != nil && !s.awaitsAnswer():
		return
	}
	refusal := *replyFailure(err)
	if s.end = &refusal; !s.awaitsAnswer() {
		return
	}
	refusal.ReceiptID = s.Record.ID
	s.pending, s.end = mcp.Event{Data: s.word(&refusal)}.Append(nil), io.EOF
	// The exchange ends cleanly, so the proxy would call it completed.
	s.Done = slices.Insert(s.Done, 0, func(*denial.Error) {
		s.Record.Decision, s.Record.Reason, s.Record.Outcome = refusal.Decision, refusal.Reason, receipts.Unknown
	})
}

// addNotices merges the plugins' notices with the server's events.
func (s *stream) addNotices() {
	type arrival struct {
		event mcp.Event
		err   error
	}
	read, closeSource, arrivals, reading := s.next, s.close, make(chan arrival, 1), false
	s.close = func() error {
		if reading {
			// The connection cannot be given back while it is being read.
			s.hangUp(denial.ClientDisconnected.Hintf("the client stopped listening"))
			<-arrivals
			reading = false
		}
		return closeSource()
	}
	s.next = func() (mcp.Event, error) {
		if !reading {
			reading = true
			go func() {
				event, err := read()
				arrivals <- arrival{event, err}
			}()
		}
		select {
		case a := <-arrivals:
			reading = false
			return a.event, a.err
		case notice := <-s.RPC.Notices:
			return mcp.Event{Data: notice}, nil
		}
	}
}
