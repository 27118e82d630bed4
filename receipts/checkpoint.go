package receipts

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// A Checkpoint is a signed statement of a log's size and root hash.
type Checkpoint struct {
	Origin string    `json:"origin"`
	Size   int64     `json:"size"`
	Root   tlog.Hash `json:"root"`
	// Note is the checkpoint as it was signed, in the form of C2SP tlog-checkpoint.
	Note string `json:"note"`

	key string // the verifier key that signed it
}

func (c *Checkpoint) text() string { return fmt.Sprintf("%s\n%d\n%s\n", c.Origin, c.Size, c.Root) }

// Checkpoint signs all that was appended, and returns the newest checkpoint.
func (l *Log) Checkpoint() (*Checkpoint, error) {
	s, err := l.snapshot()
	return s.checkpoint, err
}

// A keyring holds the verifier keys that are trusted.
type keyring struct {
	keys      []string
	verifiers []note.Verifier
}

// newKeyring reads verifier keys. Each text may hold several, apart by spaces,
// newlines or commas.
func newKeyring(texts []string) (keyring, error) {
	var k keyring
	apart := func(r rune) bool { return r == ',' || r == '\uFEFF' || unicode.IsSpace(r) }
	for _, key := range strings.FieldsFunc(strings.Join(texts, " "), apart) {
		verifier, err := note.NewVerifier(key)
		if err != nil {
			// The text is not repeated, in case it is a private key.
			return k, fmt.Errorf("%w: it should look like waybill/NODE/LOG+HASH+BASE64, as `waybill receipts key` prints it", ErrBadKey)
		}
		if !slices.Contains(k.keys, key) {
			k.keys, k.verifiers = append(k.keys, key), append(k.verifiers, verifier)
		}
	}
	if len(k.keys) == 0 {
		return k, fmt.Errorf("%w: none was given", ErrBadKey)
	}
	return k, nil
}

// ErrBadKey is the error for a verifier key that cannot be read.
var ErrBadKey = errors.New("not a verifier key")

// open checks a checkpoint's signature, and that it has its one exact form.
func (k keyring) open(text string) (*Checkpoint, error) {
	opened, err := note.Open([]byte(text), note.VerifierList(k.verifiers...))
	if unknown, ok := errors.AsType[*note.UnverifiedNoteError](err); ok {
		signature := unknown.Note.UnverifiedSigs[0]
		return nil, fmt.Errorf("the checkpoint is signed by %q, which is not among the trusted keys",
			fmt.Sprintf("%s+%08x", signature.Name, signature.Hash))
	} else if err != nil {
		return nil, fmt.Errorf("the checkpoint does not verify: %w", err)
	}
	signature := opened.Sigs[0]
	c := &Checkpoint{Origin: signature.Name, Note: text}
	c.key = k.keys[slices.IndexFunc(k.verifiers, func(v note.Verifier) bool {
		return v.Name() == signature.Name && v.KeyHash() == signature.Hash
	})]
	if fields := strings.Split(opened.Text, "\n"); len(fields) > 2 {
		// An error leaves a zero, which the comparison below refuses.
		c.Size, _ = strconv.ParseInt(fields[1], 10, 63)
		c.Root, _ = tlog.ParseHash(fields[2])
	}
	_, err = base64.StdEncoding.Strict().DecodeString(signature.Base64)
	if err != nil || c.Size < 0 || text != fmt.Sprintf("%s\n— %s %s\n", c.text(), c.Origin, signature.Base64) {
		return nil, errors.New("the checkpoint is not an origin, a size and a root, with one signature in that origin's name")
	}
	return c, nil
}
