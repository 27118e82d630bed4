package authority

import (
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
)

// The batch is not this plugin's, as when another node sends it, or when it
// ends just after the retry has read the ledger.
func TestARetryThatMeetsABatchBetweenChunksWaitsForItsOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ledger, err := review.New(t.Context(), review.Config{Path: filepath.Join(t.TempDir(), "review.db")})
		testkit.Check(t, err)
		defer ledger.Close()
		op := review.Operation{ID: "op-1", EffectHash: "effect", Records: 2}
		sendChunk := func(then review.State) {
			_, err := ledger.Claim(t.Context(), review.Claim{Operation: op, Receipt: "chunk"})
			testkit.Check(t, err)
			op.State, op.Committed = then, op.Committed+1
			testkit.Check(t, ledger.Settle(t.Context(), op.Scope, op.ID, review.Settlement{State: then, Committed: op.Committed, Receipt: "chunk"}))
		}
		retry := &call{Plugin: &Plugin{review: ledger}, x: &chain.Exchange{Policy: &policy.Policy{}}}
		retry.x.Policy.Review.Hold = time.Minute

		sendChunk(review.Open)
		learnt, seen := make(chan review.State, 1), op
		go func() { learnt <- retry.awaitOutcome(t.Context(), seen).State }()
		synctest.Wait()
		sendChunk(review.Completed)
		testkit.Equal(t, "what a waiting retry learns", <-learnt, review.Completed)
		testkit.Equal(t, "what a late retry learns", retry.awaitOutcome(t.Context(), seen).State, review.Completed)
	})
}
