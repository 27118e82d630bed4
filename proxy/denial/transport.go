package denial

import (
	"net/http"
)

// Causes that concern the client and what it sent.
var (
	ClientNotAllowed    = Refusal(DispatchBlocked, "client_not_allowed")
	CredentialsRequired = Cause{DispatchBlocked, "credentials_required", http.StatusProxyAuthRequired, "http_request_denied"}
	MalformedRequest    = Cause{DispatchBlocked, "malformed_request", http.StatusBadRequest, "http_request_error"}
	HeadTooLarge        = Cause{DispatchBlocked, "request_head_too_large", http.StatusRequestHeaderFieldsTooLarge, "http_request_error"}
	RequestTooSlow      = Cause{DispatchBlocked, "request_too_slow", http.StatusRequestTimeout, "http_request_error"}
	MessageTooLarge     = Refusal(DispatchBlocked, "message_too_large")
	InspectionMemory    = Refusal(DispatchBlocked, "inspection_memory_limit")
	ClientLimit         = Refusal(DispatchBlocked, "client_limit")
	ClientLeft          = Cause{DispatchBlocked, "client_left", http.StatusBadRequest, "http_request_error"}
)

// Causes that concern the way to the destination.
var (
	HostMismatch       = Refusal(DispatchBlocked, "host_mismatch")
	ProtocolNotAllowed = Refusal(DispatchBlocked, "protocol_not_allowed")
	UpgradeNotAllowed  = Refusal(DispatchBlocked, "upgrade_not_allowed")
	AddressNotAllowed  = Refusal(DispatchBlocked, "address_not_allowed")
	ProxyLoop          = Refusal(DispatchBlocked, "proxy_loop")
	BindingChanged     = Refusal(DispatchBlocked, "binding_changed")
	Halted             = Refusal(DispatchBlocked, "halt")
	PinMismatch        = Refusal(NewApprovalRequired, "pin_mismatch")
	RedirectNotAllowed = Refusal(BlockedBeforeBodySend, "redirect_not_allowed")
	HopLimit           = Refusal(StoppedAtHopLimit, "hop_limit")
	InternalError      = Refusal(DispatchBlocked, "internal_error")
)

// Failures of an allowed request.
var (
	DNSFailure         = Failure("dns_error", http.StatusBadGateway, "dns_error")
	ConnectFailed      = Failure("connect_failed", http.StatusBadGateway, "connection_refused")
	ConnectTimeout     = Failure("connect_timeout", http.StatusGatewayTimeout, "connection_timeout")
	ParentRefused      = Failure("parent_refused", http.StatusBadGateway, "destination_unavailable")
	CertificateInvalid = Failure("certificate_invalid", http.StatusBadGateway, "tls_certificate_error")
	TLSFailure         = Failure("tls_error", http.StatusBadGateway, "tls_protocol_error")
	ResponseIncomplete = Failure("response_incomplete", http.StatusBadGateway, "http_response_incomplete")
	UpstreamTimeout    = Failure("upstream_timeout", http.StatusGatewayTimeout, "http_response_timeout")
	ClientDisconnected = Failure("client_disconnected", http.StatusBadRequest, "http_request_error")
	RunEnded           = Failure("run_ended", http.StatusServiceUnavailable, "connection_terminated")
	ShuttingDown       = Failure("shutting_down", http.StatusServiceUnavailable, "proxy_internal_error")
	StorageUnavailable = Cause{DispatchBlocked, "storage_unavailable", http.StatusServiceUnavailable, "proxy_internal_error"}
)
