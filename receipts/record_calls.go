package receipts

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// The kinds of record that a worker behind a server causes.
const (
	// KindExecutionLease is what a worker was told when it asked whether it might commit.
	KindExecutionLease Kind = "execution_lease"
	// KindExecutionReport is what it said afterwards.
	KindExecutionReport Kind = "execution_report"
)

// The requests that Waybill makes while it governs a call.
const (
	// PurposeChunk is one part of a batch.
	PurposeChunk Purpose = "chunk"
	// PurposeLookup resolves an argument to a resource id.
	PurposeLookup Purpose = "argument_lookup"
)

// An Action is one step by which an argument got its name or its value.
type Action string

// The steps of normalisation.
const (
	Supplied             Action = "supplied"
	Omitted              Action = "omitted"
	RenamedAlias         Action = "renamed_alias"
	MappedValue          Action = "mapped_value"
	CoercedType          Action = "coerced_type"
	ResolvedFromTable    Action = "resolved_from_table"
	ResolvedByLookup     Action = "resolved_by_lookup"
	AppliedServerDefault Action = "applied_server_default"
	AppliedPolicyDefault Action = "applied_policy_default"
	RejectedField        Action = "rejected_unknown_field"
	RejectedValue        Action = "rejected_value"
)

// A Transformation tells where a field's value came from. In the log, Input and
// Output are present only for boundary fields; a reviewer sees them for all.
type Transformation struct {
	Field  string         `json:"field,omitzero"`
	Action Action         `json:"action"`
	Alias  string         `json:"alias,omitzero"`
	Input  jsontext.Value `json:"input,omitzero"`
	Output jsontext.Value `json:"output,omitzero"`
}

// BindingStatus says what became of a call's arguments.
type BindingStatus string

// The states of an argument binding. An intent holds ArgumentsBound, as nothing
// has been sent or refused when it is written.
const (
	ArgumentsBound      BindingStatus = "bound"
	ArgumentsDispatched BindingStatus = "dispatched"
	ArgumentsBlocked    BindingStatus = "blocked"
)

// An ArgumentBinding explains how a call's input became the request that was judged.
type ArgumentBinding struct {
	RunID      string `json:"run_id,omitzero"`
	ToolCallID string `json:"tool_call_id,omitzero"`
	Tool       string `json:"tool"`
	// ContractVersion is the digest of the reviewed schema.
	ContractVersion string           `json:"contract_version,omitzero"`
	AdapterVersion  string           `json:"adapter_version,omitzero"`
	InputDigest     string           `json:"input_digest,omitzero"`
	CanonicalDigest string           `json:"canonical_digest,omitzero"`
	Transformations []Transformation `json:"transformations"`
	// Boundary holds approved_FIELD and executable_FIELD for each boundary field.
	Boundary map[string]jsontext.Value `json:",embed"`
	// BoundaryMatch is absent when there was no approval to compare with.
	BoundaryMatch *bool `json:"boundary_match,omitzero"`
	// Dispatched is absent from an intent.
	Dispatched *bool         `json:"dispatched,omitzero"`
	Status     BindingStatus `json:"status"`
}

// DuplicateStatus says how a request relates to what the ledger already holds.
type DuplicateStatus string

// The ways in which a request can relate to an operation.
const (
	FirstExecution     DuplicateStatus = "first_execution"
	Continuation       DuplicateStatus = "continuation"
	DuplicateCompleted DuplicateStatus = "duplicate_completed"
	DuplicateInFlight  DuplicateStatus = "duplicate_in_flight"
	DuplicateUnknown   DuplicateStatus = "duplicate_unknown"
	EffectChanged      DuplicateStatus = "effect_changed"
)

// An OperationIdentity says which intended effect a call belongs to.
type OperationIdentity struct {
	OperationID        string          `json:"operation_id"`
	IntendedEffectHash string          `json:"intended_effect_hash"`
	DuplicateStatus    DuplicateStatus `json:"duplicate_status"`
	// ParentOperationID is the batch that a chunk belongs to.
	ParentOperationID string `json:"parent_operation_id,omitzero"`
}

// An ApprovedEffect is what one approval permits.
type ApprovedEffect struct {
	Tool            string    `json:"tool"`
	Tenant          string    `json:"tenant"`
	ResourceSetHash string    `json:"resource_set_hash"`
	MutationHash    string    `json:"mutation_hash"`
	MaximumRecords  int       `json:"maximum_records"`
	PolicyVersion   string    `json:"policy_version"`
	ValidUntil      time.Time `json:"valid_until,omitzero"`
}

// AuthorityOutcome is the verdict of the check at the moment of effect.
type AuthorityOutcome string

// The verdicts.
const (
	AuthorityAllowed AuthorityOutcome = "allowed"
	AuthorityBlocked AuthorityOutcome = "blocked"
)

// An ExecutionAuthority says whether an effect was allowed when it was due.
type ExecutionAuthority struct {
	OperationID          string           `json:"operation_id,omitzero"`
	EffectHash           string           `json:"effect_hash"`
	Principal            string           `json:"principal"`
	Tenant               string           `json:"tenant"`
	ApprovalID           string           `json:"approval_id,omitzero"`
	PolicyVersionChecked string           `json:"policy_version_checked"`
	CheckedAt            time.Time        `json:"checked_at"`
	ValidUntil           time.Time        `json:"valid_until,omitzero"`
	Outcome              AuthorityOutcome `json:"outcome"`
	Reason               Reason           `json:"reason,omitzero"`
	// EffectCommitted is absent when that is not known, or not known yet.
	EffectCommitted    *bool `json:"effect_committed,omitzero"`
	RetryAllowed       bool  `json:"retry_allowed"`
	ReapprovalRequired bool  `json:"reapproval_required"`
	// Batch is the progress of a batch. In a chunk's receipt it counts that chunk alone.
	Batch *BatchProgress `json:"batch,omitzero"`
}

// BatchProgress counts records, in the order of the batch argument: first those
// committed, then those whose fate is not known, then those never sent.
type BatchProgress struct {
	// Offset is the position in the whole batch of the first record counted.
	Offset    int `json:"offset"`
	Committed int `json:"records_committed"`
	Unknown   int `json:"records_unknown"`
	Remaining int `json:"records_remaining"`
	// Total is the size of the whole batch, in a chunk's record.
	Total int `json:"records_total,omitzero"`
}
