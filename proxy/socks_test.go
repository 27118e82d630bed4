package proxy

import (
	"io"
	"strings"
	"testing"

	"github.com/waybill-proxy/waybill/proxy/policy"
)

func FuzzSOCKS(f *testing.F) {
	const named = "\x05\x01\x02" + "\x01\x01u\x03tok" + "\x05\x01\x00\x03\x07A.test.\x00\x16"
	if got, err := readSOCKS(strings.NewReader(named), io.Discard); err != nil || got != (socksRequest{"tok", "a.test", 22}) {
		f.Fatalf("got %v, %v", got, err)
	}
	f.Add(named)
	f.Add("\x05\x01\x00" + "\x05\x01\x00\x01\xc0\x00\x02\x01\x01\xbb")
	f.Add("\x05\x01\x00" + "\x05\x03\x00\x04" + strings.Repeat("\x20", 18))
	f.Fuzz(func(t *testing.T, sent string) {
		request, err := readSOCKS(strings.NewReader(sent), io.Discard)
		if err != nil {
			return
		}
		if again, err := policy.ParseHost(string(request.host)); err != nil || again != request.host || request.port == 0 {
			t.Errorf("accepted %q port %d", request.host, request.port)
		}
	})
}
