package view

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/receipts"
)

func TestARouteClaimsOnlyWhatItsReceiptObserved(t *testing.T) {
	address := netip.MustParseAddr("203.0.113.6")
	resolved := receipts.Record{ResolvedAddresses: []netip.Addr{address}}
	connected := receipts.Record{ResolvedAddresses: []netip.Addr{address}, ConnectedAddress: address, TLSSPKISHA256: "sha256/key"}
	written := connected
	written.BodySent = new(true)
	for _, c := range []struct {
		seen  receipts.Record
		tool  string
		cause denial.Cause
		want  string
	}{
		{receipts.Record{}, "", denial.NoBinding, "Agent xPolicy ?DNS ?Address ?Key ?Server"},
		{receipts.Record{}, "", denial.DNSFailure, "Agent Policy !DNS ?Address ?Key ?Server"},
		{receipts.Record{}, "", denial.ClientLeft, "!Agent Policy ?DNS ?Address ?Key ?Server"},
		{resolved, "", denial.AddressNotAllowed, "Agent Policy DNS xAddress ?Key ?Server"},
		{connected, "", denial.PinMismatch, "Agent Policy DNS Address xKey ?Server"},
		{written, "", denial.RedirectNotAllowed, "Agent Policy DNS Address Key Server xRedirect"},
		{written, "", denial.ResponseIncomplete, "Agent Policy DNS Address Key !Server"},
		{receipts.Record{}, "t", denial.ApprovalRequired, "Agent Policy xTool call ?DNS ?Address ?Key ?Server"},
		{connected, "t", denial.ContractDrift, "Agent Policy DNS Address Key xTool call ?Server"},
	} {
		r := c.seen
		r.Principal, r.RequestedOrigin, r.Tool, r.Decision, r.Reason, r.Outcome = "local", "https://a.test:443", c.tool, c.cause.Decision, c.cause.Reason, receipts.Blocked
		if r.Decision == receipts.DispatchAllowed || c.cause == denial.ClientLeft {
			r.Outcome = receipts.Failed
		}
		var got []string
		for _, stop := range Route(&r) {
			got = append(got, map[Progress]string{Stopped: "x", Broke: "!", Unseen: "?"}[stop.Progress]+string(stop.Place))
		}
		if got := strings.Join(got, " "); got != c.want {
			t.Errorf("%s: %s, want %s", c.cause.Reason, got, c.want)
		}
	}
}
