package receipts

import (
	"bytes"
	"crypto/ed25519"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/minio/minlz"
	bolt "go.etcd.io/bbolt"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/waybill-proxy/waybill/receipts/durable"
	"github.com/waybill-proxy/waybill/receipts/quickjson"
)

func TestChangingAnyByteOfAnExportedRecordFails(t *testing.T) {
	l := newLog(t, Options{})
	fill(t, l, "run-1", 3)
	check(t, l.Append(&Record{Kind: KindReceipt, Path: "/\x1f\"é"}))
	p := collect(t, l.Prove(t.Context(), Query{From: 6}))[0]
	lines := exported(t, l, Query{})
	for name, c := range map[string]struct{ before, text, after string }{
		"a line alone":        {"", strings.TrimSpace(lines[6]), ""},
		"a line among others": {lines[5], strings.TrimSpace(lines[6]), "\n" + lines[4]},
		"a token":             {`{"signed_record":"`, p.Token(), `"}`},
	} {
		// One audit's memory of proofs and checkpoints must not excuse a change either.
		a := must(newAudit(VerifyOptions{Keys: l.Keys()}))
		v := newExportAudit(a)
		verify := func(text string) error { return v.readValues(t.Context(), strings.NewReader(c.before+text+c.after), 1) }
		check(t, verify(c.text))
		for i := range len(c.text) {
			for _, flip := range []byte{0x01, 0x02, 0x20, 0x80} {
				changed := []byte(c.text)
				if changed[i] ^= flip; verify(string(changed)) == nil {
					t.Fatalf("%s verifies with byte %d changed:\n%s", name, i, changed)
				}
			}
		}
	}
}

func TestAnotherKeyFails(t *testing.T) {
	l, other := newLog(t, Options{}), newLog(t, Options{})
	fill(t, l, "", 2)
	sameName := must(loadSigner(other.folder.Path(keyName), l.Status().Origin)).public
	for _, key := range []string{other.Keys()[0], sameName} {
		refused(t, "not among the trusted keys")(verifyText(t, VerifyOptions{Keys: []string{key}}, exported(t, l, Query{})...))
		refused(t, "not among the trusted keys")(l.Verify(t.Context(), VerifyOptions{Keys: []string{key}}))
	}
	if _, err := verifyText(t, VerifyOptions{Keys: []string{"nonsense"}}); !errors.Is(err, ErrBadKey) {
		t.Errorf("a bad key gave %v", err)
	}
}

func TestOnlyAHeldCheckpointProvesAnExportComplete(t *testing.T) {
	l := newLog(t, Options{})
	fill(t, l, "", 1)
	earlier := must(l.Checkpoint())
	fill(t, l, "", 4)
	lines, head := exported(t, l, Query{}), must(l.Checkpoint())
	bare := VerifyOptions{Keys: l.Keys()}
	held := VerifyOptions{Keys: l.Keys(), Checkpoint: head.Note}

	for _, line := range lines {
		verified(t, 1, false)(verifyText(t, bare, line))
	}
	verified(t, 8, false)(verifyText(t, bare, lines[:8]...))
	verified(t, 10, true)(verifyText(t, held, lines...))
	for i := range lines {
		refused(t, fmt.Sprintf("record %d is missing", i))(verifyText(t, held, slices.Delete(slices.Clone(lines), i, i+1)...))
	}
	saved := "\uFEFF" + strings.ReplaceAll(head.Note, "\n", "\r\n")
	for _, held.Checkpoint = range []string{earlier.Note, saved, head.Token(), string(must(json.Marshal(head)))} {
		verified(t, 10, true)(verifyText(t, held, lines...))
		verified(t, 10, true)(l.Verify(t.Context(), held))
	}
	for _, empty := range []string{"", "\n", "[]", `{"signed_record":"` + head.Token() + `"}`} {
		refused(t, "no signed record")(verifyText(t, bare, empty))
	}
	refused(t, "entry 2")(verifyText(t, bare, lines[0], `{"kind":"receipt","status":200}`, lines[1]))
	refused(t, "entry 2")(verifyText(t, bare, lines[0], lines[1][:200]))
}

func TestAHeldCheckpointExposesACutOrRewrittenLog(t *testing.T) {
	l := newLog(t, Options{})
	fill(t, l, "", 2)
	copied := openLog(t, crash(t, l), Options{})
	fill(t, l, "", 2)
	held := VerifyOptions{Keys: l.Keys(), Checkpoint: must(l.Checkpoint()).Note}
	refused(t, "cut off")(copied.Verify(t.Context(), held))
	fill(t, copied, "", 3)
	refused(t, "rewritten")(copied.Verify(t.Context(), held))
	refused(t, "not those that a checkpoint")(verifyText(t, held, exported(t, copied, Query{})...))
	both := append(exported(t, l, Query{}), exported(t, copied, Query{})...)
	refused(t, "two different records")(verifyText(t, VerifyOptions{Keys: l.Keys()}, both...))
}

