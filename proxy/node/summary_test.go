package node

import (
	"testing"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/receipts"
)

func TestAClientThatLeftWasNotDenied(t *testing.T) {
	s, places := Summary{}, map[Group]int{}
	add := func(cause denial.Cause, outcome receipts.Outcome) {
		s.add(&receipts.Record{Kind: receipts.KindReceipt, Decision: cause.Decision, Reason: cause.Reason, Outcome: outcome}, places)
	}
	add(denial.ClientLeft, receipts.Failed)
	add(denial.NoBinding, receipts.Blocked)
	if s.Denied != 1 || s.Failed != 1 || s.Groups[0].Result != Failed {
		t.Errorf("got %+v", s)
	}
}
