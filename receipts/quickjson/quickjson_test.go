package quickjson

import (
	"bytes"
	"net/netip"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

type inner struct {
	Name string    `json:"name,omitzero"`
	At   time.Time `json:"at,omitzero"`
}

type sample struct {
	inner    `json:",embed"`
	Untagged string
	Hidden   string                    `json:"-"`
	Count    int                       `json:"count"`
	Quoted   int                       `json:"quoted,string"`
	Small    uint16                    `json:"small,omitzero"`
	Flag     *bool                     `json:"flag"`
	Address  netip.Addr                `json:"address,omitzero"`
	Nested   inner                     `json:"nested,omitzero"`
	Hollow   inner                     `json:"hollow,omitempty"`
	List     []inner                   `json:"list"`
	Numbers  []int                     `json:"numbers,omitempty"`
	Roles    []string                  `json:"roles,omitzero"`
	Bytes    []byte                    `json:"bytes,omitzero"`
	Raw      jsontext.Value            `json:"raw,omitzero"`
	Rest     map[string]jsontext.Value `json:",embed"`
}

func TestValuesAreWrittenAsTheJSONPackageWould(t *testing.T) {
	named := inner{"é\n\xff", time.Date(2027, 1, 2, 3, 4, 5, 600, time.FixedZone("", 3600))}
	for _, v := range []sample{
		{},
		{Numbers: []int{}, Roles: []string{}, List: []inner{{}}, Rest: map[string]jsontext.Value{}},
		{
			named, "u", "h", -7, 8, 9, new(false), netip.MustParseAddr(`fe80::1%e"0`), named, named, []inner{named, {}, named},
			[]int{1, 2}, []string{"a", ""}, []byte{1}, jsontext.Value(`{ "a": 1 }`), map[string]jsontext.Value{"z": []byte("1"), "y": []byte("[ ]")},
		},
	} {
		got, err := For[sample](nil).Append([]byte("kept"), &v)
		want, wantErr := json.Marshal(&v, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
		if err != nil || wantErr != nil || string(got) != "kept"+string(want) {
			t.Errorf("got  %s, %v\nwant %s, %v", got, err, want, wantErr)
		}
	}
}

func TestAnOuterFieldHidesAnEmbeddedOne(t *testing.T) {
	type outer struct {
		inner `json:",embed"`
		Name  int `json:"name"`
	}
	if got, err := For[outer](nil).Append(nil, &outer{inner{Name: "hidden"}, 1}); err != nil || string(got) != `{"name":1}` {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestAValueThatJSONCannotHoldIsAnError(t *testing.T) {
	for _, v := range []sample{{Raw: []byte("{")}, {List: []inner{{At: time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)}}}} {
		if got, err := For[sample](nil).Append(nil, &v); err == nil {
			t.Errorf("got %s", got)
		}
	}
}

func FuzzAppendQuote(f *testing.F) {
	for c := range 256 {
		text := []byte("0123456789abcdefg")
		text[c%len(text)] = byte(c)
		f.Add(text)
	}
	for length := range 18 {
		for at := range length {
			text := bytes.Repeat([]byte("a"), length)
			text[at] = '"'
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if want, _ := jsontext.AppendQuote(nil, text); !bytes.Equal(AppendQuote(nil, text), want) {
			t.Errorf("got %s, want %s", AppendQuote(nil, text), want)
		}
	})
}
