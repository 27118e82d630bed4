package authority

import (
	"testing"

	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
)

// FuzzReference checks that only the very text that was signed opens, and only with its key.
func FuzzReference(f *testing.F) {
	key := newSigner([]byte("the key that the fleet shares"))
	signed := reference{Scope: review.Scope{Principal: "agent-12", Server: "crm"}, Operation: "op-731", Part: 20,
		Origin: policy.Origin{Scheme: policy.HTTPS, Host: "2001:db8::1", Port: 443}}
	token, err := key.sign(&signed)
	foreign, _ := newSigner([]byte("another fleet's key")).sign(&signed)
	if err != nil {
		f.Fatal(err)
	}
	for _, seed := range []string{token, foreign, token + "\n", token[:len(token)-1], token[1:], "", ".", "wb1..", "wb1.e30."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, offered string) {
		if got, ok := key.open(offered); ok != (offered == token) || ok && got != signed {
			t.Fatalf("%q opened as %+v: %t", offered, got, ok)
		}
	})
}
