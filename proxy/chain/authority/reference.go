package authority

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"hash"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/proxy/wire"
	"github.com/waybill-proxy/waybill/receipts/quickjson"
)

// A reference tells the lease API which dispatch a worker's job came from, and
// on what terms it left. It names authority and carries none.
type reference struct {
	Scope     review.Scope     `json:"scope"`
	Operation string           `json:"operation"`
	Authority review.Authority `json:"authority"`
	// Chunk is a chunk's own operation id, and Part its offset in the batch.
	Chunk           string        `json:"chunk,omitzero"`
	Part            int           `json:"part,omitzero"`
	ArgumentsDigest string        `json:"arguments"`
	PolicyVersion   string        `json:"policy_version,omitzero"`
	BindingVersion  int           `json:"binding_version,omitzero"`
	Origin          policy.Origin `json:"origin"`
	Path            string        `json:"path"`
}

const referenceFormat = "wb1."

// A signer holds the key that every node of a fleet shares.
type signer struct{ macs *sync.Pool }

func newSigner(key []byte) signer {
	return signer{&sync.Pool{New: func() any { return hmac.New(sha256.New, key) }}}
}

func (key signer) seal(body []byte) []byte {
	mac := key.macs.Get().(hash.Hash)
	defer key.macs.Put(mac)
	mac.Reset()
	mac.Write(body)
	return base64.RawURLEncoding.AppendEncode(append(body, '.'), mac.Sum(nil))
}

var references = quickjson.For[reference](nil)

func (key signer) sign(r *reference) (string, error) {
	scratch := wire.Borrow()
	defer scratch.Return()
	claims, err := references.Append(scratch.Bytes[:0], r)
	body := append(claims[len(claims):], referenceFormat...)
	return string(key.seal(base64.RawURLEncoding.AppendEncode(body, claims))), err
}

func (key signer) open(token string) (r reference, ok bool) {
	body := token[:max(strings.LastIndexByte(token, '.'), 0)]
	encoded, ok := strings.CutPrefix(body, referenceFormat)
	if !ok || !hmac.Equal(key.seal([]byte(body)), []byte(token)) {
		return r, false
	}
	claims, err := base64.RawURLEncoding.DecodeString(encoded)
	return r, err == nil && json.Unmarshal(claims, &r) == nil
}
