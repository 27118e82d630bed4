package mcp

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

func call(params string) string {
	return `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":` + params + `}`
}

var ambiguous = map[string]string{
	"a name twice":                  call(`{"name":"a","name":"b"}`),
	"a name twice, once escaped":    call(`{"name":"a","n\u0061me":"b"}`),
	"name and Name":                 call(`{"name":"a","Name":"b"}`),
	"Arguments alone":               call(`{"name":"a","Arguments":{"x":1}}`),
	"a long s that folds to s":      call(`{"name":"a","arguments":{"ids":1,"id\u017f":2}}`),
	"a Kelvin sign that folds to k": call(`{"name":"a","arguments":{"o":[{"key":1,"\u212aey":2}]}}`),
	"an unknown parameter":          call(`{"name":"a","args":{}}`),
	"positional parameters":         call(`["a",{}]`),
	"arguments in a string":         call(`{"name":"a","arguments":"{}"}`),
	"a name that is not a string":   call(`{"name":["a"]}`),
	"half a surrogate pair":         call(`{"name":"a\ud800"}`),
	"invalid UTF-8":                 call("{\"name\":\"a\xff\"}"),
	"too deep":                      call(`{"name":"a","arguments":{"x":` + strings.Repeat("[", 14) + strings.Repeat("]", 14) + `}}`),
	"a second message":              `{"jsonrpc":"2.0","id":1,"method":"ping"}` + call(`{"name":"a"}`),
	"a batch":                       ` [` + call(`{"name":"a"}`) + `]`,
	"a byte order mark":             "\ufeff" + call(`{"name":"a"}`),
	"a call with no id":             `{"jsonrpc":"2.0","method":"tools/call","params":{"name":"a"}}`,
	"a null id":                     `{"jsonrpc":"2.0","id":null,"method":"ping"}`,
	"a fractional id":               `{"jsonrpc":"2.0","id":1.5,"method":"ping"}`,
	"Method in a response":          `{"jsonrpc":"2.0","id":1,"result":{},"Method":"tools/call"}`,
	"a method and a result":         `{"jsonrpc":"2.0","id":1,"result":{},"method":"ping"}`,
	"URI beside a list":             `{"jsonrpc":"2.0","id":1,"method":"resources/list","params":{"URI":"a"}}`,
	"another JSON-RPC":              `{"jsonrpc":"1.0","id":1,"method":"ping"}`,
	"nothing":                       ``,
}

func TestParseClientRefusesWhatTwoReadersCouldDisagreeOn(t *testing.T) {
	for name, raw := range ambiguous {
		if _, err := ParseClient([]byte(raw), 16); err == nil {
			t.Errorf("%s: accepted %s", name, raw)
		}
	}
}

func TestParseClientKeepsEveryByte(t *testing.T) {
	arguments := `{"n": 9007199254740993, "x":` + strings.Repeat("[", 13) + strings.Repeat("]", 13) + `}`
	m, err := ParseClient([]byte(`{"params" : {"_meta":{"k":"v"}, "arguments": `+arguments+` ,"name":"\u0061"},
		"method":"tools\/call","id": 9007199254740993 ,"jsonrpc":"2.0"}`+"\r\n"), 16)
	if err != nil {
		t.Fatal(err)
	}
	if m.Method != ToolsCall || m.Subject() != "a" || string(m.ID) != "9007199254740993" || m.Meta.Text("k") != "v" || string(m.Params.Get("arguments")) != arguments {
		t.Errorf("read %+v", m)
	}
}

// The standard library ignores case and lets the last name win.
func FuzzParseClient(f *testing.F) {
	f.Add(call(`{"name":"a","arguments":{"x":1}}`))
	for _, raw := range ambiguous {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		m, err := ParseClient([]byte(raw), 16)
		if err != nil {
			return
		}
		var loose struct {
			Method Method
			Params struct{ Name, URI, Arguments json.RawMessage }
		}
		if err := json.Unmarshal([]byte(raw), &loose); err != nil {
			t.Fatalf("accepted %q: %v", raw, err)
		}
		p := loose.Params
		if loose.Method != m.Method || string(p.Name) != string(m.Params.Get("name")) ||
			string(p.URI) != string(m.Params.Get("uri")) || string(p.Arguments) != string(m.Params.Get("arguments")) {
			t.Fatalf("%q is read in two ways", raw)
		}
	})
}

