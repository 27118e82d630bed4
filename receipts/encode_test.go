package receipts

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

var awkward = []string{"plain", `"quoted" \ back\`, "line\nbreak\x00", "é — <&> \u2028", "\xff\xfe", `,"proof":{"path":"`, `\"},{"kind":"x"}`}

// randomise gives about half of v's fields a value, whatever their types.
func randomise(random *rand.Rand, v reflect.Value, depth int) {
	switch v.Type() {
	case reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.UnixMicro(random.Int64N(2e15)).UTC()))
		return
	case reflect.TypeFor[netip.Addr]():
		v.Set(reflect.ValueOf(netip.MustParseAddr([]string{"192.0.2.1", "2001:db8::1", `fe80::1%e"0`}[random.IntN(3)])))
		return
	case reflect.TypeFor[jsontext.Value]():
		v.SetBytes([]byte("{\n \"id\": [\"]}\", {\"proof\": 1}] }"))
		return
	}
	switch v.Kind() {
	case reflect.String:
		v.SetString(awkward[random.IntN(len(awkward))])
	case reflect.Bool:
		v.SetBool(random.IntN(2) == 0)
	case reflect.Int, reflect.Int64:
		v.SetInt(random.Int64N(3))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		randomise(random, v.Elem(), depth+1)
	case reflect.Slice:
		n := random.IntN(3)
		v.Set(reflect.MakeSlice(v.Type(), n, n))
		for i := range n {
			randomise(random, v.Index(i), depth+1)
		}
	case reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		randomise(random, key, depth+1)
		randomise(random, value, depth+1)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case reflect.Struct:
		for f, field := range v.Fields() {
			if f.IsExported() && depth < 6 && random.IntN(2) == 0 {
				randomise(random, field, depth+1)
			}
		}
	}
}

// This holds for every field that Record will ever have.
func TestRecordsEncodeAsTheJSONPackageWould(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 500 {
		var r Record
		randomise(random, reflect.ValueOf(&r).Elem(), 0)
		r.V, r.Time = 1, time.UnixMicro(random.Int64N(1e14)*10+1).UTC()
		line := bytes.TrimSuffix(append(appendHead(nil, &r), must(appendBody(nil, &r))...), []byte("\n"))

		got, want := jsontext.Value(bytes.Clone(line)), jsontext.Value(must(json.Marshal(&r, jsontext.AllowInvalidUTF8(true))))
		if check(t, got.Format()); !bytes.Equal(got, line) {
			t.Fatalf("not compact:\n%s", line)
		}
		check(t, got.Canonicalize())
		if check(t, want.Canonicalize()); !bytes.Equal(got, want) {
			t.Fatalf("got\n%s\nwant\n%s", got, want)
		}
		f := must(scanFacts(line))
		if !bytes.Equal(f.kind, escaped(string(r.Kind))) || !bytes.Equal(f.id, escaped(string(r.ID))) || !bytes.Equal(f.run, escaped(r.RunID)) ||
			f.index != r.Index || f.runSeq != r.RunSeq || f.count != r.Count || !f.time.Equal(r.Time) || f.proof != 0 {
			t.Fatalf("read %+v from\n%s", f, line)
		}
		if own := must(scanOwn(line)); !reflect.DeepEqual(own, f) {
			t.Fatalf("a fact follows nested evidence in\n%s", line)
		}
	}
}

func TestEveryFieldIsAbsentUnlessSetAndNoneIsNamedProof(t *testing.T) {
	if body := must(appendBody(nil, new(Record))); string(body) != "}\n" {
		t.Errorf("an empty record has the body %q", body)
	}
	for f := range reflect.TypeFor[Record]().Fields() {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name == "proof" || strings.Contains(name, TokenField) {
			t.Errorf("%s has a name that exports use", f.Name)
		}
	}
}

func TestARecordPastTheLimitIsRefusedOrAbridged(t *testing.T) {
	l := newLog(t, Options{})
	intent, receipt := exchange("")
	intent.Path = strings.Repeat("a", maxRecordBytes-1000)
	check(t, l.Append(intent))
	receipt.Path = strings.Repeat("a", maxRecordBytes)
	if err := l.Append(receipt); err == nil || !strings.Contains(err.Error(), "1 MiB") {
		t.Errorf("Append gave %v", err)
	}
	l.AppendLater(receipt)
	got := collect(t, reopen(t, l).Records(t.Context(), Query{}))
	if len(got) != 1 || !got[0].Abridged || got[0].ID != intent.ReceiptID || got[0].Outcome != Completed || *got[0].BytesSent != 400 {
		t.Errorf("got %+v", got)
	}
}

func FuzzScanFacts(f *testing.F) {
	f.Add([]byte(`{"v":1,"kind":"receipt","id":"a\"b","index":7,"time":"2027-01-02T03:04:05.000006Z","x":{"id":["}"]},"run_id":"r\\"}`))
	f.Add([]byte(`{"v":1,"proof":{}}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		got, err := scanFacts(line)
		got.host()
		var want Record
		if plain := jsontext.Value(bytes.Clone(line)); err != nil || got.proof != 0 || plain.Format() != nil ||
			!bytes.Equal(plain, line) || json.Unmarshal(line, &want) != nil {
			return
		}
		if got.index != want.Index || want.RunID != "" && !bytes.Equal(got.run, escaped(want.RunID)) {
			t.Errorf("read %+v, want %+v", got, want)
		}
	})
}
