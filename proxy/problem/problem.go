// Package problem gives an error what a person at a terminal needs with it:
// the likely fix, and the exit status of the command that met it.
package problem

import (
	"errors"
	"fmt"
)

// Status is a command's exit status.
type Status int

// The statuses of a command that did not succeed.
const (
	// Refused is for anything that was declined, failed or did not verify.
	Refused Status = 1
	// Invalid is for wrong usage and for a bad policy.
	Invalid Status = 2
)

// An Error is an error as it is shown, and as it crosses the admin socket.
type Error struct {
	Message string `json:"message"`
	Hint    string `json:"hint,omitzero"`
	Status  Status `json:"status"`

	cause error
}

func (e *Error) Error() string { return e.Message }
func (e *Error) Unwrap() error { return e.cause }

// From describes err, with the hint and the status of any Error that it wraps.
func From(err error) *Error {
	described := &Error{Message: err.Error(), Status: Refused, cause: err}
	if inner, ok := errors.AsType[*Error](err); ok {
		described.Hint, described.Status = inner.Hint, inner.Status
	}
	return described
}

// Hint adds to err what a person can do about it.
func Hint(err error, format string, args ...any) error {
	described := From(err)
	described.Hint = fmt.Sprintf(format, args...)
	return described
}

// Usage marks err as wrong usage or a bad policy.
func Usage(err error) error {
	described := From(err)
	described.Status = Invalid
	return described
}

// Usagef is Usage of a new error.
func Usagef(format string, args ...any) error { return Usage(fmt.Errorf(format, args...)) }
