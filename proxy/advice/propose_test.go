package advice_test

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/waybill-proxy/waybill/proxy/advice"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/receipts"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

const (
	oldPin = "sha256/47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU="
	newPin = "sha256/LCa0a2j/xo/5m0U8HTBBNBNCLXBkg7+g+YpeiGJm564="
)

func parse(t testing.TB, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse([]byte(text), ".")
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return p
}

type option func(*receipts.Record)

// receipt records "METHOD ORIGIN" from loopback, denied for reason if there is one.
func receipt(request string, reason receipts.Reason, options ...option) *receipts.Record {
	method, origin, _ := strings.Cut(request, " ")
	r := &receipts.Record{
		Kind: receipts.KindReceipt, ID: "r1", Method: method, RequestedOrigin: origin, Reason: reason,
		Principal: "local", ClientAddress: netip.MustParseAddr("127.0.0.1"), BoundaryResult: receipts.BoundaryBlocked,
	}
	if reason == "" {
		r.BoundaryResult, r.Status = receipts.BoundaryPass, 200
	}
	for _, o := range options {
		o(r)
	}
	return r
}

func path(p string) option { return func(r *receipts.Record) { r.Path = p } }
func key(p string) option  { return func(r *receipts.Record) { r.TLSSPKISHA256 = p } }
func at(addr string) option {
	return func(r *receipts.Record) { r.ResolvedAddresses = []netip.Addr{netip.MustParseAddr(addr)} }
}
func redirect(status int, to string, hop int) option {
	return func(r *receipts.Record) { r.Status, r.ProposedOrigin, r.RedirectsObserved = status, to, &hop }
}

var (
	unbound = receipt("CONNECT https://new.test:443", "no_binding")
	put     = receipt("PUT https://a.test:443", "method_not_allowed")
	moved   = receipt("GET https://a.test:443", "redirect_not_allowed", redirect(302, "https://a.test:443", 1))
	expired = receipt("GET https://a.test:443", "binding_expired")
)

// In each text, «…» is what the edit adds and ‹…› is what it removes.
var edits = []struct {
	denial *receipts.Record
	text   string
}{
	{unbound, "«bindings:\n  - host: new.test\n»"},
	{unbound, "# only a comment«\n\nbindings:\n  - host: new.test»\n"},
	{unbound, "route: r«\n\nbindings:\n  - host: new.test\n»"},
	{unbound, "bindings:\n  # - host: example\n  #   port: 1«\n  - host: new.test»\n\n# next\nroute: r\n"},
	{unbound, "bindings:‹ []› # none yet«\n  - host: new.test»\nroute: r\n"},
	{unbound, "bindings:\n- host: a.test # ours\n  methods: [\n    GET, # why ]\n  ]«\n- host: new.test»\n# classes\nbody_classes: {}\n"},
	{unbound, "bindings:\n    -   host: a.test\n        mcp:\n          tools:\n            t:«\n    - host: new.test»\nroute: r\n"},
	{unbound, "bindings: [{host: bücher.test}«, {host: new.test}»] # flow\n"},
	{unbound, `{"route": "r"«, bindings: [{host: new.test}]»}`},
	{receipt("POST http://new.test:81", "no_binding"), "bindings:\n  - {host: a.test}«\n  - host: new.test\n    scheme: http\n    port: 81\n    methods: [POST]»\n"},
	{receipt("CONNECT tcp://[fd00::1]:22", "no_binding"), "bindings:«\n  - host: \"fd00::1\"\n    scheme: tcp\n    port: 22\n    allowed_ip_ranges: [\"fd00::1/128\"]»\n"},
	{put, "bindings:\n  - host: a.test # ours\n    binding_version: ‹9›«10» # reviewed\n    methods: ['GET'«, PUT»]   # read only\n"},
	{put, "bindings:\n  - host: a.test\n    methods:\n      - GET # read«\n      - PUT»\n    # - POST\n"},
	{put, "bindings:\n  - {host: a.test, methods: ‹GET›«[GET, PUT]»}\n"},
	{put, "bindings:\n  - {host: b.test, methods: &read [GET]}\n  - {host: a.test, methods: ‹*read›«[GET, PUT]»}\n"},
	{put, "bindings:\n  - &base {host: b.test, methods: [GET]}\n  - <<: *base\n    host: a.test«\n    methods: [GET, PUT]»\n"},
	{receipt("GET https://x.a.test:443", "path_not_allowed", path("/v3/")), "bindings:\n  - {host: \"*.a.test\", paths: [/v2/«, /v3/»]}\n"},
	{receipt("GET https://a.test:443", "path_not_allowed", path("/x],port:1")), "bindings:\n  - {host: a.test, paths: [/v2/«, \"/x],port:1\"»]}\n"},
	{receipt("GET https://a.test:443", "address_not_allowed", at("10.0.0.7")), "bindings:\n  - host: a.test«\n    allowed_ip_ranges: [10.0.0.7/32]»\n  - host: b.test\n"},
	{receipt("GET https://a.test:443", "pin_mismatch", key(newPin)), "bindings:\n  - {host: a.test, tls_spki_sha256: [\"" + oldPin + "\"«, \"" + newPin + "\"»]}\n"},
	{expired, "bindings:\n  - host: a.test\n    expires_at: ‹2029-01-01›«2030-01-31T00:00:00Z» # yearly\n"},
	{expired, "bindings:\n  - {host: a.test, expires_at: ‹\"2029-01-01\"›«2030-01-31T00:00:00Z»}\n"},
	{moved, "bindings:\n  - host: a.test\n    redirects: ‹deny›«{allow: [/]}» # strict\n"},
	{moved, "bindings:\n  - host: a.test\n    redirects:\n      allow: [/v2/«, /»]\n      max_hops: 1\n"},
	{receipt("GET https://a.test:443", "redirect_not_allowed", redirect(302, "https://cdn.test:443", 1)),
		"bindings:\n  - host: a.test«\n    redirects: {allow: [\"https://cdn.test/\"]}\n  - host: cdn.test»\n"},
}

