package mcp

import (
	"bytes"
	"encoding/json"
	"net/http"
	"regexp"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

// A client that ignores case and lets the last name win reads what Waybill read.
func FuzzParseServer(f *testing.F) {
	for _, rest := range []string{
		`"id":1,"result":{"tools":[{"name":"a"}]}}`, `"id":"a","result":{"tools":[],"toolſ":[1]}}`, `"id":1,"result":{},"Result":{"tools":[1]}}`,
		`"id":1,"result":{"t\u006fols":[1]}}`, `"method":"ping","id":2}`, `"id":null,"error":{"code":1}}`, `"id":1,"result":{"task":{"taskId":"t"}}}`,
	} {
		f.Add(`{"jsonrpc":"2.0",` + rest)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		m, err := ParseServer([]byte(raw))
		if err != nil {
			return
		}
		var loose struct {
			Method     Method
			ID, Result json.RawMessage
		}
		var result struct{ Tools, IsError json.RawMessage }
		if err := json.Unmarshal([]byte(raw), &loose); err != nil {
			t.Fatalf("accepted %q: %v", raw, err)
		}
		_ = json.Unmarshal(loose.Result, &result) // a result that is not an object has no members
		if (loose.Method == "") != (m.Method == "") || m.ID != nil && string(loose.ID) != string(m.ID) ||
			string(result.Tools) != string(m.Result.Get("tools")) || (string(result.IsError) == "true") != m.AsResult().IsError {
			t.Fatalf("%q is read in two ways", raw)
		}
	})
}

func FuzzFind(f *testing.F) {
	for _, seed := range []string{`{"name":"a"}`, `{"name":1,"Name":2}`, `{"NAME":1}`, `{"n\u0061me":{"name":0}, "b":[]}`, `{"name":1,"name":2}`, `["name"]`, `{"name":`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		found := Find(jsontext.Value(raw), "name")
		var loose struct{ Name json.RawMessage }
		if found != nil && (json.Unmarshal([]byte(raw), &loose) != nil || string(loose.Name) != string(found)) {
			t.Errorf("found %s in %q, where another reader finds %s", found, raw, loose.Name)
		}
		if members, err := ParseObject(jsontext.Value(raw)); err == nil && string(members.Get("name")) != string(found) {
			t.Errorf("found %s in %q, whose member is %s", found, raw, members.Get("name"))
		}
	})
}

// The headers that Waybill writes are printable, and agree with their arguments and no others.
func FuzzParamHeaders(f *testing.F) {
	tool, err := ParseTool(jsontext.Value(`{"name":"a","inputSchema":{"properties":{"o":{"properties":{"a":{"x-mcp-header":"A"}}}}}}`))
	if err != nil {
		f.Fatal(err)
	}
	for _, seed := range []string{`"a"`, `" a\r\nb"`, `"=?base64?YQ==?="`, `"é"`, `1.50`, `true`, `null`, `[]`} {
		f.Add(seed, "a")
	}
	f.Fuzz(func(t *testing.T, argument, other string) {
		if _, err := Canonical(jsontext.Value(argument)); err != nil {
			return
		}
		h, arguments := http.Header{}, jsontext.Value(`{"o":{"a":`+argument+`}}`)
		tool.SetParamHeaders(h, Revisions[0], arguments)
		value := h.Get(HeaderParam + "A")
		if err := tool.CheckParamHeaders(h, arguments); err != nil || !printable.MatchString(value) {
			t.Fatalf("%s gave %q: %v", argument, value, err)
		}
		text, isText := Text(bytes.TrimSpace([]byte(argument)))
		quoted, err := jsontext.AppendQuote(nil, other)
		if agrees := tool.CheckParamHeaders(h, jsontext.Value(`{"o":{"a":`+string(quoted)+`}}`)) == nil; isText && err == nil && agrees != (text == other) {
			t.Fatalf("the header %q and the argument %q agree: %t", value, other, agrees)
		}
	})
}

var printable = regexp.MustCompile(`^([!-~]([ -~]*[!-~])?)?$`)
