package denial

import "net/http"

// Causes that concern the MCP protocol on a governed origin.
var (
	MCPMalformed          = Refusal(DispatchBlocked, "mcp_malformed")
	MCPBatch              = Refusal(DispatchBlocked, "mcp_batch")
	MCPMethodNotAllowed   = Refusal(DispatchBlocked, "mcp_method_not_allowed")
	MCPTransport          = Refusal(DispatchBlocked, "mcp_transport_not_allowed")
	MCPSessionNotOwned    = Refusal(DispatchBlocked, "mcp_session_not_owned")
	MCPTaskNotOwned       = Refusal(DispatchBlocked, "mcp_task_not_owned")
	MCPResourceNotAllowed = Refusal(DispatchBlocked, "mcp_resource_not_allowed")
	MCPPromptNotAllowed   = Refusal(DispatchBlocked, "mcp_prompt_not_allowed")
	MCPCancelled          = Refusal(DispatchBlocked, "mcp_cancelled")
	// The protocol requires status 400 for these two.
	MCPHeaderMismatch = Cause{DispatchBlocked, "mcp_header_mismatch", http.StatusBadRequest, "http_request_error"}
	MCPRevision       = Cause{DispatchBlocked, "mcp_revision_unsupported", http.StatusBadRequest, "http_request_error"}

	MCPReplyUnreadable = Failure("mcp_reply_unreadable", http.StatusBadGateway, "http_protocol_error")
	MCPReplyTooLarge   = Failure("mcp_reply_too_large", http.StatusBadGateway, "http_response_body_size")
)

// Causes that concern a tool's manifest.
var (
	NoManifest          = Refusal(NewApprovalRequired, "no_manifest")
	ManifestExpired     = Refusal(NewApprovalRequired, "manifest_expired")
	ManifestRevoked     = Refusal(NewApprovalRequired, "manifest_revoked")
	ContractUnavailable = Refusal(DispatchBlocked, "contract_unavailable")
	StrayRules          = Refusal(DispatchBlocked, "tool_rules_misnamed")
	ContractDrift       = Refusal(DenyContractDrift, "contract_drift")

	AttestationMissing     = Refusal(DenyContractDrift, "attestation_missing")
	AttestationInvalid     = Refusal(DenyContractDrift, "attestation_invalid")
	AttestationExpired     = Refusal(DenyContractDrift, "attestation_expired")
	AttestationRolledBack  = Refusal(DenyContractDrift, "attestation_rolled_back")
	AttestationOtherServer = Refusal(DenyContractDrift, "attestation_for_another_server")
)
