package receipts

import "time"

// PurposeContractCheck marks a tools/list that Waybill sent to see a tool's
// live definition.
const PurposeContractCheck Purpose = "contract_check"

// A CapabilityCheck is the comparison of a manifest with the live server.
type CapabilityCheck struct {
	ManifestID string    `json:"manifest_id,omitzero"`
	CheckedAt  time.Time `json:"checked_at"`
	// ObservedAt is set if an earlier observation of the server was reused.
	ObservedAt time.Time `json:"observed_at,omitzero"`
	// Approved is what the manifest binds, and Live what was observed.
	Approved    Capability   `json:"approved,omitzero"`
	Live        Capability   `json:"live"`
	Differences []Difference `json:"differences"`
	Decision    Decision     `json:"decision"`
	Dispatched  bool         `json:"dispatched"`
}

// A Capability is the authority behind a tool's name.
type Capability struct {
	ServerIdentity string `json:"server_identity,omitzero"`
	// ServerVersion is what the server says of itself. It decides nothing.
	ServerVersion string `json:"server_version,omitzero"`
	SchemaDigest  string `json:"schema_digest,omitzero"`
	// ImplementationDigest is "unattested" for a server with no attestation.
	ImplementationDigest string `json:"implementation_digest,omitzero"`
	PolicyVersion        string `json:"policy_version,omitzero"`
}

// A Difference is one bound field that is not as its manifest has it.
type Difference struct {
	Field    string `json:"field"`
	Expected string `json:"expected,omitzero"`
	Actual   string `json:"actual,omitzero"`
	Added    string `json:"added,omitzero"`
	Removed  string `json:"removed,omitzero"`
}
