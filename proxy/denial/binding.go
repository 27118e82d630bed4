package denial

// Causes that the policy alone decides.
var (
	NoBinding           = Refusal(DispatchBlocked, "no_binding")
	MethodNotAllowed    = Refusal(DispatchBlocked, "method_not_allowed")
	PathNotAllowed      = Refusal(DispatchBlocked, "path_not_allowed")
	RoleRequired        = Refusal(DispatchBlocked, "role_required")
	RouteUnavailable    = Refusal(DispatchBlocked, "route_unavailable")
	BodyClassNotAllowed = Refusal(DispatchBlocked, "body_class_not_allowed")
	BindingExpired      = Refusal(NewApprovalRequired, "binding_expired")
)
