package node

import (
	"encoding/base64"
	"testing"

	"github.com/go-json-experiment/json"
)

// What chooses a client must be what any other reader of the token would see.
func FuzzClaimsAreReadAsTheyWereSigned(f *testing.F) {
	for _, seed := range []string{`{"sub":"a\u0062","id":7,"ok":true}`, `{"sub":"a","sub":"b"}`, `{"sub":["a"],"n":null}`, `[]`, ``} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		claims := unverifiedClaims("h." + base64.RawURLEncoding.EncodeToString(payload) + ".s")
		var decoded struct {
			Sub *string `json:"sub"`
		}
		err := json.Unmarshal(payload, &decoded)
		if got, ok := claims["sub"]; err == nil && (ok != (decoded.Sub != nil) || ok && got != *decoded.Sub) {
			t.Errorf("sub of %s is %q", payload, got)
		}
		if claims := unverifiedClaims(string(payload) + "..."); claims != nil {
			t.Errorf("four parts gave %v", claims)
		}
	})
}
