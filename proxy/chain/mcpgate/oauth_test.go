package mcpgate

import (
	"bytes"
	"encoding/json"
	"net/http"
	"testing"
)

// A server that reads JSON-RPC on every path, whatever its label, finds no method.
func FuzzOAuthBody(f *testing.F) {
	for _, body := range []string{`a=b`, `{"client_name":"a"}`, `{"METHOD":"tools/call"}`, `{"m\u0065thod":"a"}`, `[{"method":"a"}]`, `{} {"method":"a"}`} {
		f.Add("application/json", []byte(body))
		f.Add("application/x-www-form-urlencoded", []byte(body))
	}
	f.Fuzz(func(t *testing.T, label string, body []byte) {
		if !oauthBody(http.Header{"Content-Type": {label}}, body) {
			return
		}
		for values := json.NewDecoder(bytes.NewReader(body)); ; {
			var raw json.RawMessage
			if values.Decode(&raw) != nil {
				return
			}
			batch := make([]struct{ Method json.RawMessage }, 1)
			if json.Unmarshal(raw, &batch[0]) != nil {
				_ = json.Unmarshal(raw, &batch) // or it is neither a message nor a batch
			}
			if len(batch) > 0 && batch[0].Method != nil {
				t.Fatalf("%q passed as %q", body, label)
			}
		}
	})
}
