package policy

import (
	"net/netip"
	"time"
)

// A Caller is who a request comes from, as established by a run token, a
// source address or a client certificate, and never by what the request says.
type Caller struct {
	Principal string     `json:"principal,omitzero"`
	Tenant    string     `json:"tenant,omitzero"`
	Roles     []string   `json:"roles,omitzero"`
	RunID     string     `json:"run_id,omitzero"`
	TaskID    string     `json:"task_id,omitzero"`
	Address   netip.Addr `json:"address,omitzero"`
	// Confined says how the run was started. It is nil outside a run.
	Confined *bool `json:"confined,omitzero"`
	// LearnUntil, while it lies ahead, lets the caller reach public addresses
	// that no binding covers.
	LearnUntil time.Time `json:"learn_until,omitzero"`
}