func TestLeavingAReceiptOutOfARunShows(t *testing.T) {
	l := newLog(t, Options{})
	for range 3 {
		fill(t, l, "run-1", 1)
		fill(t, l, "run-2", 1)
	}
	check(t, l.Append(&Record{Kind: KindRunEnd, RunID: "run-1"}))
	check(t, l.Append(&Record{Kind: KindRunEnd, RunID: "idle"}))
	lines, o := exported(t, l, Query{Run: "run-1"}), VerifyOptions{Keys: l.Keys(), Run: "run-1"}
	verified(t, 7, true)(verifyText(t, o, append(lines, lines...)...))
	verified(t, 14, true)(l.Verify(t.Context(), o))
	for i, why := range map[int]string{1: "number 1 is missing", 3: "number 2 is missing", 5: "number 3 is missing", 6: "its end is missing"} {
		refused(t, why)(verifyText(t, o, slices.Delete(slices.Clone(lines), i, i+1)...))
	}
	o.Run = "run-2"
	refused(t, "none of its records")(verifyText(t, o, lines...))
	refused(t, "its end is missing")(l.Verify(t.Context(), o))
	o.Run = "idle"
	verified(t, 14, true)(l.Verify(t.Context(), o))
}

func TestExportsVerifyAsOtherProgramsSaveThem(t *testing.T) {
	l := newLog(t, Options{})
	fill(t, l, "é<run>", 2)
	text := strings.Join(exported(t, l, Query{}), "")
	array := jsontext.Value("[" + strings.Join(exported(t, l, Query{}), ",") + "]")
	check(t, array.Format(jsontext.Multiline(true), jsontext.EscapeForHTML(true)))
	wide := must(binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\uFEFF"+text))))
	for _, saved := range []string{strings.TrimSpace(text), "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n\r\n"), string(array), string(wide)} {
		verified(t, 4, true)(verifyText(t, VerifyOptions{Keys: l.Keys(), Checkpoint: must(l.Checkpoint()).Note}, saved))
	}
}

// event puts a token in an event, beside text that an agent chose to look like one.
func event(token string) string {
	return `{"path":"waybill1.p.x","tool":"{\"signed_record\":\"waybill1.p.x\"}","unmapped":{"signed_record":"` + token + `"},"z":"waybill1.x"}`
}

func TestASIEMsExportVerifiesInAnyOrderWithDuplicates(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	l, other := newLog(t, Options{SegmentBytes: 40 << 10}), newLog(t, Options{})
	for range 3 {
		fill(t, l, "", 50)
	}
	fill(t, other, "", 1)
	tokens := []string{must(l.Checkpoint()).Token(), must(other.Next(t.Context(), 0, 1))[0].Token()}
	for from := int64(0); from < 300; {
		batch := must(l.Next(t.Context(), max(0, from-5), 40))
		if batch[len(batch)-1].Index < from {
			batch = must(l.Next(t.Context(), from, 40))
		}
		tokens, from = append(tokens, compactTokens(batch)...), batch[len(batch)-1].Index+1
	}
	random.Shuffle(len(tokens), func(i, j int) { tokens[i], tokens[j] = tokens[j], tokens[i] })
	o := VerifyOptions{Keys: append(l.Keys(), other.Keys()...), Checkpoint: must(l.Checkpoint()).Note}
	quoted := func(token string) string { return string(quickjson.AppendQuote(nil, "<134>1 - - "+event(token))) }

	for name, shape := range map[string]struct {
		open, between, close string
		each                 func(string) string
	}{
		"JSON Lines":    {"", "\n", "", event},
		"Splunk":        {"", "\n", `{"lastrow":true}`, func(s string) string { return `{"result":{"_raw":` + quoted(s) + `}}` }},
		"Elasticsearch": {`{"hits":{"hits":[`, ",", `]}}`, func(s string) string { return `{"_source":` + event(s) + `}` }},
		"flat fields":   {"[", ",", "]", func(s string) string { return `{"unmapped.signed_record":["` + s + `"],"a":"waybill1.x"}` }},
		"OTLP": {"", "\n", "", func(s string) string {
			return `[{"v":1,"a":[{"key":"signed_record","value":{"stringValue":"` + s + `"}},{"key":"path","value":{"stringValue":"waybill1.x"}}]}]`
		}},
	} {
		t.Run(name, func(t *testing.T) {
			var events []string
			for _, token := range tokens {
				events = append(events, shape.each(token))
			}
			report, err := verifyText(t, o, shape.open, strings.Join(events, shape.between), shape.close)
			if verified(t, 301, true)(report, err); report.Duplicates != int64(len(tokens)-302) || report.Duplicates == 0 {
				t.Errorf("%d duplicates among %d tokens", report.Duplicates, len(tokens))
			}
		})
	}
}

