package export

import (
	"strconv"
	"time"

	"github.com/waybill-proxy/waybill/receipts"
)

const (
	ocsfVersion = "1.8.0"
	// eventStart is how every event begins.
	eventStart = `{"class_uid":`
)

type class int

const (
	networkActivity class = 4001
	httpActivity    class = 4002
	apiActivity     class = 6003
)

type activity int

const (
	networkOpen   activity = 1
	networkClose  activity = 2
	networkFail   activity = 4
	networkRefuse activity = 5
	otherActivity activity = 99
)

var httpActivities = map[string]activity{
	"CONNECT": 1, "DELETE": 2, "GET": 3, "HEAD": 4, "OPTIONS": 5, "POST": 6, "PUT": 7, "TRACE": 8, "PATCH": 9,
}

type severity int

const (
	informational severity = iota + 1
	low
	medium
	high
)

func (v *view) blocked() bool {
	return is(v.outcome, receipts.Blocked) || is(v.boundary, receipts.BoundaryBlocked)
}

// classify gives each request one event of the class that describes it. Its
// intent is the opening of a connection, so that no count takes it twice.
func (v *view) classify() (class, activity) {
	receipt, counted := is(v.kind, receipts.KindReceipt), is(v.kind, receipts.KindDenialsCounted)
	switch {
	case is(v.kind, receipts.KindIntent):
		return networkActivity, networkOpen
	case !receipt && !counted, receipt && v.tool != nil:
		return apiActivity, otherActivity
	case receipt && v.method != nil && !is(v.method, "CONNECT"):
		if known, ok := httpActivities[string(text(v.method))]; ok {
			return httpActivity, known
		}
		return httpActivity, otherActivity
	case v.blocked():
		return networkActivity, networkRefuse
	case is(v.outcome, receipts.Failed):
		return networkActivity, networkFail
	}
	return networkActivity, networkClose
}

func (v *view) severity() severity {
	switch {
	case is(v.reason, "pin_mismatch"), is(v.decision, "deny_contract_drift"), is(v.decision, "boundary_mismatch"),
		is(v.decision, "digest_mismatch"), is(v.kind, receipts.KindLost):
		return high
	case v.blocked():
		return medium
	case is(v.outcome, receipts.Failed), is(v.outcome, receipts.Unknown):
		return low
	}
	return informational
}

// An object is JSON being written. Each member is followed by a comma, which
// close takes back. Values are copied from the record, so they are never decoded.
type object []byte

func (o object) name(name string) object { return append(append(append(o, '"'), name...), `":`...) }
func (o object) open(name string) object { return append(o.name(name), '{') }

func (o object) close() object {
	if o[len(o)-1] == ',' {
		o = o[:len(o)-1]
	}
	return append(o, "},"...)
}

// value adds a member whose value is JSON, unless that is empty.
func (o object) value(name string, value []byte) object {
	if len(value) == 0 {
		return o
	}
	return append(append(o.name(name), value...), ',')
}

// text adds a string that is already escaped, unless it is empty.
func (o object) text(name string, parts ...[]byte) object {
	if len(parts[0]) == 0 {
		return o
	}
	o = append(o.name(name), '"')
	for _, part := range parts {
		o = append(o, part...)
	}
	return append(o, `",`...)
}

func (o object) number(name string, n int64) object {
	return append(strconv.AppendInt(o.name(name), n, 10), ',')
}

// appendOCSF appends an event up to the end of what is readable in "unmapped",
// which it leaves open for the signed record.
func (v *view) appendOCSF(dst []byte, at time.Time) object {
	c, a := v.classify()
	o := append(object(strconv.AppendInt(append(dst, eventStart...), int64(c), 10)), ',')
	o = o.number("category_uid", int64(c/1000)).number("activity_id", int64(a)).number("type_uid", int64(c)*100+int64(a))
	if a == otherActivity && c == httpActivity {
		o = o.value("activity_name", v.method)
	} else if a == otherActivity {
		o = o.value("activity_name", v.kind)
	}
	o = o.number("severity_id", int64(v.severity())).number("time", at.UnixMilli()).value("count", v.count)

	o = append(o.open("metadata"), `"version":"`+ocsfVersion+`","product":{"name":"Waybill","vendor_name":"Waybill"},"profiles":["security_control"],`...)
	o = o.value("uid", v.id).value("sequence", v.index).value("event_code", v.kind).value("log_name", v.node)
	o = o.value("correlation_uid", v.run).value("tenant_uid", v.tenant)
	if v.shortened {
		o = append(o, `"is_truncated":true,`...)
	}
	o = v.appendEndpoints(v.appendResult(o.close()))

	switch c {
	case apiActivity:
		o = v.appendAPI(o)
	case httpActivity:
		o = v.appendHTTP(o, a)
	}
	if c != apiActivity && (v.sent != nil || v.received != nil) {
		o = o.open("traffic").value("bytes_out", v.sent).value("bytes_in", v.received).close()
	}
	return append(o.open("unmapped"), v.rest...)
}

func (v *view) appendResult(o object) object {
	switch {
	case v.blocked():
		o = append(o, `"action_id":2,"disposition_id":2,`...)
	case is(v.decision, receipts.DispatchAllowed):
		o = append(o, `"action_id":1,"disposition_id":1,`...)
	default:
		o = append(o, `"action_id":3,"disposition_id":17,`...)
	}
	switch {
	case is(v.outcome, receipts.Completed):
		o = append(o, `"status_id":1,`...)
	case is(v.outcome, receipts.Failed), v.blocked():
		o = append(o, `"status_id":2,`...)
	case is(v.outcome, receipts.Unknown):
		o = append(o, `"status_id":0,`...)
	}
	o = o.value("status_code", v.decision).value("status_detail", v.reason)
	if v.policyDigest != nil {
		o = o.open("policy").value("uid", v.policyDigest).value("version", v.policyVersion).close()
	}
	return o
}

func (v *view) appendEndpoints(o object) object {
	if o = o.open("src_endpoint"); v.client != nil {
		o = o.value("ip", v.client).close()
	} else {
		o = o.value("name", v.node).close()
	}
	if _, host, port := splitOrigin(v.origin); len(host) > 0 || v.connected != nil {
		o = o.open("dst_endpoint").text("hostname", host).value("port", port).value("ip", v.connected).value("svc_name", v.server).close()
	}
	return o
}

func (v *view) appendAPI(o object) object {
	user, operation := v.principal, v.kind
	if v.reviewer != nil {
		user = v.reviewer
	}
	if is(v.kind, receipts.KindReceipt) {
		operation = v.tool
	}
	if o = o.open("actor"); user != nil {
		o = o.open("user").value("name", user).close()
	} else {
		o = append(o, `"app_name":"Waybill",`...)
	}
	if o = o.close().open("api").value("operation", operation); v.server != nil {
		o = o.open("service").value("name", v.server).close()
	}
	return o.close()
}

func (v *view) appendHTTP(o object, a activity) object {
	if o = o.open("http_request"); a != otherActivity {
		o = o.value("http_method", v.method)
	}
	if scheme, host, port := splitOrigin(v.origin); len(host) > 0 {
		o = o.open("url").text("url_string", text(v.origin), text(v.path))
		o = o.text("scheme", scheme).text("hostname", host).value("port", port).value("path", v.path).close()
	}
	if o = o.close(); v.status != nil {
		o = o.open("http_response").value("code", v.status).close()
	}
	return o
}
