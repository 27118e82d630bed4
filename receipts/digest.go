package receipts

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"
)

const digestPrefix = "sha256:"

// DigestText spells a SHA-256 sum as records do: sha256:HEX.
func DigestText(sum []byte) string {
	var text [len(digestPrefix) + 2*sha256.Size]byte
	return string(hex.AppendEncode(append(text[:0], digestPrefix...), sum))
}

// Digest returns sha256:HEX of the parts, one after another.
func Digest(parts ...[]byte) string {
	hash := sha256.New()
	for _, part := range parts {
		hash.Write(part)
	}
	return DigestText(hash.Sum(make([]byte, 0, sha256.Size)))
}

var digestForm = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// IsDigest reports whether text is spelt as Digest spells it.
func IsDigest(text string) bool { return digestForm.MatchString(text) }

// DigestHex returns a digest without the name of its algorithm.
func DigestHex(digest string) string { return strings.TrimPrefix(digest, digestPrefix) }
