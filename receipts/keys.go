package receipts

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/sumdb/note"
)

// A signer signs checkpoints in the name of one origin.
type signer struct {
	note.Verifier
	private ed25519.PrivateKey
	public  string // the verifier key
}

func (s signer) Sign(message []byte) ([]byte, error) { return ed25519.Sign(s.private, message), nil }

func (s signer) sign(tree frontier) *Checkpoint {
	c := &Checkpoint{Origin: s.Name(), Size: tree.size, Root: tree.root(), key: s.public}
	signed, _ := note.Sign(&note.Note{Text: c.text()}, s) // NewVerifier accepted the name
	c.Note = string(signed)
	return c
}

var notInOrigin = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// newOrigin returns a name that no other log has signed under.
func newOrigin(node string) string {
	return "waybill/" + notInOrigin.ReplaceAllString(node, "-") + "/" + strings.ToLower(rand.Text()[:12])
}

func loadSigner(path, origin string) (signer, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		if target, failed := os.Readlink(path); failed == nil {
			return signer{}, fmt.Errorf("read the signing key supplied as %s: %w", target, err)
		}
		return signer{}, fmt.Errorf("read the signing key: %w", err)
	}
	var s signer
	if block, _ := pem.Decode([]byte(strings.TrimPrefix(string(text), "\uFEFF"))); block != nil {
		key, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		s.private, _ = key.(ed25519.PrivateKey)
	}
	if s.private == nil {
		return s, fmt.Errorf("%s is not an Ed25519 private key in PKCS #8 PEM; `openssl genpkey -algorithm ed25519` makes one", path)
	}
	if s.public, err = note.NewEd25519VerifierKey(origin, s.private.Public().(ed25519.PublicKey)); err != nil {
		return s, err
	}
	s.Verifier, err = note.NewVerifier(s.public)
	return s, err
}

// installKey makes the log's key a link to keyFile or, with none, a new key. The
// link lets every later Open find a supplied key without being told.
func (f folder) installKey(keyFile string) error {
	if keyFile == "" {
		_, private, _ := ed25519.GenerateKey(nil)
		der, err := x509.MarshalPKCS8PrivateKey(private)
		if err != nil {
			return err
		}
		return f.WriteFile(keyName, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	}
	target, err := filepath.Abs(keyFile)
	if err != nil {
		return err
	}
	if _, err := loadSigner(target, "waybill"); err != nil {
		return err
	}
	supplied, _ := os.Stat(target)
	if current, err := os.Stat(f.Path(keyName)); err == nil && os.SameFile(current, supplied) {
		return nil
	}
	return f.Replace(keyName, func(temporary string) error { return os.Symlink(target, temporary) })
}

// adoptKey loads the signing key at Open, and starts a segment if it is new.
func (l *Log) adoptKey(restoring bool) error {
	if len(l.options.Node) > maxNameBytes {
		return fmt.Errorf("a node's name may have %d bytes at most", maxNameBytes)
	}
	origin := l.store.header.Origin
	if restoring {
		origin = newOrigin(l.options.Node)
	}
	if err := l.useKey(l.options.KeyFile, origin); err != nil {
		return err
	}
	return l.store.finishRoll()
}

// useKey makes keyFile, or else the key in the folder, the one that signs. If it
// is new, a roll becomes due. The caller holds the store's lock.
func (l *Log) useKey(keyFile, origin string) error {
	path, keys := keyFile, l.store.header.Keys
	if path == "" {
		path = l.folder.Path(keyName)
	}
	key, err := loadSigner(path, origin)
	if err != nil {
		return err
	}
	if slices.Contains(keys[:len(keys)-1], key.public) {
		linked, _ := os.Readlink(path) // the folder's own file may be a link to the one that a person changed
		return fmt.Errorf("the signing key in %s was retired, and cannot sign this log again; put the current one back", cmp.Or(linked, path))
	}
	if keyFile != "" {
		if err := l.folder.installKey(keyFile); err != nil {
			return err
		}
	}
	l.store.signer = key
	l.store.rolling = l.store.rolling || key.public != keys[len(keys)-1]
	return nil
}

// Keys returns the verifier keys that have signed this log, oldest first.
func (l *Log) Keys() []string {
	l.store.files.RLock()
	defer l.store.files.RUnlock()
	return slices.Clone(l.store.header.Keys)
}

// RotateKey retires the signing key for the one in keyFile or, with none, for a
// generated one, and records that. Earlier records stay under the old key, so a
// verifier needs both.
func (l *Log) RotateKey(keyFile string) error {
	if err := l.Flush(); err != nil {
		return err
	}
	if err := l.handOver(keyFile); err != nil {
		return err
	}
	return l.Flush()
}

func (l *Log) handOver(keyFile string) error {
	s := &l.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := l.flushLocked(); err != nil {
		return err
	}
	if keyFile == "" {
		if err := l.folder.installKey(""); err != nil {
			return err
		}
	}
	if err := l.useKey(keyFile, s.header.Origin); err != nil {
		return err
	}
	if !s.rolling {
		return fmt.Errorf("%s holds the key that signs now: put the new key there first", keyFile)
	}
	return l.flushLocked()
}
