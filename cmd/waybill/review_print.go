package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/proxy/view"
)

// fact prints one labelled line, unless it has no value.
func (a *app) fact(label, value string) {
	if value != "" {
		a.sayf("  %-16s %s", label, value)
	}
}

// document prints JSON under a heading, indented and otherwise as it is.
func (a *app) document(heading string, value jsontext.Value) {
	if len(value) == 0 {
		return
	}
	value = value.Clone()
	_ = value.Indent(jsontext.WithIndentPrefix("    "), jsontext.WithIndent("  ")) // What is not JSON is shown unchanged.
	a.sayf("  %s\n    %s", heading, block(fillLists(string(value))))
}

// fillLists runs together the lines of indented JSON that are plain items of one list.
func fillLists(indented string) string {
	const width = 100
	var lines []string
	inList := false
	for line := range strings.SplitSeq(indented, "\n") {
		item := strings.TrimLeft(line, " ")
		plain := jsontext.Value(strings.TrimSuffix(item, ",")).IsValid()
		if last := len(lines) - 1; plain && inList && len(lines[last])+len(item) < width {
			lines[last] += " " + item
		} else {
			lines = append(lines, line)
		}
		inList = plain
	}
	return strings.Join(lines, "\n")
}

// The commands write times and principals as the console does.
var stamp, who = view.Stamp, view.Who

func describeAct(act *review.Act) string {
	if act == nil {
		return ""
	}
	return strings.TrimSuffix(fmt.Sprintf("by %s at %s: %s", act.Reviewer, stamp(act.At), act.Reason), ": ")
}

func (a *app) printReview(d admin.ReviewDetail) {
	a.sayf("%s: %s review, %s", d.ID, d.Kind, d.Status)
	a.fact("Server", d.Server)
	a.fact("Tool", d.Tool)
	a.fact("Asked by", who(d.Principal, d.Tenant))
	a.fact("Run", d.RunID)
	a.fact("Task", d.TaskID)
	a.fact("Opened", stamp(d.OpenedAt))
	a.fact("Decided", describeAct(d.Decision))
	a.fact("Valid until", stamp(d.ValidUntil))
	a.fact("Issued manifest", d.ManifestID)
	a.fact("Safer tool", d.Alternative)
	a.fact("Spent by", d.SpentBy)
	a.fact("Withdrawn", describeAct(d.Revocation))
	switch {
	case d.Contract != nil:
		a.printContract(d.Contract)
	case d.Call != nil:
		a.printCall(d.Call)
	case d.Binding != nil:
		a.fact("Origin", d.Binding.Origin)
		a.fact("Denied for", string(d.Binding.Reason))
		a.fact("Key presented", d.Binding.SeenKey)
		a.fact("Receipt", string(d.Binding.ReceiptID))
		a.fact("No edit", d.NoEdit)
		if d.Edit != nil {
			a.sayf("\nThe edit would %s:\n%s", d.Edit.Summary, block(strings.TrimRight(d.Edit.Diff, "\n")))
		}
	}
}

func (a *app) printContract(c *review.Contract) {
	m := c.Proposed
	a.fact("Origin", m.Server.Origin)
	a.fact("Route", m.Server.Route)
	a.fact("Identity", m.Server.Identity)
	a.fact("Server version", m.Server.Version)
	a.fact("Schema", m.Method.SchemaDigest)
	a.fact("Implementation", m.Method.ImplementationDigest)
	a.fact("Effect class", string(m.Effects.Class))
	a.fact("May trigger", strings.Join(m.Effects.MayTrigger, ", "))
	a.fact("Must not trigger", strings.Join(m.Effects.MustNotTrigger, ", "))
	for _, field := range slices.Sorted(maps.Keys(m.Arguments.Allowed)) {
		a.fact("Allowed", field+" = "+string(m.Arguments.Allowed[field]))
	}
	a.fact("Forbidden", strings.Join(m.Arguments.Forbidden, ", "))
	a.fact("Policy version", m.Policy.Version)
	a.document("Definition, as the server gives it", m.Method.Definition)
	if c.OldManifestID != "" {
		a.sayf("  Changes since manifest %s", c.OldManifestID)
	}
	for _, change := range c.Changes {
		a.sayf("    - %s", change)
	}
}

func (a *app) printCall(c *review.Call) {
	a.fact("Opened for", string(c.Why))
	a.fact("Manifest", c.ManifestID)
	a.fact("Adapter", c.AdapterVersion)
	a.fact("Policy version", c.Effect.PolicyVersion)
	a.fact("Digest", c.CanonicalDigest)
	a.fact("Effect", c.EffectHash)
	a.fact("Operation", c.OperationID)
	a.fact("Changed from", c.PreviousOperation)
	a.fact("Earlier reviews", strings.Join(c.Earlier, ", "))
	a.fact("Records", progress(c.Committed, 0, c.Records))
	for _, field := range slices.Sorted(maps.Keys(c.Boundary)) {
		a.fact("Boundary", field+" = "+string(c.Boundary[field]))
	}
	a.printAttempts(c.Attempts)
	if a.document("Canonical request", c.Canonical); c.Canonical == nil {
		a.sayf("  The arguments are no longer kept.")
	}
	if len(c.Transformations) > 0 {
		a.sayf("  Where each value came from")
	}
	for _, t := range c.Transformations {
		step := string(t.Action)
		if t.Alias != "" {
			step += " " + t.Alias
		}
		if len(t.Input) > 0 && string(t.Input) != string(t.Output) {
			step += fmt.Sprintf(", from %.200s", []byte(t.Input))
		}
		if len(t.Output) > 0 {
			step += fmt.Sprintf(": %.200s", []byte(t.Output))
		}
		a.sayf("    %-20s %s", t.Field, step)
	}
}

// progress describes a batch, and is empty for any other call.
func progress(committed, inFlight, records int) string {
	switch {
	case records <= 1 && committed+inFlight == 0:
		return ""
	case inFlight > 0:
		return fmt.Sprintf("%d of %d committed, and the next %d in doubt", committed, records, inFlight)
	}
	return fmt.Sprintf("%d of %d committed", committed, records)
}

func (a *app) printAttempts(attempts []review.Attempt) {
	for _, at := range attempts {
		a.fact("Attempt", strings.Join(strings.Fields(fmt.Sprintln(stamp(at.Time), at.State, at.Reason, at.ApprovalID, "receipt", at.Receipt)), " "))
	}
}

func (a *app) printChoices(d admin.ReviewDetail) {
	if d.Status != review.Pending {
		return
	}
	a.sayf("")
	if d.Binding != nil {
		a.sayf("To make the edit:       waybill allow %s", d.Binding.ReceiptID)
	} else {
		a.sayf("To approve:             waybill review approve %s --reason TEXT", d.ID)
	}
	a.sayf("To reject:              waybill review reject %s --reason TEXT", d.ID)
	if d.Contract != nil {
		a.sayf("To choose a safer tool: waybill review reject %s --use TOOL --reason TEXT", d.ID)
	}
}
