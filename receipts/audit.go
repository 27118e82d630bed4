package receipts

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// ErrNotVerified is wrapped by every error that says the evidence is wrong,
// rather than that it could not be read.
var ErrNotVerified = errors.New("not verified")

// VerifyOptions say what a verifier trusts, and what it must prove.
type VerifyOptions struct {
	// Keys are the verifier keys. Each string may hold several.
	Keys []string `json:"keys,omitzero"`
	// Checkpoint is one that was kept elsewhere. Every record that it covers must
	// be there. It may be the note, its JSON or its token.
	Checkpoint string `json:"checkpoint,omitzero"`
	// Run must be there in full, with its end.
	Run string `json:"run,omitzero"`
	// Bundle, if set, checks the rest of an object whose signed_records have verified.
	Bundle func(object jsontext.Value) error `json:"-"`
	// Each, if set, is given the records of an export as they are read, repeats too.
	// An entry is valid only during the call, and proved only if verification succeeds.
	Each func(Entry) error `json:"-"`
	// Progress, if set, is told now and then how many records are done.
	Progress func(records int64) `json:"-"`
}

// progressEvery is how many records pass between calls of Progress.
const progressEvery = 1 << 14

// A Report says what a verification proved.
type Report struct {
	// Records counts the distinct records, each proved to be signed as it stands.
	Records    int64 `json:"records"`
	Duplicates int64 `json:"duplicates,omitzero"`
	// Skipped counts the JSON values of an export that carried nothing signed.
	Skipped int64 `json:"skipped,omitzero"`
	// Complete is true if it is proved that nothing was left out.
	Complete bool `json:"complete"`
	// Completeness says in words how far that goes, or why it is unproven.
	Completeness string `json:"completeness"`
}

// An audit is what the verifiers of a log and of an export have in common. It is
// told of each record and checkpoint, and draws the conclusions.
type audit struct {
	VerifyOptions
	keys    keyring
	held    *Checkpoint
	records int64

	signedTo  map[string]int64 // the largest size that each key signed
	handovers []Handover
	removed   map[string]int64 // by origin: the index before which retention took all
	run       runAudit
}

func newAudit(o VerifyOptions) (a *audit, err error) {
	a = &audit{VerifyOptions: o, signedTo: map[string]int64{}, removed: map[string]int64{}}
	a.run = runAudit{id: escaped(o.Run), nodes: map[string][]runStep{}}
	if a.keys, err = newKeyring(o.Keys); err != nil || o.Checkpoint == "" {
		return a, err
	}
	if a.held, err = a.checkpoint(heldNote(o.Checkpoint)); err != nil {
		return nil, fmt.Errorf("%w: the checkpoint that was given: %w", ErrNotVerified, err)
	}
	return a, nil
}

// pastedBreak takes in the spaces that pasting leaves round a line.
var pastedBreak = regexp.MustCompile(`[ \t]*(\r\n?|\n)[ \t]*`)

// heldNote returns the note in a checkpoint as someone may have saved it.
func heldNote(text string) string {
	text = strings.TrimSpace(pastedBreak.ReplaceAllString(strings.TrimPrefix(text, "\uFEFF"), "\n"))
	if f, parts, err := parseToken(text); err == nil && f != formBare {
		return string(parts[len(parts)-1])
	}
	var saved Checkpoint
	if json.Unmarshal([]byte(text), &saved) == nil {
		return saved.Note
	}
	return text + "\n"
}

func (a *audit) checkpoint(note string) (*Checkpoint, error) {
	c, err := a.keys.open(note)
	if err == nil {
		a.signedTo[c.key] = max(a.signedTo[c.key], c.Size)
	}
	return c, err
}

// record takes note of a record of the log with some origin.
func (a *audit) record(origin string, f *facts, line []byte) error {
	if f.version > formatVersion {
		return fmt.Errorf("record %d has format %d, and this Waybill reads format %d: upgrade Waybill", f.index, f.version, formatVersion)
	}
	if a.records++; a.Progress != nil && a.records%progressEvery == 0 {
		a.Progress(a.records)
	}
	if a.Each != nil {
		if err := a.Each(Entry{f.index, line}); err != nil {
			return err
		}
	}
	a.run.add(f)
	if !f.is(KindKeyRotation) && !f.is(KindRestore) && !f.is(KindRetention) {
		return nil
	}
	r, err := Entry{f.index, line}.Record()
	if err != nil {
		return err
	}
	if r.Handover != nil {
		a.handovers = append(a.handovers, *r.Handover)
	}
	if r.Removal != nil {
		a.removed[origin] = max(a.removed[origin], r.Removal.Before)
	}
	return nil
}

