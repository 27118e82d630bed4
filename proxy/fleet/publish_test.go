package fleet

import "testing"

func TestWhichRecordsAreShared(t *testing.T) {
	for record, want := range map[string]bool{
		`{"kind":"receipt","host":"a.test"}`:                          false,
		`{"kind":"receipt","path":"\"run_id\":"}`:                     false,
		`{"kind":"dns_refusal","run_id":"r"}`:                         true,
		`{"kind":"receipt","run_seq":10000,"run_id":"r"}`:             true,
		`{"kind":"receipt","run_seq":10001,"run_id":"r"}`:             false,
		`{"kind":"receipt","run_seq":10001,"run_id":"r","tool":"ls"}`: true,
	} {
		if shared([]byte(record)) != want {
			t.Errorf("%s should be shared: %v", record, want)
		}
	}
}
