package advice

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/receipts"
)

func TestEndlessPathsAreAllCountedInBoundedRows(t *testing.T) {
	replay := NewReplay(testkit.Must(policy.Parse([]byte("bindings: []"), "."))(t), time.Now())
	for i := range 2*maxByPath + 1 {
		replay.Observe(&receipts.Record{
			Kind: receipts.KindReceipt, ClientAddress: netip.IPv6Loopback(), Outcome: receipts.Completed,
			Method: "GET", RequestedOrigin: "https://a.test:443", Path: fmt.Sprint("/", i%(2*maxByPath)),
		})
	}
	rows := replay.Differences()
	testkit.Equal(t, "rows", len(rows), maxByPath+1)
	testkit.Equal(t, "the first two", fmt.Sprint(rows[0].Path, rows[0].Count, rows[1].Path, rows[1].Count), "*10000/02")
}
