package arguments

import (
	"maps"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/receipts"
)

// What one receipt holds of a call, however large the call is.
const (
	maxRecordedValue = 1024
	maxRecordedSteps = 256
)

// brief returns v, or its digest as a string if it is long.
func brief(v jsontext.Value) jsontext.Value {
	if len(v) > maxRecordedValue {
		return mcp.Quote(receipts.Digest(v))
	}
	return v
}

// evidence is what the log keeps of r: values only for boundary fields.
func (c *Contract) evidence(r *chain.Canonical) receipts.ArgumentBinding {
	e := receipts.ArgumentBinding{
		Tool: c.Tool, ContractVersion: c.SchemaDigest, AdapterVersion: c.AdapterVersion,
		InputDigest: r.InputDigest, CanonicalDigest: r.Digest, Status: receipts.ArgumentsBound,
		Transformations: make([]receipts.Transformation, 0, min(len(r.Steps), maxRecordedSteps)),
		Boundary:        withPrefix(nil, "executable_", r.Boundary),
	}
	for _, step := range r.Steps {
		if rule := c.Rules[step.Field]; rule != nil && rule.Boundary {
			step.Input, step.Output = brief(step.Input), brief(step.Output)
		} else if len(e.Transformations) < maxRecordedSteps {
			step.Input, step.Output = nil, nil
		} else {
			continue
		}
		e.Transformations = append(e.Transformations, step)
	}
	return e
}

// withPrefix returns a new map that holds base, and values under longer names.
func withPrefix(base map[string]jsontext.Value, prefix string, values map[string]jsontext.Value) map[string]jsontext.Value {
	if len(values) == 0 {
		return base
	}
	out := make(map[string]jsontext.Value, len(base)+len(values))
	maps.Copy(out, base)
	for name, v := range values {
		out[prefix+name] = brief(v)
	}
	return out
}

// RecordApproved adds to a receipt the boundary that a reviewer approved, and
// whether the call kept to it.
func RecordApproved(record *receipts.Record, approved map[string]jsontext.Value, match bool) {
	e := *record.ArgumentBinding
	e.Boundary, e.BoundaryMatch = withPrefix(e.Boundary, "approved_", approved), &match
	record.ArgumentBinding = &e
}

// RecordDispatch closes a receipt's argument binding.
func RecordDispatch(record *receipts.Record, dispatched bool) {
	if closed := record.ArgumentBinding.Dispatched; closed != nil && *closed == dispatched {
		return
	}
	e := *record.ArgumentBinding
	e.Dispatched, e.Status = new(dispatched), receipts.ArgumentsBlocked
	if dispatched {
		e.Status = receipts.ArgumentsDispatched
	}
	record.ArgumentBinding = &e
}

// Origin tells what the caller gave for a field, and the last step that shaped it.
func Origin(r *chain.Canonical, field string) (jsontext.Value, string) {
	input, source := null, receipts.Omitted
	for _, step := range r.Steps {
		if about := step.Field == field || isDefault(step) && within(field, step.Field); !about || step.Action == receipts.Omitted {
			continue
		}
		if source == receipts.Omitted {
			if input = step.Input; step.Action == receipts.Supplied {
				input = step.Output
			}
		}
		if source = step.Action; isDefault(step) {
			break
		}
	}
	return brief(input), strings.TrimPrefix(string(source), "applied_")
}
