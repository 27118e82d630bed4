package mcpgate

import (
	"net/http"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/receipts"
)

// takeOverAnswer has the exchange's refusal worded as JSON-RPC.
func (e *exchange) takeOverAnswer() {
	e.Answer = e.answer
	e.Done = append(e.Done, func(refusal *denial.Error) {
		e.Record.Status = e.status(refusal)
		if e.isCall() && e.Written() && e.Record.Outcome == receipts.Failed {
			e.Record.Outcome = receipts.Unknown
		}
	})
}

// asToolResult reports whether the model should read this refusal. Clients show
// it a tool result, and may hide anything else.
func (e *exchange) asToolResult(refusal *denial.Error) bool {
	return e.isCall() && !denial.MCPHeaderMismatch.In(refusal) && !denial.MCPRevision.In(refusal)
}

func (e *exchange) status(refusal *denial.Error) int {
	switch {
	case e.asToolResult(refusal):
		return http.StatusOK
	case refusal == nil:
		return e.Record.Status
	}
	return refusal.Status
}

// answer words a refusal as the whole response.
func (e *exchange) answer(refusal *denial.Error) *http.Response {
	message := e.word(refusal)
	if !e.asToolResult(refusal) {
		// No client takes the body of an error status for more than a diagnosis,
		// so one object can serve as both a JSON-RPC error and a plain denial.
		rpc, _ := mcp.ParseObject(message)
		plain, _ := mcp.ParseObject(refusal.JSON())
		message = append(rpc, plain.With("error", nil)...).JSON()
	}
	return mcp.JSONResponse(e.status(refusal), message)
}

// word returns the JSON-RPC response that tells of a refusal.
func (e *exchange) word(refusal *denial.Error) []byte {
	var id jsontext.Value
	if e.message != nil {
		id = e.message.ID
	}
	if e.asToolResult(refusal) {
		if e.Written() && refusal.Decision != denial.BlockedBeforeBodySend && refusal.Decision != denial.StoppedAtHopLimit {
			told := *refusal
			told.Hint += ". The call was sent and may have run: find out before you repeat it"
			refusal = &told
		}
		revision := mcp.Revision(e.Request.Header.Get(mcp.HeaderRevision))
		return mcp.Response(id, mcp.TextResult(revision, string(refusal.JSON()), true))
	}
	code, data := mcp.CodeDenied, jsontext.Value(refusal.JSON())
	switch refusal.Cause {
	case denial.MCPMalformed, denial.MCPBatch:
		code = mcp.CodeInvalidRequest
	case denial.MCPMethodNotAllowed:
		code = mcp.CodeMethodNotFound
	case denial.MCPHeaderMismatch:
		code = mcp.CodeHeaderMismatch
	case denial.MCPRevision:
		code = mcp.CodeUnsupportedRevision
		fields, _ := mcp.ParseObject(data)
		data = fields.With("supported", mcp.RevisionsJSON()).With("requested", mcp.Quote(e.Request.Header.Get(mcp.HeaderRevision))).JSON()
	}
	return mcp.ErrorResponse(id, code, "Waybill: "+refusal.Error(), data)
}
