package denial

// Causes that concern the review store.
var (
	StoreUnavailable = Refusal(DispatchBlocked, "review_store_unavailable")
	HaltUnconfirmed  = Refusal(DispatchBlocked, "halt_unconfirmed")
	TooManyReviews   = Refusal(DispatchBlocked, "pending_review_limit")
)
