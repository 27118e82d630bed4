package policy

import "time"

// Review configures approvals and where they are kept.
type Review struct {
	source

	// Hold is how long a call waits for a reviewer before it is refused.
	Hold time.Duration `yaml:"hold_seconds"`
	// Store is a PostgreSQL URL, or empty for the embedded store.
	Store string `yaml:"store"`
}

func (r *Review) defaults() { r.Hold = 45 * time.Second }
