package policy

import (
	"net/netip"
	"time"
)

// A Caller is who a request comes from, as established by a run token, a
// source address or a client certificate, and never by what the request says.
type Caller struct {
	Principal string
	Tenant    string
	Roles     []string
	RunID     string
	TaskID    string
	Address   netip.Addr
	// Confined says how the run was started. It is nil outside a run.
	Confined *bool
	// LearnUntil, while it lies ahead, lets the caller reach public addresses
	// that no binding covers.
	LearnUntil time.Time
}
