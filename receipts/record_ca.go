package receipts

// KindCAChange records a step in replacing the CA that intercepts TLS.
const KindCAChange Kind = "ca_change"

// A CAChange gives the pin of each CA that clients should trust after a step.
// It is written before the step takes effect.
type CAChange struct {
	// Step is one of a rotation, or "load" when a supplied CA comes, changes or goes.
	Step     string `json:"step"`
	Actor    string `json:"actor"`
	Signing  string `json:"signing"`
	Next     string `json:"next,omitzero"`
	Previous string `json:"previous,omitzero"`
	// Trusted is all of ca.pem, where a supplied CA may have roots that never sign.
	Trusted []string `json:"trusted,omitempty"`
}
