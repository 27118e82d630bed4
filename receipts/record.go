package receipts

import (
	"net/netip"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// An ID names one record for ever, on every node. NewID makes one.
type ID string

// Kind says what a record is evidence of.
type Kind string

// The kinds of record that a request writes.
const (
	// KindIntent is on disk before the first byte of a request leaves.
	KindIntent Kind = "intent"
	// KindReceipt closes a request or a tunnel, and stands alone.
	KindReceipt Kind = "receipt"
	// KindDenialsCounted stands for denials that came too fast to record singly.
	KindDenialsCounted Kind = "denials_counted"
)

// Kinds lists every kind of record.
var Kinds = []Kind{
	KindIntent, KindReceipt, KindDenialsCounted, KindDNSRefusal, KindRunStart, KindRunEnd, KindHalt, KindResume,
	KindReviewOpened, KindReviewDecision, KindOperationDecision, KindExecutionLease, KindExecutionReport,
	KindPolicyChange, KindCAChange, KindKeyRotation, KindRestore, KindRetention, KindLost, KindCutAcknowledged,
}

// Decision is the gate's verdict, from a short list.
type Decision string

// Reason is the exact cause of a denial or a failure.
type Reason string

// DispatchAllowed is the decision when every check passed.
const DispatchAllowed Decision = "dispatch_allowed"

// BoundaryResult says whether a request stayed inside what was approved.
type BoundaryResult string

// The boundary results.
const (
	BoundaryPass    BoundaryResult = "pass"
	BoundaryBlocked BoundaryResult = "blocked"
)

// Outcome says how an exchange ended.
type Outcome string

// The outcomes. Unknown means that the request may have been acted on.
const (
	Completed Outcome = "completed"
	Blocked   Outcome = "blocked"
	Failed    Outcome = "failed"
	Unknown   Outcome = "unknown"
)

// Inspection says how much of an exchange Waybill could see.
type Inspection string

// The ways in which traffic passes.
const (
	Intercepted Inspection = "intercepted"
	Plaintext   Inspection = "plaintext"
	Tunnel      Inspection = "tunnel"
)

// Purpose marks a request that Waybill made itself on a caller's behalf.
type Purpose string

// A Record is one entry of the log. Fields that were not observed are absent.
// No field holds a header value, a query string, a body or a secret.
type Record struct {
	// The log sets these but Kind. ID is kept if it is already set.
	V     int       `json:"v"`
	Kind  Kind      `json:"kind"`
	ID    ID        `json:"id"`
	Index int64     `json:"index"`
	Time  time.Time `json:"time"`
	Node  string    `json:"node"`

	// ReceiptID, on an intent, is the id of the receipt that will close it.
	// Several intents name one receipt if a connection had to be replaced.
	ReceiptID ID `json:"receipt_id,omitzero"`
	// ParentID is the receipt of the call that a chunk or a lookup belongs to.
	ParentID ID      `json:"parent_id,omitzero"`
	Purpose  Purpose `json:"purpose,omitzero"`

	RunID string `json:"run_id,omitzero"`
	// RunSeq numbers a run's receipts on this node from 1. The log sets it.
	RunSeq        int64      `json:"run_seq,omitzero"`
	TaskID        string     `json:"task_id,omitzero"`
	Principal     string     `json:"principal,omitzero"`
	Tenant        string     `json:"tenant,omitzero"`
	ClientAddress netip.Addr `json:"client_address,omitzero"`
	Confined      *bool      `json:"confined,omitzero"`
	// Enforced is false for traffic that passed only because its caller was learning.
	Enforced *bool `json:"enforced,omitzero"`

	Server         string `json:"server,omitzero"`
	Tool           string `json:"tool,omitzero"`
	BindingVersion int    `json:"binding_version,omitzero"`
	PolicyVersion  string `json:"policy_version,omitzero"`
	PolicyDigest   string `json:"policy_digest,omitzero"`

	RequestedOrigin string `json:"requested_origin,omitzero"`
	// PresentedHost is an SNI or Host that disagreed with the requested origin.
	PresentedHost     string       `json:"presented_host,omitzero"`
	ResolvedAddresses []netip.Addr `json:"resolved_addresses,omitzero"`
	ConnectedAddress  netip.Addr   `json:"connected_address,omitzero"`
	TLSSPKISHA256     string       `json:"tls_spki_sha256,omitzero"`
	ProxyRoute        string       `json:"proxy_route,omitzero"`
	Inspection        Inspection   `json:"inspection,omitzero"`
	RedirectsObserved *int         `json:"redirects_observed,omitzero"`
	ProposedHost      string       `json:"proposed_host,omitzero"`
	// RedirectStatus is the status of the upstream's redirect, even if the client got a denial.
	RedirectStatus int `json:"redirect_status,omitzero"`
	// ProposedOrigin is where a redirect pointed, with scheme and port.
	ProposedOrigin string `json:"proposed_origin,omitzero"`
	// ProposedPath is as much of a redirect's path as the binding records.
	ProposedPath string `json:"proposed_path,omitzero"`
	// RedirectedFrom is the receipt of the redirect that led to this request.
	RedirectedFrom ID `json:"redirected_from,omitzero"`

	Method        string `json:"method,omitzero"`
	Path          string `json:"path,omitzero"`
	Status        int    `json:"status,omitzero"`
	BodySent      *bool  `json:"body_sent,omitzero"`
	BodySHA256    string `json:"body_sha256,omitzero"`
	BytesSent     *int64 `json:"bytes_sent,omitzero"`
	BytesReceived *int64 `json:"bytes_received,omitzero"`

	BoundaryResult BoundaryResult `json:"boundary_result,omitzero"`
	Decision       Decision       `json:"decision,omitzero"`
	Reason         Reason         `json:"reason,omitzero"`
	Outcome        Outcome        `json:"outcome,omitzero"`
	// Count is how many denials a denials_counted record stands for.
	Count int64 `json:"count,omitzero"`

	ArgumentBinding    *ArgumentBinding    `json:"argument_binding_receipt,omitzero"`
	OperationIdentity  *OperationIdentity  `json:"operation_identity,omitzero"`
	ExecutionAuthority *ExecutionAuthority `json:"execution_authority_receipt,omitzero"`

	// MCPMethod is the JSON-RPC method of a request to a governed MCP endpoint.
	MCPMethod string `json:"mcp_method,omitzero"`
	// UngovernedMCP is set on what looks like MCP, on a binding with no mcp key.
	// It is as much of the endpoint's path as the binding records.
	UngovernedMCP   string           `json:"ungoverned_mcp,omitzero"`
	CapabilityCheck *CapabilityCheck `json:"capability_check,omitzero"`

	// Handover and Removal are the evidence of the log's own upkeep.
	Handover *Handover `json:"handover,omitzero"`
	Removal  *Removal  `json:"removal,omitzero"`
	// Abridged says that the record was too large, and lost text and nested evidence.
	Abridged bool `json:"abridged,omitzero"`

	// Reviewer and ReviewReason say who made a decision, and why.
	Reviewer     string          `json:"reviewer,omitzero"`
	ReviewReason string          `json:"review_reason,omitzero"`
	Review       *ReviewEvidence `json:"review,omitzero"`

	PolicyChange *PolicyChange `json:"policy_change,omitzero"`
	CAChange     *CAChange     `json:"ca_change,omitzero"`

	// Worker is the one that asked for an execution lease, or reported on it.
	Worker string `json:"worker,omitzero"`

	// Plugins holds the evidence of plugins that are not built in, by name.
	Plugins map[string]jsontext.Value `json:"plugins,omitzero"`
}
