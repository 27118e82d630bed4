package node

import (
	"testing"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/receipts"
)

func TestAClientThatLeftWasNotDenied(t *testing.T) {
	s, places := Summary{}, map[Group]int{}
	for cause, outcome := range map[denial.Cause]receipts.Outcome{denial.ClientLeft: receipts.Failed, denial.NoBinding: receipts.Blocked} {
		s.add(&receipts.Record{Kind: receipts.KindReceipt, Decision: cause.Decision, Reason: cause.Reason, Outcome: outcome}, places)
	}
	if s.Denied != 1 || s.Failed != 1 {
		t.Errorf("got %+v", s)
	}
}
