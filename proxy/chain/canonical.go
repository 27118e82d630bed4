package chain

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/mcp"
	"github.com/waybill-proxy/waybill/receipts"
)

// Canonical is a call with nothing implicit left in it.
type Canonical struct {
	// Arguments are the bytes that are sent.
	Arguments       jsontext.Value
	ArgumentsDigest string
	// Request writes the canonical request, and Digest is its digest.
	Request func() jsontext.Value
	Digest  string
	// InputDigest is the digest of the arguments as the caller gave them.
	InputDigest string
	// Steps tell where each field came from, with all values.
	Steps []receipts.Transformation
	// Boundary holds the value of each boundary field, null if it has none.
	Boundary map[string]jsontext.Value
	// Defaulted lists the boundary fields whose value the caller did not choose.
	Defaulted []string
	// Resources holds the value of each field that names a resource.
	Resources mcp.Object
	// Rebuild, if set, repeats the lookups on which this rests, and replaces the
	// call's Canonical and its arguments.
	Rebuild func(context.Context) error
}
