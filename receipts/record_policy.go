package receipts

// KindPolicyChange records that the policy with the record's digest came into force.
const KindPolicyChange Kind = "policy_change"

// A Trigger is what put a policy in force.
type Trigger string

// The triggers.
const (
	TriggerStart  Trigger = "start"
	TriggerReload Trigger = "reload"
	TriggerSignal Trigger = "signal"
	TriggerWatch  Trigger = "watch"
)

// A PolicyChange says how a policy differs from the one before it.
type PolicyChange struct {
	Trigger        Trigger `json:"trigger"`
	Actor          string  `json:"actor,omitzero"`
	PreviousDigest string  `json:"previous_digest,omitzero"`
	// Added, Removed and Changed name bindings.
	Added   []string `json:"added,omitempty"`
	Removed []string `json:"removed,omitempty"`
	Changed []string `json:"changed,omitempty"`
	// Settings names the other top-level keys that changed.
	Settings []string `json:"settings,omitempty"`
	// Rollback names bindings that a person let change without a higher binding_version.
	Rollback []string `json:"rollback,omitempty"`
	// Unlisted counts the names left out of lists that were too long for a record.
	Unlisted int `json:"unlisted,omitzero"`
}
