package view

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/receipts"
)

// A Place is one step on a request's way.
type Place string

// The places.
const (
	AtAgent    Place = "Agent"
	AtPolicy   Place = "Policy"
	AtCall     Place = "Tool call"
	AtDNS      Place = "DNS"
	AtAddress  Place = "Address"
	AtKey      Place = "Key"
	AtServer   Place = "Server"
	AtRedirect Place = "Redirect"
)

// Progress is how a request fared at a place.
type Progress string

// A place is Unseen if the receipt claims nothing about it.
const (
	Passed  Progress = "passed"
	Stopped Progress = "stopped"
	Broke   Progress = "broke"
	Unseen  Progress = "unseen"
)

// A Stop is what a receipt says of one place.
type Stop struct {
	Place       Place
	Value, Note string
	Progress    Progress
}

var causesAt = map[Place][]denial.Cause{
	AtAgent:    {denial.ClientNotAllowed, denial.CredentialsRequired, denial.ClientLimit, denial.ClientLeft, denial.MalformedRequest, denial.HeadTooLarge, denial.RequestTooSlow},
	AtDNS:      {denial.DNSFailure},
	AtAddress:  {denial.AddressNotAllowed, denial.ProxyLoop, denial.ConnectFailed, denial.ConnectTimeout, denial.ParentRefused},
	AtKey:      {denial.PinMismatch, denial.CertificateInvalid, denial.TLSFailure},
	AtRedirect: {denial.RedirectNotAllowed, denial.HopLimit},
}

func sent(r *receipts.Record) bool {
	return r.BodySent != nil && *r.BodySent || r.BytesSent != nil && *r.BytesSent > 0 || r.RedirectStatus != 0
}

// Dispatched reports whether any of a tool call reached its server, itself or in chunks.
func Dispatched(r *receipts.Record) bool {
	b := r.ArgumentBinding
	return sent(r) || b != nil && b.Dispatched != nil && *b.Dispatched
}

// end is where a request that did not complete came to rest.
func end(r *receipts.Record) Place {
	for place, causes := range causesAt {
		if slices.ContainsFunc(causes, func(c denial.Cause) bool { return c.Reason == r.Reason }) {
			return place
		}
	}
	switch {
	case Status(r) == Allowed:
		return ""
	case Status(r) != Blocked || sent(r):
		return AtServer
	case r.Tool != "":
		return AtCall
	}
	return AtPolicy
}

// Route lists the places of a receipt in the order in which it met them.
func Route(r *receipts.Record) []Stop {
	policy := Stop{Place: AtPolicy, Value: cmp.Or(r.Server, Destination(r)), Note: r.PolicyVersion}
	if r.Enforced != nil && !*r.Enforced {
		policy.Note = "not enforced: learning"
	}
	agent := Stop{Place: AtAgent, Value: Who(r.Principal, r.Tenant)}
	if r.ClientAddress.IsValid() {
		agent.Note = r.ClientAddress.String()
	}
	address, server := Stop{Place: AtAddress}, Stop{Place: AtServer}
	if r.ConnectedAddress.IsValid() {
		address.Value, address.Note = r.ConnectedAddress.String(), Prefixed("route ", r.ProxyRoute)
	}
	if sent(r) || Status(r) == Allowed {
		if server.Value = cmp.Or(httpStatus(r), "connected"); r.Outcome != receipts.Completed && r.RedirectStatus == 0 {
			server.Value = "request sent" // The status is Waybill's own.
		}
		if r.BytesSent != nil && r.BytesReceived != nil {
			server.Note = fmt.Sprintf("%d B out, %d B in", *r.BytesSent, *r.BytesReceived)
		}
	}
	unseen := "not observed"
	if r.Purpose == "" && Batch(r) != "" && Dispatched(r) {
		server.Value, server.Note, unseen = "sent in chunks", Batch(r), "in each chunk's receipt"
	}
	stops := []Stop{agent, policy, {Place: AtDNS, Value: List(r.ResolvedAddresses)}, address, {Place: AtKey, Value: r.TLSSPKISHA256}, server}
	last := end(r)
	if r.Tool != "" {
		before := AtServer
		if last != "" && last != AtServer && last != AtRedirect && (last != AtCall || address.Value == "") {
			before = AtDNS
		}
		stops = slices.Insert(stops, slices.IndexFunc(stops, func(s Stop) bool { return s.Place == before }), Stop{Place: AtCall, Value: r.Tool})
	}
	if r.ProposedHost != "" || last == AtRedirect {
		stops = append(stops, Stop{Place: AtRedirect, Value: r.ProposedHost})
	}
	for i := range stops {
		switch s := &stops[i]; {
		case s.Place == last && Status(r) == Blocked:
			s.Progress, s.Note = Stopped, string(r.Reason)
		case s.Place == last:
			s.Progress, s.Note = Broke, cmp.Or(string(r.Reason), string(r.Outcome))
		case s.Value == "":
			s.Progress, s.Note = Unseen, unseen
		default:
			s.Progress = Passed
		}
	}
	return stops
}
