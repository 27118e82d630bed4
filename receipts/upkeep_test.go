package receipts

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waybill-proxy/waybill/receipts/durable"
)

func TestARotatedLogVerifiesOnlyWithBothKeys(t *testing.T) {
	l := newLog(t, Options{})
	fill(t, l, "", 2)
	thief := openLog(t, crash(t, l), Options{})
	check(t, l.RotateKey(""))
	l = reopen(t, l)
	fill(t, l, "", 2)
	keys, lines := l.Keys(), exported(t, l, Query{})
	both := VerifyOptions{Keys: []string{strings.Join(keys, "\n")}, Checkpoint: must(l.Checkpoint()).Note}
	verified(t, 9, true)(l.Verify(t.Context(), both))
	verified(t, 9, true)(verifyText(t, both, lines...))
	for _, key := range keys {
		refused(t, "not among the trusted keys")(l.Verify(t.Context(), VerifyOptions{Keys: []string{key}}))
		refused(t, "not among the trusted keys")(verifyText(t, VerifyOptions{Keys: []string{key}}, lines...))
	}
	rotation := collect(t, l.Records(t.Context(), Query{Kind: KindKeyRotation}))
	if len(rotation) != 1 || *rotation[0].Handover != (Handover{keys[0], keys[1], 4}) {
		t.Errorf("rotations: %+v", rotation)
	}

	fill(t, thief, "", 20)
	lines = append(lines, exported(t, thief, Query{From: 30})...)
	refused(t, "was retired")(verifyText(t, VerifyOptions{Keys: keys}, lines...))
}

func TestASuppliedKeyIsRememberedAndRotatesWhenItsFileChanges(t *testing.T) {
	elsewhere := newFolder(t.TempDir(), durable.Direct)
	check(t, elsewhere.installKey(""))
	keyFile := elsewhere.Path(keyName)
	first := must(os.ReadFile(keyFile))
	check(t, os.WriteFile(keyFile, append([]byte("\uFEFF"), bytes.ReplaceAll(first, []byte("\n"), []byte("\r\n"))...), 0o600))

	l := newLog(t, Options{KeyFile: keyFile})
	fill(t, l, "", 1)
	l.options.KeyFile = ""
	if l = reopen(t, l); !slices.Equal(l.Keys(), []string{must(loadSigner(keyFile, l.Status().Origin)).public}) {
		t.Fatalf("keys: %v", l.Keys())
	}
	if err := l.RotateKey(keyFile); err == nil || !strings.Contains(err.Error(), keyFile) {
		t.Errorf("rotating to the same key gave %v", err)
	}
	check(t, elsewhere.installKey(""))
	check(t, l.RotateKey(keyFile))
	check(t, elsewhere.installKey(""))
	l = reopen(t, l)
	if verified(t, 4, false)(l.Verify(t.Context(), VerifyOptions{})); len(l.Keys()) != 3 {
		t.Errorf("keys: %v", l.Keys())
	}
	check(t, l.Close())

	for why, text := range map[string][]byte{"was retired": first, "not an Ed25519": []byte("nonsense")} {
		bad := filepath.Join(t.TempDir(), "bad.pem")
		check(t, os.WriteFile(bad, text, 0o600))
		if _, err := Open(l.folder.Dir, Options{KeyFile: bad}); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("got %v, want %q", err, why)
		}
	}
	if keys := openLog(t, l.folder.Dir, Options{}).Keys(); len(keys) != 3 {
		t.Errorf("a refused key changed the keys to %v", keys)
	}
}

func TestRetentionTakesOnlyWhatIsOldAndDelivered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const day = 24 * time.Hour
		l, keep := newLog(t, Options{}), Retention{MaxAge: 4 * day}
		early := must(l.Checkpoint())
		for range 6 {
			fill(t, l, "", 5)
			time.Sleep(day)
			if removal := must(l.Prune(keep, 0)); removal != nil {
				t.Fatalf("removed %+v, which no sink has", removal)
			}
		}
		for _, step := range []struct{ delivered, first int64 }{{19, 10}, {math.MaxInt64, 30}} {
			if removal := must(l.Prune(keep, step.delivered)); removal.Before != step.first || l.Status().First != step.first {
				t.Errorf("with %d delivered, removed %+v", step.delivered, removal)
			}
		}
		if removal := must(l.Prune(Retention{}, math.MaxInt64)); removal != nil {
			t.Errorf("removed %+v by default", removal)
		}

		l = reopen(t, l)
		o := VerifyOptions{Keys: l.Keys(), Checkpoint: must(l.Checkpoint()).Note}
		lines := exported(t, l, Query{})
		verified(t, 32, true)(l.Verify(t.Context(), o))
		verified(t, 32, true)(verifyText(t, o, lines...))
		refused(t, "record 30 is missing")(verifyText(t, o, lines[1:]...))
		if first := must(l.Next(t.Context(), 3, 1))[0].Index; first != 30 {
			t.Errorf("Next starts at %d", first)
		}
		o.Checkpoint = early.Note
		refused(t, "give a newer one")(l.Verify(t.Context(), o))
	})
}

