package receipts

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/waybill-proxy/waybill/receipts/quickjson"
)

// VerifyExport checks records that have left the log, with nothing but the keys.
// It takes the lines of `receipts export`, or any JSON in which tokens are found,
// such as a SIEM's export. They may repeat, be in any order, and come from many logs.
func VerifyExport(ctx context.Context, export io.Reader, o VerifyOptions) (Report, error) {
	a, err := newAudit(o)
	if err != nil {
		return Report{}, err
	}
	v := newExportAudit(a)
	if err := v.read(ctx, export); err != nil {
		return Report{}, err
	}
	report, err := v.finish()
	return report, notVerified(err)
}

// An exportAudit checks each proof as it comes, and keeps a hash of each record
// so that it can rebuild the tree at the end.
type exportAudit struct {
	*audit
	logs           map[string]*exportedLog // by origin
	notes          map[string]*Checkpoint  // those that have verified, as they were spelled
	lines, skipped int64

	// Neighbours share most of a proof. steps holds the last one's, root first.
	steps    [64]struct{ left, right, parent tlog.Hash }
	siblings []span
	path     []byte
	scratch  []byte
}

// An exportedLog is what an export holds of one origin.
type exportedLog struct {
	leaves []leaf
	roots  map[int64]tlog.Hash // by size
	// anchors hold the tree just before a proved record, as its proof shows it.
	anchors map[int64]frontier
	lowest  frontier // the same for the lowest proved record; its size is -1 if none
	// whole is the end of the run of records that starts at the first one.
	whole int64
}

type leaf struct {
	index int64
	hash  tlog.Hash
	bare  bool
}

func newExportAudit(a *audit) *exportAudit {
	v := &exportAudit{audit: a, logs: map[string]*exportedLog{}, notes: map[string]*Checkpoint{}}
	if a.held != nil {
		v.log(a.held.Origin).roots[a.held.Size] = a.held.Root
	}
	return v
}

func (v *exportAudit) log(origin string) *exportedLog {
	if v.logs[origin] == nil {
		v.logs[origin] = &exportedLog{roots: map[int64]tlog.Hash{}, anchors: map[int64]frontier{}, lowest: frontier{size: -1}}
	}
	return v.logs[origin]
}

// open verifies a checkpoint, once however often it comes.
func (v *exportAudit) open(spelled []byte, quoted bool) (c *Checkpoint, err error) {
	if c := v.notes[string(spelled)]; c != nil {
		return c, nil
	}
	note := spelled
	if quoted {
		if note, err = jsontext.AppendUnquote(nil, spelled); err != nil || !bytes.Equal(quickjson.AppendQuote(nil, note), spelled) {
			return nil, errBadProof
		}
	}
	if c, err = v.checkpoint(string(note)); err != nil {
		return nil, err
	}
	roots := v.log(c.Origin).roots
	if root, seen := roots[c.Size]; seen && root != c.Root {
		return nil, fmt.Errorf("two checkpoints of %d records disagree: the log %s was rewritten", c.Size, c.Origin)
	}
	roots[c.Size], v.notes[string(spelled)] = c.Root, c
	return c, nil
}

// line checks one line of `receipts export`.
func (v *exportAudit) line(line []byte) error {
	f, err := scanFacts(line)
	if err != nil {
		return err
	}
	path, note, err := splitProof(line[f.proof:])
	if err != nil {
		return err
	}
	if v.path, err = lineEncoding.AppendDecode(v.path[:0], path); err != nil {
		return errBadProof
	}
	c, err := v.open(note, true)
	if err != nil {
		return err
	}
	v.lines++
	v.scratch = append(append(v.scratch[:0], line[:f.proof]...), '}')
	return v.proved(&f, v.scratch, v.path, c, false)
}

func (v *exportAudit) token(text string) error {
	form, parts, err := parseToken(text)
	if err != nil {
		return err
	}
	var c *Checkpoint
	if form != formBare {
		if c, err = v.open(parts[len(parts)-1], false); err != nil || form == formCheckpoint {
			return err
		}
	}
	f, err := scanFacts(parts[0])
	if err != nil {
		return err
	}
	if form != formBare {
		return v.proved(&f, parts[0], parts[1], c, form == formAnchor)
	}
	if f.index < 0 {
		return errNotSigned(&f)
	}
	// Nothing that is learned from a bare record counts unless finish proves it.
	log := v.log(string(parts[1]))
	log.leaves = append(log.leaves, leaf{f.index, tlog.RecordHash(parts[0]), true})
	return v.record(string(parts[1]), &f, parts[0])
}