func keyOrigin(key string) string {
	origin, _, _ := strings.Cut(key, "+")
	return origin
}

// restoredFrom returns the origin that a log was restored from, and at what size.
func (a *audit) restoredFrom(origin string) (previous string, size int64, ok bool) {
	for _, h := range a.handovers {
		if keyOrigin(h.Key) == origin && keyOrigin(h.PreviousKey) != origin {
			return keyOrigin(h.PreviousKey), h.Size, true
		}
	}
	return "", 0, false
}

// conclude finishes a report once every record has verified. If a checkpoint was
// given, the caller has shown that all it covers is there, from index first on.
func (a *audit) conclude(report Report, first int64, gap string) (Report, error) {
	for _, h := range a.handovers {
		// The log that a backup came from may have gone on under its own origin.
		if size := a.signedTo[h.PreviousKey]; size > h.Size && keyOrigin(h.Key) == keyOrigin(h.PreviousKey) {
			return Report{}, fmt.Errorf("the key %s was retired at %d records, yet it signed a log of %d", h.PreviousKey, h.Size, size)
		}
	}
	switch {
	case a.Run != "":
		receipts, err := a.run.check()
		if err != nil {
			return Report{}, fmt.Errorf("run %q: %w", a.Run, err)
		}
		report.Complete = true
		report.Completeness = fmt.Sprintf("proved complete: the run has ended, and all %d of its receipts are here", receipts)
	case a.held != nil:
		report.Complete = true
		report.Completeness = fmt.Sprintf("proved complete up to the checkpoint of %d records", a.held.Size)
		if first > 0 {
			report.Completeness += fmt.Sprintf(", but for the first %d, whose removal is recorded", first)
		}
	default:
		report.Completeness = "completeness is unproven: " + cmp.Or(gap, "only a checkpoint kept elsewhere shows that the end was not cut off")
	}
	return report, nil
}

// notVerified marks err, if there is one, as a fault in the evidence.
func notVerified(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrNotVerified, err)
}

// A runAudit checks that a run's receipts are all there.
type runAudit struct {
	id    []byte
	nodes map[string][]runStep
}

// A runStep is a receipt with its number, or an end with its count.
type runStep struct {
	index, number int64
	end           bool
}

func (r *runAudit) add(f *facts) {
	if len(r.id) == 0 || string(f.run) != string(r.id) {
		return
	}
	steps := r.nodes[string(f.node)]
	if f.is(KindRunEnd) {
		steps = append(steps, runStep{f.index, f.count, true})
	} else if f.runSeq > 0 {
		steps = append(steps, runStep{f.index, f.runSeq, false})
	}
	r.nodes[string(f.node)] = steps
}

func (r *runAudit) check() (receipts int64, err error) {
	if len(r.nodes) == 0 {
		return 0, errors.New("none of its records is here")
	}
	for _, node := range slices.Sorted(maps.Keys(r.nodes)) {
		steps := r.nodes[node]
		slices.SortFunc(steps, func(a, b runStep) int { return cmp.Compare(a.index, b.index) })
		n, err := checkSteps(slices.Compact(steps))
		if err != nil {
			return 0, fmt.Errorf("on node %q, %w", node, err)
		}
		receipts += n
	}
	return receipts, nil
}

func checkSteps(steps []runStep) (receipts int64, err error) {
	last, promised := int64(0), int64(-1)
	for _, step := range steps {
		// An id that is used again long after its run ended starts again at 1.
		if promised == last && (step.end && step.number < last || !step.end && step.number == 1) {
			last, promised = 0, -1
		}
		switch {
		case step.end:
			promised = max(promised, step.number)
		case step.number != last+1:
			return 0, fmt.Errorf("its receipt number %d is missing", last+1)
		default:
			last++
			receipts++
		}
	}
	switch {
	case promised < 0:
		return 0, errors.New("its end is missing, so completeness is unproven: the run is still open, or the end was left out")
	case last < promised:
		return 0, fmt.Errorf("its receipt number %d is missing, of the %d that its end counts", last+1, promised)
	}
	return receipts, nil
}