func TestARecordWithoutAProofNeedsItsWholeBatch(t *testing.T) {
	l := newLog(t, Options{})
	fill(t, l, "", 10)
	batch, o := must(l.Next(t.Context(), 3, 6)), VerifyOptions{Keys: l.Keys()}
	verify := func(tokens []string) (Report, error) {
		return verifyText(t, o, `{"signed_records":["`, strings.Join(tokens, `","`), `"]}`)
	}
	verified(t, 6, false)(verify(compactTokens(batch)))
	for i := range batch {
		refused(t, "no proof of its own")(verify(slices.Delete(compactTokens(batch), i, i+1)))
		forged := slices.Clone(batch)
		forged[i].JSON = bytes.Replace(forged[i].JSON, []byte("POST"), []byte("HEAD"), 1)
		refused(t, "record")(verify(compactTokens(forged)))
	}
	for _, index := range []string{"0", "2", "9", "20", "-1"} {
		forged := token(formBare, []byte(`{"v":1,"index":`+index+`}`), []byte(l.Status().Origin))
		refused(t, "record")(verify(append(compactTokens(batch), forged)))
	}
}

func TestDamageToASegmentFailsVerification(t *testing.T) {
	l := segmentedLog(t)
	segments := l.store.segments
	edit := func(bucket []byte, change func([]byte) []byte) func(folder) {
		return func(f folder) {
			db := must(openBolt(f.Path(segmentName(0)), false))
			defer db.Close()
			check(t, db.Update(func(tx *bolt.Tx) error {
				key, value := tx.Bucket(bucket).Cursor().First()
				return tx.Bucket(bucket).Put(key, change(bytes.Clone(value)))
			}))
		}
	}
	flip := func(value []byte) []byte { value[len(value)-1] ^= 1; return value }
	remove := func(i int) func(folder) {
		return func(f folder) { check(t, os.Remove(f.Path(segmentName(segments[i].first)))) }
	}
	for name, damage := range map[string]func(folder){
		"a record": edit(blocksBucket, func(b []byte) []byte {
			changed := bytes.Replace(must(minlz.Decode(nil, b)), []byte(`"status":200`), []byte(`"status":403`), 1)
			return must(minlz.Encode(nil, changed, minlz.LevelFastest))
		}),
		"a block":            edit(blocksBucket, func(b []byte) []byte { return b[:100] }),
		"the index":          edit(summariesBucket, flip),
		"a hash":             edit(hashesBucket, flip),
		"a file cut short":   func(f folder) { check(t, os.Truncate(f.Path(segmentName(0)), 20000)) },
		"the oldest segment": remove(0),
		"a middle segment":   remove(1),
		"the newest segment": remove(len(segments) - 1),
	} {
		t.Run(name, func(t *testing.T) {
			dir := crash(t, l)
			damage(newFolder(dir, durable.Direct))
			if damaged, err := Open(dir, Options{}); err == nil {
				defer damaged.Close()
				refused(t, "")(damaged.Verify(t.Context(), VerifyOptions{}))
			} else if !errors.Is(err, ErrDamaged) {
				t.Error(err)
			}
		})
	}
}

// fixedLog returns a signed log of two records that is the same in every process.
func fixedLog() (key string, batch []Proven) {
	s := signer{private: ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))}
	s.public = must(note.NewEd25519VerifierKey("o", s.private.Public().(ed25519.PublicKey)))
	s.Verifier = must(note.NewVerifier(s.public))
	var tree frontier
	records := [][]byte{[]byte(`{"v":1,"index":0}`), []byte(`{"v":1,"index":1}`)}
	for _, record := range records {
		tree.add(tlog.RecordHash(record), nil)
	}
	for i, record := range records {
		batch = append(batch, Proven{Entry{int64(i), record}, []tlog.Hash{tlog.RecordHash(records[1-i])}, s.sign(tree)})
	}
	return s.public, batch
}

// Whatever verifies holds only records that the log has.
func FuzzVerifyExport(f *testing.F) {
	key, batch := fixedLog()
	lines := string(batch[1].AppendLine(batch[0].AppendLine(nil)))
	verified(f, 2, false)(verifyText(f, VerifyOptions{Keys: []string{key}}, lines))
	f.Add(lines)
	f.Add(event(batch[1].Token()))
	f.Add(`{"signed_records":["` + compactTokens(batch)[0] + `","` + token(formBare, batch[1].JSON, []byte("o")) + `"]}`)
	f.Add(`{"_raw":` + string(quickjson.AppendQuote(nil, event(batch[0].Checkpoint.Token()))) + `}`)
	f.Fuzz(func(t *testing.T, text string) {
		v := newExportAudit(must(newAudit(VerifyOptions{Keys: []string{key}})))
		if v.read(t.Context(), strings.NewReader(text)) != nil {
			return
		}
		if _, err := v.finish(); err != nil {
			return
		}
		for _, log := range v.logs {
			for _, leaf := range log.leaves {
				if leaf.hash != tlog.RecordHash(batch[leaf.index].JSON) {
					t.Errorf("a forged record %d verified", leaf.index)
				}
			}
		}
	})
}
