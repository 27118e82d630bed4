package export

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/receipts/export/sink"
)

func proven(t testing.TB, r receipts.Record) receipts.Proven {
	r.V, r.ID, r.Index, r.Node, r.Time = 1, "abc", 7, "node", time.UnixMilli(1893456000123).UTC()
	line, err := json.Marshal(r, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		t.Fatal(err)
	}
	return receipts.Proven{Entry: receipts.Entry{Index: 7, JSON: line}, Path: make([]tlog.Hash, 20), Checkpoint: &receipts.Checkpoint{Note: strings.Repeat("n", 220)}}
}

func ocsf(t *testing.T, r receipts.Record) string {
	return string(new(encoder).encode(0, proven(t, r).Entry, math.MaxInt, slices.Clip).json)
}

var request = receipts.Record{
	Kind: receipts.KindReceipt, RunID: "run", Principal: "ci", Tenant: "blue", ClientAddress: netip.MustParseAddr("192.0.2.1"),
	Server: "files", PolicyVersion: "p-1", PolicyDigest: "sha256:00", RequestedOrigin: "https://[2001:db8::1]:443",
	ConnectedAddress: netip.MustParseAddr("2001:db8::1"), Method: "PUT", Path: "/v2/", Status: 201, BytesSent: new(int64(5)), BytesReceived: new(int64(0)),
	BoundaryResult: receipts.BoundaryPass, Decision: receipts.DispatchAllowed, Outcome: receipts.Completed,
}

func TestARequestIsHTTPActivity(t *testing.T) {
	want := `{"class_uid":4002,"category_uid":4,"activity_id":7,"type_uid":400207,"severity_id":1,"time":1893456000123,` +
		`"metadata":{"version":"1.8.0","product":{"name":"Waybill","vendor_name":"Waybill"},"profiles":["security_control"],` +
		`"uid":"abc","sequence":7,"event_code":"receipt","log_name":"node","correlation_uid":"run","tenant_uid":"blue"},` +
		`"action_id":1,"disposition_id":1,"status_id":1,"status_code":"dispatch_allowed","policy":{"uid":"sha256:00","version":"p-1"},` +
		`"src_endpoint":{"ip":"192.0.2.1"},"dst_endpoint":{"hostname":"2001:db8::1","port":443,"ip":"2001:db8::1","svc_name":"files"},` +
		`"http_request":{"http_method":"PUT","url":{"url_string":"https://[2001:db8::1]:443/v2/","scheme":"https","hostname":"2001:db8::1","port":443,"path":"/v2/"}},` +
		`"http_response":{"code":201},"traffic":{"bytes_out":5,"bytes_in":0},` +
		`"unmapped":{"v":1,"principal":"ci","server":"files","policy_version":"p-1","requested_origin":"https://[2001:db8::1]:443",` +
		`"method":"PUT","path":"/v2/","status":201,"bytes_sent":5,"bytes_received":0,"boundary_result":"pass","outcome":"completed","signed_record":"TOKEN"}}`
	got := new(encoder).encode(0, proven(t, request).Entry, math.MaxInt, func(dst []byte) []byte { return append(dst, "TOKEN"...) })
	if string(got.json) != want {
		t.Errorf("got  %s\nwant %s", got.json, want)
	}
}

func TestEachKindOfRecordHasItsClass(t *testing.T) {
	const receipt = receipts.KindReceipt
	for _, test := range []struct {
		record receipts.Record
		want   []string
	}{
		{receipts.Record{Kind: receipts.KindIntent, Method: "GET", Tool: "t"}, []string{`"type_uid":400101`}},
		{receipts.Record{Kind: receipt, Method: "CONNECT", Outcome: receipts.Completed}, []string{`"type_uid":400102`, `"status_id":1`}},
		{receipts.Record{Kind: receipt, Outcome: receipts.Failed}, []string{`"type_uid":400104`, `"severity_id":2`, `"status_id":2`}},
		{receipts.Record{Kind: receipt, Outcome: receipts.Blocked}, []string{`"type_uid":400105`, `"severity_id":3`, `"action_id":2,"disposition_id":2`}},
		{receipts.Record{Kind: receipts.KindDenialsCounted, Count: 9, Outcome: receipts.Blocked}, []string{`"type_uid":400105`, `"count":9`, `"action_id":2`}},
		{receipts.Record{Kind: receipt, Method: "PURGE", Outcome: receipts.Unknown}, []string{`"type_uid":400299,"activity_name":"PURGE"`, `"status_id":0`, `"http_request":{}`}},
		{receipts.Record{Kind: receipt, Method: "GET", Reason: "pin_mismatch", Outcome: receipts.Blocked}, []string{`"type_uid":400203`, `"severity_id":4`}},
		{receipts.Record{Kind: receipt, Method: "POST", Tool: "t", Server: "s", Principal: "p"},
			[]string{`"type_uid":600399`, `"actor":{"user":{"name":"p"}},"api":{"operation":"t","service":{"name":"s"}}`}},
		{receipts.Record{Kind: "review_decision", Tool: "t", Principal: "p", Reviewer: "r"}, []string{`"actor":{"user":{"name":"r"}},"api":{"operation":"review_decision"}`}},
		{receipts.Record{Kind: receipts.KindRetention}, []string{`"src_endpoint":{"name":"node"},"actor":{"app_name":"Waybill"}`, `"action_id":3,"disposition_id":17`}},
	} {
		for _, want := range test.want {
			if got := ocsf(t, test.record); !strings.Contains(got, want) {
				t.Errorf("%s is not in %s", want, got)
			}
		}
	}
}

