package policy_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const bodyClasses = `limits: {json_depth: 4}
bindings:
- {host: a.test, request_body_classes: [deploy, repo, files]}
- {host: b.test, request_body_classes: [files]}
- {host: c.test}
body_classes:
  deploy: {fields: [service, Service, ids]}
  repo: {fields: [path]}
  files: {content_types: [image/*, application/x-ndjson]}`

const jsonType, formType = "application/json", "application/x-www-form-urlencoded"

var bodies = []struct{ contentType, body, refusal string }{
	{jsonType, `{"service":"a","path":{"any":[1,{"thing":2}]}}`, ""},
	{"Application/Vnd.Api+JSON; charset=UTF-8", " {\"\\u0069ds\":[]}\n", ""},
	{"text/html", "", ""},
	{formType, `{"ids":[1]}`, ""},
	{"image/png", "\x89PNG", ""},
	{"application/x-ndjson", "{\"ids\":1}\n{\"path\":2}\n", ""},
	{jsonType, `{"ids":[],"secret":1}`, `field "secret"`},
	{jsonType, `{"ids":{"a":1},"secret":1}`, `field "secret"`},
	{jsonType, `{"IDS":1}`, `field "IDS"`},
	{jsonType, `{"service":1,"Service":2}`, "for one"},
	{jsonType, `{"ids":1,"\u0069ds":2}`, "twice"},
	{jsonType, `{"ids":{"a":1,"a":2}}`, "twice"},
	{jsonType, `{"ids":1}{"ids":2}`, "more follows"},
	{jsonType, `{"ids":1`, "cut short"},
	{jsonType, "{\"ids\":\"\xff\"}", "not valid JSON"},
	{jsonType, `[{"secret":1}]`, "not a JSON object"},
	{jsonType, `"secret"`, "not a JSON object"},
	{jsonType, "\x1f\x8b\x08", "not a JSON object"},
	{jsonType, `{"ids":[[[[1]]]]}`, "json_depth"},
	{jsonType + "; charset=utf-7", `{"ids":1}`, "UTF-8"},
	{jsonType + ", image/png", `{"ids":1}`, "malformed"},
	{"image/png", `{"secret":1}`, `field "secret"`},
	{"image/png", "\ufeff{\"secret\":1}", "byte order mark"},
	{"image/png", "\xff\xfe{\x00}\x00", "UTF-8"},
	{"application/x-ndjson", "{\"ids\":1}\n{\"secret\":2}\n", `field "secret"`},
	{formType, `{"ids":"&secret=1"}`, "labelled"},
	{"multipart/form-data; boundary=x", `{"ids":1}`, "labelled"},
	{"text/plain", "secret", `add "text/plain"`},
	{"", "secret", "no class has its type"},
}

func TestBodyClasses(t *testing.T) {
	p := parse(t, bodyClasses)
	mixed, files, open := p.Bindings[0], p.Bindings[1], p.Bindings[2]
	for _, c := range bodies {
		refusal := mixed.CheckBody(c.contentType, []byte(c.body))
		if (refusal == nil) != (c.refusal == "") || refusal != nil && !strings.Contains(refusal.Hint, c.refusal) {
			t.Errorf("%s %q: got %v, want %q", c.contentType, c.body, refusal, c.refusal)
		}
		if refusal := open.CheckBody(c.contentType, []byte(c.body)); refusal != nil {
			t.Errorf("a binding with no classes refused %q", c.body)
		}
	}
	if !mixed.BodyNeedsReading("image/png") || files.BodyNeedsReading("image/png") || !files.BodyNeedsReading("text/plain") || open.BodyNeedsReading(jsonType) {
		t.Error("only a body that its type alone admits may go unread")
	}
	if files.CheckBody(jsonType, []byte("{}")) == nil {
		t.Error("JSON passed a binding whose classes have no fields")
	}
	zipped, twoTypes := http.Header{"Content-Encoding": {"identity", "gzip"}}, http.Header{"Content-Type": {"image/png", jsonType}}
	if mixed.CheckBodyHeaders(zipped) == nil || files.CheckBodyHeaders(twoTypes) == nil {
		t.Error("headers that change a body's reading passed")
	}
	if files.CheckBodyHeaders(zipped) != nil || mixed.CheckBodyHeaders(http.Header{"Content-Type": {jsonType}}) != nil {
		t.Error("harmless headers were refused")
	}
}

func FuzzBody(f *testing.F) {
	for _, c := range bodies {
		f.Add(c.contentType, []byte(c.body))
	}
	b := parse(f, bodyClasses).Bindings[0]
	f.Fuzz(func(t *testing.T, contentType string, body []byte) {
		var object map[string]jsontext.Value
		if b.CheckBody(contentType, body) != nil || json.Unmarshal(body, &object, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) != nil {
			return
		}
		for name := range object {
			if b.CheckFields([]string{name}) != nil {
				t.Fatalf("%q passed as %q with the field %q", body, contentType, name)
			}
		}
	})
}