func sides(text string) (before, after string) {
	cut := func(open, end, otherOpen, otherEnd string) string {
		rest, kept := strings.NewReplacer(otherOpen, "", otherEnd, "").Replace(text), ""
		for {
			head, tail, found := strings.Cut(rest, open)
			if kept += head; !found {
				return kept
			}
			_, rest, _ = strings.Cut(tail, end)
		}
	}
	return cut("«", "»", "‹", "›"), cut("‹", "›", "«", "»")
}

func TestAnEditChangesOnlyWhatItMust(t *testing.T) {
	for _, c := range edits {
		for _, newline := range []string{"\n", "\r\n"} {
			before, after := sides(strings.ReplaceAll(c.text, "\n", newline))
			if !strings.Contains(before, newline) && newline != "\n" {
				continue
			}
			edit, err := advice.Propose(parse(t, before), c.denial, advice.Choices{Now: now})
			if err != nil {
				t.Errorf("%q: %v", before, err)
				continue
			}
			if got := string(edit.Policy().Source); got != after {
				t.Errorf("got  %q\nwant %q", got, after)
			}
			if _, err := advice.Propose(edit.Policy(), c.denial, advice.Choices{Now: now}); !errors.Is(err, advice.ErrCovered) {
				t.Errorf("%q does not cover its denial: %v", after, err)
			}
		}
	}
}

func TestWhatIsLeftToAPerson(t *testing.T) {
	p := parse(t, `bindings:
- {host: a.test, methods: &read [GET], paths: /v2/}
- {host: b.test, methods: *read}`)
	for want, r := range map[string]*receipts.Record{
		"shares a YAML anchor":    put,
		"not the receipt":         receipt("GET https://a.test:443", ""),
		"does not hold the path":  receipt("GET https://a.test:443", "path_not_allowed"),
		"dot segment":             receipt("GET https://a.test:443", "path_not_allowed", path("/v2/../x")),
		"grant it by hand":        receipt("GET https://a.test:443", "role_required"),
		"no edit of a binding":    receipt("GET https://a.test:443", "halt"),
		"one scheme":              receipt("GET http://a.test:443", "no_binding"),
		"no longer has":           receipt("PUT https://gone.test:443", "method_not_allowed"),
		"upper case":              receipt("put https://b.test:443", "method_not_allowed"),
		"169.254.169.254 is no":   receipt("GET http://169.254.169.254:80", "no_binding"),
		"machine's credentials":   receipt("GET https://b.test:443", "address_not_allowed", at("::ffff:169.254.169.254")),
		"not lead to an http or ": receipt("GET https://b.test:443", "redirect_not_allowed"),
	} {
		if _, err := advice.Propose(p, r, advice.Choices{Now: now}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestApplyKeepsLinksModesAndOthersEdits(t *testing.T) {
	dir := t.TempDir()
	file, link := filepath.Join(dir, "real.yaml"), filepath.Join(dir, "policy.yaml")
	if err := errors.Join(os.WriteFile(file, []byte("bindings:\n"), 0o640), os.Symlink(file, link)); err != nil {
		t.Fatal(err)
	}
	p, err := policy.Load(link)
	if err != nil {
		t.Fatal(err)
	}
	edit, err := advice.Propose(p, unbound, advice.Choices{})
	if err != nil || !strings.Contains(edit.Diff, "\n+  - host: new.test\n") {
		t.Fatal(edit, err)
	}
	if err := edit.Apply(); err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(file)
	if info, _ := os.Stat(file); info.Mode() != 0o640 || string(text) != "bindings:\n  - host: new.test\n" {
		t.Errorf("%v %q", info.Mode(), text)
	}
	if err := edit.Apply(); err == nil || !strings.Contains(err.Error(), "has changed") {
		t.Errorf("a file that had changed was overwritten: %v", err)
	}
}

// FuzzEdit checks that an edit of any policy is refused or does its job, and loses no comment.
func FuzzEdit(f *testing.F) {
	denials := []*receipts.Record{unbound, put, moved, expired}
	for i, c := range edits {
		before, _ := sides(c.text)
		f.Add(before, uint8(i))
	}
	f.Fuzz(func(t *testing.T, text string, which uint8) {
		r := denials[int(which)%len(denials)]
		p, err := policy.Parse([]byte(text), ".")
		if err != nil {
			return
		}
		edit, err := advice.Propose(p, r, advice.Choices{Now: now})
		if err != nil {
			return
		}
		before, _ := policy.Text(p.Source)
		after := string(edit.Policy().Source)
		if _, err := advice.Propose(edit.Policy(), r, advice.Choices{Now: now}); !errors.Is(err, advice.ErrCovered) || strings.Count(after, "#") != strings.Count(string(before), "#") {
			t.Fatalf("%q became %q: %v", text, after, err)
		}
	})
}
