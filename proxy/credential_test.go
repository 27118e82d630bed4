package proxy

import (
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
)

// pieces gives one piece, at most, for each read.
type pieces []string

func (p *pieces) Read(b []byte) (int, error) {
	if len(*p) == 0 {
		return 0, io.EOF
	}
	n := copy(b, (*p)[0])
	if (*p)[0] = (*p)[0][n:]; (*p)[0] == "" {
		*p = (*p)[1:]
	}
	return n, nil
}

func maskedReader(secret string, source pieces) io.Reader {
	resp := &http.Response{Body: io.NopCloser(&source)}
	maskResponse(resp, secret)
	return resp.Body
}

func TestMaskDoesNotDependOnHowTheBodyIsSplit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func(n int) (s string) {
		for range n {
			s += string(rune('a' + random.IntN(2)))
		}
		return s
	}
	for range 5000 {
		secret := word(1 + random.IntN(5))
		var source pieces
		for range random.IntN(8) {
			source = append(source, word(1+random.IntN(6)))
		}
		whole := strings.Join(source, "")
		got, err := io.ReadAll(maskedReader(secret, source))
		if want := masked(whole, secret); err != nil || string(got) != want {
			t.Fatalf("%q in %q: got %q, %v; want %q", secret, whole, got, err, want)
		}
	}
}

func TestMaskDoesNotHoldAnEventBack(t *testing.T) {
	buffer := make([]byte, 100)
	n, _ := maskedReader("hunter2", pieces{"data: hunter2\n\n", "more"}).Read(buffer)
	if got := string(buffer[:n]); got != "data: *******\n\n" {
		t.Errorf("got %q", got)
	}
}

func FuzzMask(f *testing.F) {
	f.Add("aab", "aa|aab|a|ab|aa")
	f.Add("a*", "a|a*|*")
	f.Fuzz(func(t *testing.T, secret, split string) {
		if secret == "" {
			return
		}
		source := strings.Split(split, "|")
		want := masked(strings.Join(source, ""), secret)
		if got, err := io.ReadAll(maskedReader(secret, source)); err != nil || string(got) != want {
			t.Errorf("%q in %q: got %q, %v; want %q", secret, split, got, err, want)
		}
	})
}