func TestResultKinds(t *testing.T) {
	for body, want := range map[string]Result{
		`"result":{"content":[{"type":"text","text":"cut \ud83d"}]}`: {Kind: Final},
		`"result":{"isError":true}`:                                  {Kind: Final, IsError: true},
		`"error":{"code":-1,"message":""}`:                           {Kind: RPCError},
		`"result":{"resultType":"input_required"}`:                   {Kind: InputRequired},
		`"result":{"resultType":"task","taskId":"t"}`:                {Kind: TaskHandle, TaskID: "t"},
		`"result":{"task":{"taskId":"t"}}`:                           {Kind: TaskHandle, TaskID: "t"},
	} {
		m, err := ParseServer([]byte(`{"jsonrpc":"2.0","id":"\u0061",` + body + `}`))
		if err != nil || !m.Answers(Quote("a")) {
			t.Fatalf("%s: %v", body, err)
		}
		if got := m.AsResult(); got.Kind != want.Kind || got.IsError != want.IsError || got.TaskID != want.TaskID {
			t.Errorf("%s: %+v", body, got)
		}
	}
	for _, body := range []string{`"result":{"Tools":[]}`, `"result":{"tools":[],"tools":[]}`, `"error":{},"Result":{}`} {
		if _, err := ParseServer([]byte(`{"jsonrpc":"2.0","id":1,` + body + `}`)); err == nil {
			t.Errorf("accepted %s", body)
		}
	}
}

func TestCheckHeaders(t *testing.T) {
	legacy := call(`{"name":"é"}`)
	modern := call(`{"name":"é","_meta":{"` + MetaRevision + `":"2026-07-28"}}`)
	for _, c := range []struct {
		body     string
		header   http.Header
		revision Revision
		err      error
	}{
		{legacy, nil, Revision20250326, nil},
		{legacy, http.Header{HeaderRevision: {"2025-11-25"}, HeaderName: {"other"}}, "", ErrHeaderMismatch},
		{legacy, http.Header{HeaderMethod: {"ping"}}, "", ErrHeaderMismatch},
		{legacy, http.Header{HeaderSession: {"a", "b"}}, "", ErrHeaderMismatch},
		{legacy, http.Header{HeaderRevision: {"2099-01-01"}}, "", ErrUnknownRevision},
		{modern, http.Header{HeaderRevision: {"2026-07-28"}, HeaderMethod: {"tools/call"}, HeaderName: {"=?base64?w6k=?="}}, Revision20260728, nil},
		{modern, http.Header{HeaderRevision: {"2026-07-28"}, HeaderMethod: {"tools/call"}}, "", ErrHeaderMismatch},
		{modern, http.Header{HeaderRevision: {"2025-11-25"}}, "", ErrHeaderMismatch},
	} {
		m, _ := ParseClient([]byte(c.body), 16)
		if revision, err := CheckHeaders(c.header, m); revision != c.revision || !errors.Is(err, c.err) {
			t.Errorf("%v: %q, %v", c.header, revision, err)
		}
	}
}

func TestParamHeadersMirrorArguments(t *testing.T) {
	tool, err := ParseTool(jsontext.Value(`{"name":"a","inputSchema":{"properties":{
		"region":{"x-mcp-header":"Region"},"gone":{"x-mcp-header":"Gone"},"o":{"properties":{"n":{"x-mcp-header":"n"}}}}}}`))
	if err != nil {
		t.Fatal(err)
	}
	arguments := jsontext.Value(`{"region":" é","gone":null,"o":{"n":9007199254740993}}`)
	h := http.Header{"Mcp-Param-Gone": {"x"}, "Mcp-Param-Other": {"kept"}}
	if tool.CheckParamHeaders(h, arguments) == nil {
		t.Error("a header for a null argument was accepted")
	}
	tool.SetParamHeaders(h, Revision20260728, arguments)
	if len(h) != 3 || h.Get("Mcp-Param-Region") != "=?base64?IMOp?=" || h.Get("Mcp-Param-N") != "9007199254740993" || h.Get("Mcp-Param-Other") != "kept" {
		t.Errorf("headers: %v", h)
	}
	for value, agrees := range map[string]bool{"9007199254740993.0": true, "9007199254740992": false} {
		if h.Set("Mcp-Param-N", value); (tool.CheckParamHeaders(h, arguments) == nil) != agrees {
			t.Errorf("Mcp-Param-N: %s: agreement is not %v", value, agrees)
		}
	}
}
