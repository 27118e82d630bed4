package advice

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"

	"github.com/rogpeppe/go-internal/diff"
	"go.yaml.in/yaml/v3"

	"github.com/waybill-proxy/waybill/proxy/policy"
)

// An Edit is a change to a policy file that is known to load.
type Edit struct {
	// Summary says what the edit allows, and Diff shows it in unified form.
	Summary string `json:"summary"`
	Diff    string `json:"diff"`
	// Notes say what else the reviewer should know.
	Notes []string `json:"notes,omitempty"`
	// Base is the digest of the policy that the edit applies to.
	Base string `json:"policy_digest"`

	before, after *policy.Policy
}

// An editor changes at most one of a policy's bindings, and may add others.
type editor struct {
	*document
	policy *policy.Policy
	// index is the binding that was changed, or -1.
	index int
}

func newEditor(p *policy.Policy) *editor { return &editor{newDocument(p.Source), p, -1} }

// open returns the node of b, which is about to change.
func (e *editor) open(b *policy.Binding) *yaml.Node {
	e.index = slices.Index(e.policy.Bindings, b)
	return e.binding(e.index)
}

func (e *editor) add(drafts ...*Draft) {
	bindings := make([][]string, len(drafts))
	for i, d := range drafts {
		bindings[i] = d.lines()
	}
	e.addBindings(bindings)
}

// finish raises the changed binding's version, and proves that the new text
// loads and that no other binding changed, as one could through a YAML anchor.
func (e *editor) finish(summary string) (*Edit, error) {
	p := e.policy
	if e.index >= 0 && p.Bindings[e.index].Version > 0 {
		e.set(e.binding(e.index), "binding_version", strconv.Itoa(p.Bindings[e.index].Version+1))
	}
	var after *policy.Policy
	if e.err == nil {
		after, e.err = policy.Parse(e.text, p.Dir)
	}
	for i, b := range p.Bindings {
		if e.err == nil && i != e.index && (i >= len(after.Bindings) || after.Bindings[i].Fingerprint != b.Fingerprint) {
			e.err = fmt.Errorf("it would also change the binding on line %d, which shares a YAML anchor", b.Line())
		}
	}
	if e.err != nil {
		return nil, fmt.Errorf("make this edit by hand (%s): %w", summary, e.err)
	}
	return &Edit{Summary: summary, Diff: Diff(cmp.Or(p.File, "policy"), p.Source, e.text), Base: p.Digest, before: p, after: after}, nil
}

// Diff shows in unified form how two policies that load differ.
func Diff(name string, before, after []byte) string {
	plain := func(source []byte) []byte {
		text, _ := policy.Text(source)
		return bytes.ReplaceAll(text, []byte("\r"), nil)
	}
	_, unified, _ := bytes.Cut(diff.Diff(name, plain(before), name, plain(after)), []byte("\n"))
	return string(unified)
}

// Add is the edit that appends drafts to a policy's bindings.
func Add(p *policy.Policy, drafts []*Draft) (*Edit, error) {
	e := newEditor(p)
	e.add(drafts...)
	edit, err := e.finish("add the learned bindings")
	if err != nil {
		return nil, err
	}
	for _, d := range drafts {
		for _, note := range d.Notes {
			edit.Notes = append(edit.Notes, string(d.Host)+": "+note)
		}
	}
	return edit, nil
}

// Policy is the policy as the edit leaves it.
func (e *Edit) Policy() *policy.Policy { return e.after }

// Apply writes the policy's file, unless it has changed since it was loaded. It
// writes in place, since a confined command is kept from that very file, and
// might get hold of a new one before it was renamed.
func (e *Edit) Apply() error {
	file, err := os.OpenFile(e.before.File, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	current, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	if !bytes.Equal(current, e.before.Source) {
		return errors.New(e.before.File + " has changed since this edit was made, so it was left alone")
	}
	if err := overwrite(file, e.after.Source); err != nil {
		// The old text still has its room, even on a full disk.
		return errors.Join(err, overwrite(file, current))
	}
	return nil
}

func overwrite(file *os.File, text []byte) error {
	if _, err := file.WriteAt(text, 0); err != nil {
		return err
	}
	return errors.Join(file.Truncate(int64(len(text))), file.Sync())
}