func TestDiskUseLevelsOffUnderASizeLimit(t *testing.T) {
	const limit = 512 << 10
	l := newLog(t, Options{})
	for range 40 {
		fill(t, l, "", 250)
		must(l.Prune(Retention{MaxBytes: limit}, math.MaxInt64))
		var used int64
		for _, file := range must(l.folder.segments()) {
			used += file.bytes
		}
		if used > limit+limit/retentionSteps {
			t.Fatalf("the segments take %d bytes", used)
		}
	}
	s := l.Status()
	if verified(t, int(s.Size-s.First), false)(l.Verify(t.Context(), VerifyOptions{})); s.First == 0 || s.Size-s.First < 1000 {
		t.Errorf("kept records %d to %d", s.First, s.Size)
	}
}

func tarOf(t *testing.T, name string) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	check(t, errors.Join(archive.WriteHeader(&tar.Header{Name: name}), archive.Close()))
	return out.Bytes()
}

func TestARestoreNeverSignsInTheOldLogsName(t *testing.T) {
	l := segmentedLog(t)
	var archive bytes.Buffer
	backedUp := must(l.Backup(&archive, nil))
	if bytes.Contains(archive.Bytes(), []byte("PRIVATE KEY")) {
		t.Error("the backup holds the key")
	}
	fill(t, l, "run-1", 2) // the backup lacks these
	lost := must(l.Checkpoint())

	dir := filepath.Join(t.TempDir(), "log")
	restore := func(archive []byte, v VerifyOptions) (Report, error) {
		return Restore(t.Context(), dir, bytes.NewReader(archive), Options{}, v, nil)
	}
	whole := archive.Bytes()
	const withinFirstFile = 600 // past its header of 512 bytes
	if _, err := restore(whole[:withinFirstFile], VerifyOptions{}); err == nil || !strings.Contains(err.Error(), "it is cut short, in ") {
		t.Errorf("a backup that ends within a file gave %v", err)
	}
	for name, bad := range map[string][]byte{
		"empty": nil, "not tar": []byte("nonsense"), "cut short": whole[:len(whole)/2],
		"cut between segments": whole[:bytes.LastIndex(whole, []byte("segment-"))],
		"aimed outside":        tarOf(t, attachedPrefix+"../../escaped"),
		"changed":              bytes.ReplaceAll(whole, []byte("tenant-blue"), []byte("tenant-evil")),
	} {
		if _, err := restore(bad, VerifyOptions{}); err == nil || len(must(os.ReadDir(dir))) > 0 {
			t.Fatalf("a backup that is %s gave %v, and left %v", name, err, must(os.ReadDir(dir)))
		}
	}
	refused(t, "cut off")(restore(whole, VerifyOptions{Checkpoint: lost.Note}))
	size := int(backedUp.Size)
	verified(t, size+1, true)(restore(whole, VerifyOptions{Keys: l.Keys(), Checkpoint: backedUp.Note}))
	if _, err := restore(whole, VerifyOptions{}); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a restore over a log gave %v", err)
	}

	restored := openLog(t, dir, Options{})
	fill(t, restored, "run-1", 3)
	head, lines := must(restored.Checkpoint()), exported(t, restored, Query{})
	if head.Origin == lost.Origin || restored.Status().OriginFirst != backedUp.Size {
		t.Errorf("the restored log signs as %s from %d", head.Origin, restored.Status().OriginFirst)
	}
	o := VerifyOptions{Keys: restored.Keys(), Checkpoint: head.Note}
	verified(t, size+7, true)(restored.Verify(t.Context(), o))
	verified(t, size+7, true)(verifyText(t, o, lines...))
	refused(t, "record 5 is missing")(verifyText(t, o, slices.Delete(slices.Clone(lines), 5, 6)...))
	// A SIEM holds both histories, and neither contradicts the other.
	verified(t, size+7+4, true)(verifyText(t, o, append(lines, exported(t, l, Query{})...)...))
}
