package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/waybill-proxy/waybill/receipts"
)

// The statuses of a request.
const (
	Allowed = "allowed"
	Blocked = "blocked"
)

// An Event is a record in one line.
type Event struct {
	// Status is a word from one of Waybill's own lists.
	Status          string
	Subject, Detail string
}

// Describe says what a record is evidence of.
func Describe(r *receipts.Record) Event {
	e := Event{Status: string(r.Kind), Subject: cmp.Or(r.Tool, Destination(r), r.Server)}
	switch {
	case r.Kind == receipts.KindIntent:
	case r.Decision != "" && r.Worker == "":
		e.Status, e.Detail = Status(r), Phrase(" · ", string(r.Reason), Prefixed("to ", r.ProposedHost), Batch(r))
		if r.Count > 0 {
			e.Detail += fmt.Sprintf(" × %d", r.Count)
		}
		if r.Tool == "" {
			e.Subject = Phrase(" ", cmp.Or(r.MCPMethod, r.Method), e.Subject)
		}
		if e.Detail = Phrase(" · ", Words(string(r.Purpose)), e.Detail); e.Status == Allowed {
			e.Detail = Phrase(" · ", e.Detail, httpStatus(r))
		}
	case r.Review != nil:
		e.Status = cmp.Or(string(r.Review.Verdict), e.Status)
		e.Detail = Phrase(" · ", Words(r.Review.Kind), Prefixed("by ", r.Reviewer), r.ReviewReason)
	case r.ExecutionAuthority != nil:
		e.Detail = Phrase(" · ", Prefixed("worker ", r.Worker), string(r.ExecutionAuthority.Outcome), string(r.ExecutionAuthority.Reason))
	case r.PolicyChange != nil:
		c := r.PolicyChange
		e.Subject = cmp.Or(r.PolicyVersion, r.PolicyDigest)
		e.Detail = Phrase(" · ", string(c.Trigger), Prefixed("by ", c.Actor), Prefixed("added ", List(c.Added)), Prefixed("changed ", List(c.Changed)), Prefixed("removed ", List(c.Removed)))
	default:
		e.Detail = Phrase(" · ", r.TaskID, Prefixed("by ", r.Reviewer), r.ReviewReason)
	}
	e.Subject = cmp.Or(e.Subject, r.RunID, Words(string(r.Kind)))
	return e
}

// Status says how a request ended: Allowed, Blocked, failed or unknown.
func Status(r *receipts.Record) string {
	switch {
	case r.Decision != receipts.DispatchAllowed && r.Outcome != receipts.Failed:
		return Blocked
	case r.Outcome == receipts.Completed:
		return Allowed
	}
	return string(r.Outcome)
}

// Destination is the origin that was asked for, without what is usual, and the path.
func Destination(r *receipts.Record) string {
	if host, ok := strings.CutPrefix(r.RequestedOrigin, "https://"); ok {
		return strings.TrimSuffix(host, ":443") + r.Path
	}
	return r.RequestedOrigin + r.Path
}

// Batch is the progress of a batch, and is empty for any other record.
func Batch(r *receipts.Record) string {
	if r.ExecutionAuthority == nil || r.ExecutionAuthority.Batch == nil {
		return ""
	}
	b := r.ExecutionAuthority.Batch
	return Phrase(", ", fmt.Sprintf("%d records committed", b.Committed), counted(b.Unknown, "in doubt"), counted(b.Remaining, "never sent"))
}

func counted(n int, what string) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprint(n, " ", what)
}

// Prefixed is prefix and value, or empty without a value.
func Prefixed(prefix, value string) string {
	if value == "" {
		return ""
	}
	return prefix + value
}

func httpStatus(r *receipts.Record) string {
	if status := cmp.Or(r.RedirectStatus, r.Status); status != 0 {
		return fmt.Sprint("HTTP ", status)
	}
	return ""
}

// An Origin says where an argument's value came from.
type Origin struct {
	Text string
	// Tone is Warn for a value that the agent did not give.
	Tone Tone
}

// Source puts one step of normalisation in words.
func Source(t receipts.Transformation) Origin {
	switch t.Action {
	case receipts.Supplied:
		return Origin{Text: "Sent by the agent"}
	case receipts.RenamedAlias:
		return Origin{"Sent under another name", Info}
	case receipts.MappedValue:
		return Origin{"Mapped by the policy", Info}
	case receipts.CoercedType, receipts.ResolvedFromTable, receipts.ResolvedByLookup:
		return Origin{Words(string(t.Action)), Info}
	case receipts.AppliedServerDefault:
		return Origin{"The server's default", Warn}
	case receipts.AppliedPolicyDefault:
		return Origin{"The policy's default", Warn}
	case receipts.RejectedField, receipts.RejectedValue:
		return Origin{Words(string(t.Action)), Bad}
	}
	return Origin{Text: Words(string(t.Action))}
}

// A Comparison sets one part of an approved contract beside the live one.
type Comparison struct{ Label, Approved, Live string }

// Result is "same", "differs", or empty if a side is missing.
func (c Comparison) Result() string {
	switch {
	case c.Approved == "" || c.Live == "":
		return ""
	case c.Approved == c.Live:
		return "same"
	}
	return "differs"
}

// Compare sets each part that a manifest binds beside what was observed.
func Compare(approved, live receipts.Capability) []Comparison {
	return []Comparison{
		{"Server identity", approved.ServerIdentity, live.ServerIdentity},
		{"Schema", approved.SchemaDigest, live.SchemaDigest},
		{"Implementation", approved.ImplementationDigest, live.ImplementationDigest},
		{"Policy version", approved.PolicyVersion, live.PolicyVersion},
	}
}

// Authority lists what a record says of the check at the moment of effect.
func Authority(r *receipts.Record) []Fact {
	a := r.ExecutionAuthority
	if a == nil {
		return nil
	}
	facts := []Fact{
		{"Verdict", Phrase(", ", string(a.Outcome), string(a.Reason))}, {"Approval", a.ApprovalID}, {"Valid until", Stamp(a.ValidUntil)},
		{"Checked", Phrase(" under ", Stamp(a.CheckedAt), a.PolicyVersionChecked)}, {"Operation", a.OperationID}, {"Batch", Batch(r)},
		{"Effect committed", "not known"},
	}
	if a.EffectCommitted != nil {
		facts[len(facts)-1].Value = fmt.Sprint(*a.EffectCommitted)
	}
	if r.OperationIdentity != nil {
		facts = append(facts, Fact{"Duplicate status", string(r.OperationIdentity.DuplicateStatus)})
	}
	if a.Outcome == receipts.AuthorityBlocked {
		facts = append(facts, Fact{"Retry allowed", fmt.Sprint(a.RetryAllowed)}, Fact{"Reapproval required", fmt.Sprint(a.ReapprovalRequired)})
	}
	return slices.DeleteFunc(append(facts, Fact{"Effect hash", a.EffectHash}), func(f Fact) bool { return f.Value == "" })
}