// proved checks that path leads from a record to a checkpoint's root.
func (v *exportAudit) proved(f *facts, record, path []byte, c *Checkpoint, anchor bool) error {
	if f.index < 0 || f.index >= c.Size {
		return errNotSigned(f)
	}
	if v.siblings = appendSiblings(v.siblings[:0], f.index, c.Size); len(path) != len(v.siblings)*tlog.HashSize {
		return errNotSigned(f)
	}
	log, own := v.log(c.Origin), tlog.RecordHash(record)
	lowest := log.lowest.size < 0 || f.index < log.lowest.size
	hash, before := own, frontier{size: f.index}
	for i, sibling := range v.siblings {
		left, right := hash, tlog.Hash(path[i*tlog.HashSize:])
		if sibling.from < f.index {
			if left, right = right, left; anchor || lowest {
				before.hashes = append(before.hashes, left)
			}
		}
		step := &v.steps[len(v.siblings)-1-i]
		if step.left != left || step.right != right || step.parent == (tlog.Hash{}) {
			step.left, step.right, step.parent = left, right, tlog.NodeHash(left, right)
		}
		hash = step.parent
	}
	if hash != c.Root {
		return errNotSigned(f)
	}
	if slices.Reverse(before.hashes); anchor {
		log.anchors[f.index] = before
	}
	if lowest {
		log.lowest = before
	}
	log.leaves = append(log.leaves, leaf{f.index, own, false})
	return v.record(c.Origin, f, record)
}

func errNotSigned(f *facts) error {
	return fmt.Errorf("record %d is not as it was signed: it or its proof was changed", f.index)
}

func (v *exportAudit) finish() (Report, error) {
	report, gap := Report{Skipped: v.skipped}, ""
	for _, origin := range slices.Sorted(maps.Keys(v.logs)) {
		log := v.logs[origin]
		if err := log.rebuild(); err != nil {
			return Report{}, fmt.Errorf("log %q: %w", origin, err)
		}
		report.Records += int64(len(log.leaves))
		if n := len(log.leaves); n > 0 && log.whole <= log.leaves[n-1].index {
			gap = fmt.Sprintf("this is only part of the log, as record %d is not here", log.whole)
		}
	}
	if report.Duplicates = v.records - report.Records; report.Records == 0 {
		return Report{}, errors.New("there is no signed record in it")
	}
	var first int64
	if v.held != nil && v.Run == "" {
		var err error
		if first, err = v.covers(v.held.Origin, v.held.Size, 0); err != nil {
			return Report{}, err
		}
		if v.held.Size < first {
			return Report{}, errHeldTooOld(v.held, first)
		}
	}
	return v.conclude(report, first, gap)
}

// covers checks that all of a log's records before size are here, but for those
// before first, which retention removed.
func (v *exportAudit) covers(origin string, size, removed int64) (first int64, err error) {
	log := v.log(origin)
	if len(log.leaves) == 0 {
		return 0, fmt.Errorf("no record of the log %s is here", origin)
	}
	first, removed = log.leaves[0].index, max(removed, v.removed[origin])
	missing := log.whole
	if previous, at, restored := v.restoredFrom(origin); first > removed && restored && at == first {
		// Each origin is asked for once, so handovers cannot lead in a circle.
		delete(v.logs, origin)
		if first, err = v.covers(previous, at, removed); err != nil {
			return 0, err
		}
	} else if first > removed {
		missing, size = first-1, max(size, first)
	}
	if missing < size {
		return 0, fmt.Errorf("record %d is missing, of the %d that the given checkpoint signed", missing, v.held.Size)
	}
	return first, nil
}

// rebuild sorts the leaves, and grows the tree over each unbroken run of them
// that has an anchor, checking it at each later anchor and checkpoint.
func (log *exportedLog) rebuild() error {
	if err := log.sort(); err != nil {
		return err
	}
	if log.lowest.size >= 0 {
		log.anchors[log.lowest.size] = log.lowest
	}
	tree, unproved := frontier{}, int64(-1) // unproved is the first bare record not yet covered
	for i, leaf := range log.leaves {
		if i == 0 || leaf.index == log.whole {
			log.whole = leaf.index + 1
		}
		anchor, anchored := log.anchors[leaf.index]
		if leaf.index != tree.size && unproved >= 0 {
			break
		}
		if anchored {
			if leaf.index == tree.size && !tree.equal(anchor) {
				return fmt.Errorf("the records before %d are not those that its proof covers", leaf.index)
			}
			tree, unproved = anchor.clone(), -1
			if root, signed := log.roots[tree.size]; signed && root != tree.root() {
				return errRewritten(tree.size)
			}
		}
		if leaf.bare && unproved < 0 {
			unproved = leaf.index
		}
		if leaf.index != tree.size {
			if leaf.bare {
				break
			}
			continue
		}
		tree.add(leaf.hash, nil)
		if root, signed := log.roots[tree.size]; signed {
			if unproved = -1; root != tree.root() {
				return errRewritten(tree.size)
			}
		}
	}
	if unproved >= 0 {
		return fmt.Errorf("record %d has no proof of its own, and the records that would prove it are not all here", unproved)
	}
	return nil
}

func errRewritten(size int64) error {
	return fmt.Errorf("the records before %d are not those that a checkpoint of that size signed", size)
}

// sort orders the leaves and drops repeats, keeping one with a proof if any has.
func (log *exportedLog) sort() error {
	slices.SortFunc(log.leaves, func(a, b leaf) int { return cmp.Compare(a.index, b.index) })
	distinct := log.leaves[:0]
	for _, next := range log.leaves {
		last := len(distinct) - 1
		switch {
		case last < 0 || distinct[last].index != next.index:
			distinct = append(distinct, next)
		case distinct[last].hash != next.hash:
			return fmt.Errorf("there are two different records with index %d", next.index)
		case !next.bare:
			distinct[last].bare = false
		}
	}
	log.leaves = distinct
	return nil
}
