package receipts

import (
	"crypto/sha256"
	"encoding/hex"
)

// DigestText spells a SHA-256 sum as records do: sha256:HEX.
func DigestText(sum []byte) string {
	var text [len("sha256:") + 2*sha256.Size]byte
	return string(hex.AppendEncode(append(text[:0], "sha256:"...), sum))
}
