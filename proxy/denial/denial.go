// Package denial is the vocabulary of refusals: every way in which Waybill
// declines or fails to deliver a request, and what the caller is told.
package denial

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/receipts"
)

// The decisions that stop a request.
const (
	DispatchBlocked       receipts.Decision = "dispatch_blocked"
	NewApprovalRequired   receipts.Decision = "new_approval_required"
	BlockedBeforeBodySend receipts.Decision = "blocked_before_body_send"
	StoppedAtHopLimit     receipts.Decision = "stopped_at_hop_limit"
	DenyContractDrift     receipts.Decision = "deny_contract_drift"
	NormalizationError    receipts.Decision = "normalization_error"
	FreshApprovalRequired receipts.Decision = "fresh_approval_required"
	BoundaryMismatch      receipts.Decision = "boundary_mismatch"
	DigestMismatch        receipts.Decision = "digest_mismatch"
)

// A Cause is one entry in the documented list of reasons.
type Cause struct {
	Decision receipts.Decision
	Reason   receipts.Reason
	// Status is the HTTP status of the answer.
	Status int
	// ProxyError is the RFC 9209 error type for the Proxy-Status header.
	ProxyError string
}

// Refusal defines a cause for which a rule stops a request.
func Refusal(decision receipts.Decision, reason receipts.Reason) Cause {
	return Cause{decision, reason, http.StatusForbidden, "http_request_denied"}
}

// Failure defines a cause for which an allowed request could not be completed.
func Failure(reason receipts.Reason, status int, proxyError string) Cause {
	return Cause{receipts.DispatchAllowed, reason, status, proxyError}
}

// Hintf makes the error for one occurrence of c. The hint says what happened
// and what a person can do. The agent reads it, and the log does not hold it.
func (c Cause) Hintf(format string, args ...any) *Error {
	return &Error{Cause: c, Hint: fmt.Sprintf(format, args...)}
}

// In reports whether err is an occurrence of c.
func (c Cause) In(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Cause == c
}

// An Error is a denial or a failure, as the caller will see it.
type Error struct {
	Cause
	Hint string
	// ReviewID names the review that was opened for it, if one was.
	ReviewID string
	// ReceiptID is set by the proxy once the error is recorded.
	ReceiptID receipts.ID
	// Fields are further members of the JSON answer. With adds to them.
	Fields map[string]jsontext.Value
}

func (e *Error) Error() string { return string(e.Reason) + ": " + e.Hint }

// With adds the JSON members of a struct to the answer, and returns e.
func With[T any](e *Error, fields T) *Error {
	encoded, err := json.Marshal(fields, jsontext.AllowInvalidUTF8(true))
	if err == nil {
		err = json.Unmarshal(encoded, &e.Fields)
	}
	if err != nil {
		panic(fmt.Sprintf("denial: %T is not a JSON object: %v", fields, err))
	}
	return e
}

// From returns the *Error in err. Any other error denies as an internal one,
// without its text, which was not written for the agent to read.
func From(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return InternalError.Hintf("a check could not be completed, so the request was stopped; Waybill's own log has the cause")
}

// JSON is the one object that tells the caller why.
func (e *Error) JSON() []byte {
	encoded, err := json.Marshal(struct {
		Decision  receipts.Decision         `json:"decision"`
		Reason    receipts.Reason           `json:"reason"`
		Fields    map[string]jsontext.Value `json:",embed"`
		ReceiptID receipts.ID               `json:"receipt_id,omitzero"`
		ReviewID  string                    `json:"review_id,omitzero"`
		Hint      string                    `json:"hint"`
	}{e.Decision, e.Reason, e.Fields, e.ReceiptID, e.ReviewID, e.Hint},
		json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		panic("denial: a field repeats a standard member: " + err.Error())
	}
	return encoded
}