func TestWhatAnAgentShapesIsTextSoThatItCannotBreakAMapping(t *testing.T) {
	got := ocsf(t, receipts.Record{
		Kind:            receipts.KindReceipt,
		ArgumentBinding: &receipts.ArgumentBinding{Transformations: []receipts.Transformation{{Input: jsontext.Value(`{"signed_record":1}`)}}},
		CapabilityCheck: &receipts.CapabilityCheck{ManifestID: "m"},
	})
	if !strings.Contains(got, `"argument_binding_receipt":"{`) || !strings.Contains(got, `"capability_check":{"manifest_id":"m"`) {
		t.Error(got)
	}
}

func FuzzEvent(f *testing.F) {
	f.Add("https://a.test:443", "GET", "/v2/", "")
	f.Add(`a":"`, "P\\", "\xff\n", "=1+1")
	f.Add("://:007", "", `\`, "a;@b")
	f.Add("[\\]:\\", "GET", "", "\t")
	f.Fuzz(func(t *testing.T, origin, method, path, tool string) {
		p := proven(t, receipts.Record{Kind: receipts.KindReceipt, RequestedOrigin: origin, Method: method, Path: path, Tool: tool})
		e := new(encoder).encode(0, p.Entry, math.MaxInt, p.AppendToken)
		var got struct {
			Unmapped struct {
				Tool string `json:"tool"`
			} `json:"unmapped"`
		}
		if err := json.Unmarshal(e.json, &got); err != nil || got.Unmapped.Tool != string([]rune(tool)) || bytes.ContainsAny(e.json, "\r\n") {
			t.Fatalf("%s: %v", e.json, err)
		}
		if plain, err := jsontext.AppendUnquote(nil, appendAsString(nil, e.json)); err != nil || !bytes.Equal(plain, e.json) {
			t.Fatalf("as a string, %s becomes %s: %v", e.json, plain, err)
		}

		var sheet bytes.Buffer
		if err := WriteCSV(&sheet, func(yield func(receipts.Proven, error) bool) { yield(p, nil) }); err != nil {
			t.Fatal(err)
		}
		rows, err := csv.NewReader(&sheet).ReadAll()
		if err != nil || len(rows) != 2 {
			t.Fatalf("%q: %v", rows, err)
		}
		for _, field := range rows[1] {
			for _, cell := range strings.FieldsFunc(field, func(r rune) bool { return strings.ContainsRune(";\t\r\n", r) }) {
				if strings.IndexAny(strings.TrimLeft(cell, ` "`), "=+-@") == 0 {
					t.Fatalf("%q holds a formula", field)
				}
			}
		}
	})
}

func TestCellsAreInert(t *testing.T) {
	for text, want := range map[string]string{
		"": "", "release.inspect": "release.inspect", "a-b=c": "a-b=c", "41": "41", "1.5": "1.5", "192.0.2.1": "192.0.2.1", "héllo, \"x\"\ny": "héllo, \"x\"\ny",
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", " =1": "' =1", "＝1": "'＝1", "\tx": "'\tx", "\r=1": "'\r'=1",
		"a;=1": "a;'=1", "a\n\n=1": "a\n\n'=1", "007": "'007", "1e5": "'1e5", "12345678901234567890": "'12345678901234567890", "\x1b[2J": `\u001b[2J`,
	} {
		if got := inert(text); got != want {
			t.Errorf("%q becomes %q, want %q", text, got, want)
		}
	}
}

func TestBackoffIsCappedAndRetryAfterIsHeard(t *testing.T) {
	d := &delivery{feed: &feed{config: sink.Defaults(sink.File)}, sender: new(file)}
	var waits []time.Duration
	for range 100 {
		waits = append(waits, d.retreat(errors.New("down")))
		if waits[len(waits)-1] > 10*time.Second || waits[0] > 100*time.Millisecond || len(waits) > 10 && waits[len(waits)-1] < 5*time.Second {
			t.Fatal(waits)
		}
	}
	for header, want := range map[string]time.Duration{"30": 30 * time.Second, "86400": time.Minute, "Fri, 01 Jan 2100 00:00:00 GMT": time.Minute} {
		if got := d.retreat(fmt.Errorf("%w", &busyError{errors.New("busy"), retryAfter(header)})); got != want {
			t.Errorf("Retry-After: %s gives %s", header, got)
		}
	}
}

func BenchmarkEncode(b *testing.B) {
	batch, e := []receipts.Proven{proven(b, request)}, new(encoder)
	b.ReportAllocs()
	for b.Loop() {
		e.records(batch)
	}
}
