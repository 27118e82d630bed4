package manifest

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
)

func TestOutlinesAreVoidedAsTheirManifestsAre(t *testing.T) {
	p := &policy.Policy{Version: "2"}
	for _, name := range []string{"plain", "attested"} {
		parsed, err := policy.Parse([]byte("bindings: [{server: "+name+", host: mcp.test, mcp: {}}]"), ".")
		if err != nil {
			t.Fatal(err)
		}
		p.Bindings = append(p.Bindings, parsed.Bindings...)
	}
	p.Bindings[1].MCP.Attestation = new(policy.Attestation)

	random := rand.New(rand.NewPCG(1, 2))
	mostly := func(usual, other string) string { return []string{usual, usual, other}[random.IntN(3)] }
	var all, outlined []review.ManifestState
	for i := range 2000 {
		all = append(all, review.ManifestState{Status: review.Status(mostly(string(review.Approved), string(review.Revoked))), Manifest: &review.Manifest{
			Server:  review.ManifestServer{Name: mostly("attested", "plain"), Origin: mostly("https://mcp.test:443", "https://old.test:443"), Route: mostly("direct", "corp")},
			Method:  review.ManifestMethod{Name: fmt.Sprint("tool-", i), SchemaDigest: fmt.Sprint(i), ImplementationDigest: mostly("sha256:01", Unattested)},
			Effects: review.ManifestEffects{MayTrigger: []string{mostly("mail", "deploy")}, MustNotTrigger: []string{mostly("pay", "mail")}},
			Policy:  review.ManifestPolicy{Version: mostly("2", "1")},
		}})
	}
	for _, o := range Outlines(all) {
		outlined = append(outlined, o.Manifests()...)
	}
	if got, want := Voided(outlined, nil, p), Voided(all, nil, p); got != want || want == 0 || want == len(outlined) {
		t.Errorf("%d of %d are voided, want %d", got, len(outlined), want)
	}
}
