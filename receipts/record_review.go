package receipts

import "time"

// The kinds of record that people's decisions write.
const (
	KindRunStart       Kind = "run_start"
	KindHalt           Kind = "halt"
	KindResume         Kind = "resume"
	KindReviewOpened   Kind = "review_opened"
	KindReviewDecision Kind = "review_decision"
	// KindOperationDecision settles an operation whose request did not.
	KindOperationDecision Kind = "operation_decision"
	// KindCutAcknowledged says that a person has seen that a node's log was cut.
	KindCutAcknowledged Kind = "cut_acknowledged"
)

// A Verdict is what was decided about a review, a manifest or an operation.
type Verdict string

// The verdicts. Waybill itself gives voided, closed and unknown.
const (
	VerdictApproved    Verdict = "approved"
	VerdictImported    Verdict = "imported"
	VerdictRejected    Verdict = "rejected"
	VerdictAlternative Verdict = "safer_alternative_chosen"
	VerdictRevoked     Verdict = "revoked"
	VerdictVoided      Verdict = "voided"
	VerdictClosed      Verdict = "closed"
	VerdictExecuted    Verdict = "executed"
	VerdictNotExecuted Verdict = "not_executed"
	VerdictUnknown     Verdict = "unknown"
)

// ReviewEvidence says what a review or a decision was about. It holds digests, never arguments.
type ReviewEvidence struct {
	ID      string  `json:"id,omitzero"`
	Kind    string  `json:"kind,omitzero"`
	Verdict Verdict `json:"verdict,omitzero"`
	// Cause is the reason of the denial behind a binding review.
	Cause           Reason          `json:"cause,omitzero"`
	ManifestID      string          `json:"manifest_id,omitzero"`
	OldManifestID   string          `json:"old_manifest,omitzero"`
	Capability      Capability      `json:"capability,omitzero"`
	EffectClass     string          `json:"effect_class,omitzero"`
	Alternative     string          `json:"safer_alternative,omitzero"`
	CanonicalDigest string          `json:"canonical_digest,omitzero"`
	Effect          *ApprovedEffect `json:"approved_effect,omitzero"`
	OperationID     string          `json:"operation_id,omitzero"`
	ValidUntil      time.Time       `json:"valid_until,omitzero"`
	// Batch is where a decision on an operation leaves its records.
	Batch *BatchProgress `json:"batch,omitzero"`
	// Node published Checkpoint, and its log no longer holds it.
	Node       string `json:"node,omitzero"`
	Checkpoint string `json:"checkpoint,omitzero"`
}
