package export

import (
	"bytes"
	"math"
	"reflect"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/receipts/quickjson"
)

// A view is a record taken apart for an OCSF event. Each value is JSON, points
// into the record, and is nil if the record lacks it.
type view struct {
	kind, id, index, time, node             []byte
	run, principal, tenant, reviewer        []byte
	client, origin, connected, server, tool []byte
	method, path, status, sent, received    []byte
	policyDigest, policyVersion             []byte
	boundary, decision, reason, outcome     []byte
	count                                   []byte

	// rest holds the members that OCSF has no place for, each with its comma.
	rest []byte
	// shortened is set if long members were left out.
	shortened bool
}

// read fills v from a record, leaving out each member longer than maxValue.
func (v *view) read(e receipts.Entry, maxValue int) {
	*v = view{rest: v.rest[:0], shortened: maxValue < math.MaxInt}
	for name, value := range e.Members() {
		if len(value) > maxValue {
			continue
		}
		place, alsoRest := v.place(name)
		if place != nil {
			if *place = value; !alsoRest {
				continue
			}
		}
		v.rest = append(append(append(v.rest, '"'), name...), `":`...)
		if (value[0] == '{' || value[0] == '[') && freeForm[string(name)] {
			v.rest = quickjson.AppendQuote(v.rest, value)
		} else {
			v.rest = append(v.rest, value...)
		}
		v.rest = append(v.rest, ',')
	}
}

// place returns where v keeps a member, and whether the member also stays under
// its own name, because not every class has a field for it.
func (v *view) place(name []byte) (_ *[]byte, alsoRest bool) {
	switch string(name) {
	case "kind":
		return &v.kind, false
	case "id":
		return &v.id, false
	case "index":
		return &v.index, false
	case "time":
		return &v.time, false
	case "node":
		return &v.node, false
	case "run_id":
		return &v.run, false
	case "tenant":
		return &v.tenant, false
	case "client_address":
		return &v.client, false
	case "connected_address":
		return &v.connected, false
	case "policy_digest":
		return &v.policyDigest, false
	case "decision":
		return &v.decision, false
	case "reason":
		return &v.reason, false
	case "count":
		return &v.count, false
	case "policy_version":
		return &v.policyVersion, true
	case "principal":
		return &v.principal, true
	case "reviewer":
		return &v.reviewer, true
	case "requested_origin":
		return &v.origin, true
	case "server":
		return &v.server, true
	case "tool":
		return &v.tool, true
	case "method":
		return &v.method, true
	case "path":
		return &v.path, true
	case "status":
		return &v.status, true
	case "bytes_sent":
		return &v.sent, true
	case "bytes_received":
		return &v.received, true
	case "boundary_result":
		return &v.boundary, true
	case "outcome":
		return &v.outcome, true
	}
	return nil, true
}

// freeForm names the members of a record within which a caller chooses names or
// types. They are exported as JSON text: as objects, they would let an agent
// break an index's mapping, and so keep its events out.
var freeForm = func() map[string]bool {
	names := map[string]bool{}
	for f := range reflect.TypeFor[receipts.Record]().Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		names[name] = isFreeForm(f.Type)
	}
	return names
}()

func isFreeForm(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Map, reflect.Interface:
		return true
	case reflect.Pointer, reflect.Slice:
		return t == reflect.TypeFor[jsontext.Value]() || isFreeForm(t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			if f.IsExported() && isFreeForm(f.Type) {
				return true
			}
		}
	}
	return false
}

// text returns what stands between the quotes of a JSON string, still escaped.
func text(value []byte) []byte {
	if len(value) < 2 || value[0] != '"' {
		return nil
	}
	return value[1 : len(value)-1]
}

// is reports whether value is the JSON string for a word that needs no escapes.
func is[Word ~string](value []byte, word Word) bool { return string(text(value)) == string(word) }

// splitOrigin takes "https://host:443" apart. A part that is not there is nil.
func splitOrigin(origin []byte) (scheme, host, port []byte) {
	scheme, host, found := bytes.Cut(text(origin), []byte("://"))
	if !found {
		scheme, host = nil, scheme
	}
	if colon := bytes.LastIndexByte(host, ':'); colon >= 0 && isPort(host[colon+1:]) {
		host, port = host[:colon], host[colon+1:]
	}
	return scheme, bytes.Trim(host, "[]"), port
}

func isPort(digits []byte) bool {
	return len(digits) > 0 && len(digits) <= 5 && digits[0] != '0' && len(bytes.TrimLeft(digits, "0123456789")) == 0
}
