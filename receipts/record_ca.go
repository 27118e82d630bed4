package receipts

// KindCAChange records a step in replacing the CA that intercepts TLS.
const KindCAChange Kind = "ca_change"

// A CAChange gives the pin of each CA that clients should trust after a step.
type CAChange struct {
	Step     string `json:"step"`
	Actor    string `json:"actor"`
	Signing  string `json:"signing"`
	Next     string `json:"next,omitzero"`
	Previous string `json:"previous,omitzero"`
}
