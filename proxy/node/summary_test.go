package node

import (
	"testing"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/receipts"
)

func TestAClientThatLeftWasNotDenied(t *testing.T) {
	s, places := Summary{}, map[Group]int{}
	for _, cause := range []denial.Cause{denial.ClientLeft, denial.NoBinding} {
		s.add(&receipts.Record{Kind: receipts.KindReceipt, Decision: cause.Decision, Reason: cause.Reason, Outcome: receipts.Blocked}, places)
	}
	if s.Denied != 1 || s.Failed != 1 || s.Groups[0].Result != Failed {
		t.Errorf("got %+v", s)
	}
}
