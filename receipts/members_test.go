package receipts

import (
	"maps"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

func FuzzMembers(f *testing.F) {
	f.Add(`{"v":1,"tool":"a\\\",\"b","list":["}",{"x":[1]}],"last":true}`)
	f.Add(`{}`)
	f.Add(`{"a`)
	f.Fuzz(func(t *testing.T, text string) {
		for range (Entry{JSON: []byte(text)}).Members() { // Anything at all must end without a panic.
		}
		var want map[string]jsontext.Value
		compact := jsontext.Value(text)
		if compact.Format() != nil || json.Unmarshal(compact, &want) != nil {
			return
		}
		got := map[string]jsontext.Value{}
		for name, value := range (Entry{JSON: compact}).Members() {
			plain, _ := jsontext.AppendUnquote(nil, `"`+string(name)+`"`)
			got[string(plain)] = value
		}
		if !maps.EqualFunc(got, want, func(a, b jsontext.Value) bool { return string(a) == string(b) }) {
			t.Errorf("members of %s: %s", compact, got)
		}
	})
}
