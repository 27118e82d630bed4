package manifest

import (
	"reflect"
	"strings"
	"testing"

	"github.com/waybill-proxy/waybill/proxy/mcp"
)

// A page that is known by its bytes is the page that a fresh reading would give.
func FuzzKnownPage(f *testing.F) {
	for _, rest := range []string{
		`"id":@,"result":{"tools":[{"name":"a"},{"name":"a"},{"name":"b"}],"nextCursor":"1"}}`, `"result":{"tools":[{"name":@}]},"id":@}`,
		`"result":{"tools":[],"nextCursor":@},"id":"waybill-1"}`, `"id":@,"error":{}}`, `"method":"ping"}`,
	} {
		f.Add(`{"jsonrpc":"2.0",` + rest)
	}
	f.Fuzz(func(t *testing.T, template string) {
		known := newCatalogue()
		for _, name := range []string{"waybill-1", "waybill-2"} {
			id := mcp.Quote(name)
			message := []byte(strings.ReplaceAll(template, "@", string(id)))
			got, _ := known.page(message, id)
			if want, _ := newCatalogue().page(message, id); !reflect.DeepEqual(got, want) {
				t.Fatalf("%s is known as %+v, and reads as %+v", message, got, want)
			}
		}
	})
}
