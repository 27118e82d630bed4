package denial

// Causes that concern a call's arguments.
var (
	UnknownField        = Refusal(NormalizationError, "unknown_field")
	UnknownValue        = Refusal(NormalizationError, "unknown_value")
	ConflictingAliases  = Refusal(NormalizationError, "conflicting_aliases")
	InvalidArguments    = Refusal(NormalizationError, "invalid_arguments")
	UnusableSchema      = Refusal(NormalizationError, "unusable_schema")
	LookupFailed        = Refusal(NormalizationError, "lookup_failed")
	ArgumentNotAllowed  = Refusal(DispatchBlocked, "argument_not_allowed")
	TooManyRecords      = Refusal(DispatchBlocked, "too_many_records")
	BoundaryValueDiffer = Refusal(BoundaryMismatch, "boundary_value_changed")
	DigestDiffers       = Refusal(DigestMismatch, "canonical_digest_changed")
)

// Causes that concern the authority for a call.
var (
	ApprovalRequired  = Refusal(FreshApprovalRequired, "approval_required")
	BoundaryDefaulted = Refusal(FreshApprovalRequired, "boundary_defaulted")
	ApprovalExpired   = Refusal(FreshApprovalRequired, "approval_expired")
	ApprovalRevoked   = Refusal(FreshApprovalRequired, "approval_revoked")
	ApprovalSpent     = Refusal(FreshApprovalRequired, "approval_spent")
	PolicyChanged     = Refusal(FreshApprovalRequired, "policy_changed")
	TenantChanged     = Refusal(FreshApprovalRequired, "tenant_changed")
	ApprovalRejected  = Refusal(FreshApprovalRequired, "approval_rejected")
	QueueTimeout      = Refusal(DispatchBlocked, "queue_timeout")
)

// Causes that concern the ledger.
var (
	OperationDuplicate     = Refusal(DispatchBlocked, "duplicate_operation")
	OperationInFlight      = Refusal(DispatchBlocked, "operation_in_flight")
	OperationUnknown       = Refusal(DispatchBlocked, "operation_unknown")
	OperationEffectChanged = Refusal(FreshApprovalRequired, "effect_changed")
	InvalidOperationID     = Refusal(DispatchBlocked, "invalid_operation_id")
	InvalidContinuation    = Refusal(DispatchBlocked, "invalid_continuation")
	InvalidReference       = Refusal(DispatchBlocked, "invalid_operation_reference")
	LeaseRefused           = Refusal(FreshApprovalRequired, "lease_refused")
	ChunkFailed            = Refusal(DispatchBlocked, "chunk_failed")
)
