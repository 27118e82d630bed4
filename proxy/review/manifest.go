package review

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/receipts"
)

// DefaultManifestLifetime is how long a manifest lasts unless its reviewer says otherwise.
const DefaultManifestLifetime = 30 * 24 * time.Hour

// A Manifest is a tool's contract as it was reviewed. It never changes once issued.
type Manifest struct {
	ID        string            `json:"id,omitzero"`
	IssuedFor IssuedFor         `json:"issued_for"`
	Server    ManifestServer    `json:"server"`
	Method    ManifestMethod    `json:"method"`
	Arguments ManifestArguments `json:"arguments"`
	Effects   ManifestEffects   `json:"effects"`
	Policy    ManifestPolicy    `json:"policy"`
	ExpiresAt time.Time         `json:"expires_at,omitzero"`
	// The service sets these two. An imported manifest has no review.
	Issued   Act    `json:"issued,omitzero"`
	ReviewID string `json:"review_id,omitzero"`
}

// IssuedFor says whose calls a manifest covers. An empty field matches any
// caller, except that a principal is always of the tenant named.
type IssuedFor struct {
	Principal string `json:"principal,omitzero"`
	Tenant    string `json:"tenant,omitzero"`
	RunID     string `json:"run_id,omitzero"`
	TaskID    string `json:"task_id,omitzero"`
}

func (f IssuedFor) covers(other IssuedFor) bool {
	return (f.Principal == "" || f.Principal == other.Principal) &&
		(f.Principal == "" && f.Tenant == "" || f.Tenant == other.Tenant) &&
		(f.RunID == "" || f.RunID == other.RunID) && (f.TaskID == "" || f.TaskID == other.TaskID)
}

// ManifestServer says which server a manifest is for, and how it is reached.
type ManifestServer struct {
	// Name is the binding's.
	Name     string `json:"name"`
	Identity string `json:"identity"`
	Version  string `json:"version,omitzero"`
	Origin   string `json:"origin,omitzero"`
	Route    string `json:"route,omitzero"`
}

// ManifestMethod is the tool itself.
type ManifestMethod struct {
	Name         string `json:"name"`
	SchemaDigest string `json:"schema_digest"`
	// ImplementationDigest is "unattested" for a server with no attestation.
	ImplementationDigest string `json:"implementation_digest"`
	// Definition is the tool as the server listed it. An import may lack it.
	Definition jsontext.Value `json:"definition,omitzero"`
}

// ManifestArguments narrows what a call may say.
type ManifestArguments struct {
	Allowed   map[string]jsontext.Value `json:"allowed,omitempty"`
	Forbidden []string                  `json:"forbidden,omitempty"`
}

// EffectClass is a reviewer's judgement of what a tool can do.
type EffectClass string

// The classes that a reviewer can choose. Every class but ReadOnly is a write.
const (
	ReadOnly          EffectClass = "read_only"
	Write             EffectClass = "write"
	ReversibleWrite   EffectClass = "reversible_external_write"
	IrreversibleWrite EffectClass = "irreversible_external_write"
)

// EffectClasses lists them.
var EffectClasses = []EffectClass{ReadOnly, Write, ReversibleWrite, IrreversibleWrite}

// ManifestEffects says what a tool may and may not cause.
type ManifestEffects struct {
	Class          EffectClass `json:"class,omitzero"`
	MayTrigger     []string    `json:"may_trigger,omitempty"`
	MustNotTrigger []string    `json:"must_not_trigger,omitempty"`
}

// ManifestPolicy is the policy that a manifest was issued under.
type ManifestPolicy struct {
	Version string `json:"version"`
}

var manifests = define[Manifest]("manifests")

type manifestIndex struct {
	byID map[string]*Manifest
	// byTool maps a server and then a tool to manifests, newest first.
	byTool map[string]map[string][]*Manifest
}

func newManifestIndex() manifestIndex {
	return manifestIndex{map[string]*Manifest{}, map[string]map[string][]*Manifest{}}
}

func newestFirst(a, b *Manifest) int {
	return cmp.Or(b.Issued.At.Compare(a.Issued.At), strings.Compare(a.ID, b.ID))
}

func (x manifestIndex) set(id string, m *Manifest) {
	if old := x.byID[id]; old != nil {
		tools := x.byTool[old.Server.Name]
		tools[old.Method.Name] = slices.DeleteFunc(tools[old.Method.Name], func(m *Manifest) bool { return m == old })
		delete(x.byID, id)
	}
	if m == nil {
		return
	}
	x.byID[id] = m
	if x.byTool[m.Server.Name] == nil {
		x.byTool[m.Server.Name] = map[string][]*Manifest{}
	}
	tools := x.byTool[m.Server.Name]
	at, _ := slices.BinarySearchFunc(tools[m.Method.Name], m, newestFirst)
	tools[m.Method.Name] = slices.Insert(tools[m.Method.Name], at, m)
}

// Manifests returns from memory those of caller's manifests for a tool that are
// neither revoked nor replaced, expired ones too, newest first. With no tool it
// returns them for all of the server's tools. They must not be changed.
func (s *Service) Manifests(caller *policy.Caller, server, tool string) []*Manifest {
	var found []*Manifest
	collect := func(list []*Manifest) {
		for _, m := range list {
			if g := s.grants[m.ID]; g != nil && g.Revoked == nil && g.Replaced == "" && m.Covers(caller) {
				found = append(found, m)
			}
		}
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	if tool != "" {
		collect(s.manifests.byTool[server][tool])
		return found
	}
	for _, list := range s.manifests.byTool[server] {
		collect(list)
	}
	slices.SortFunc(found, newestFirst)
	return found
}

// GrantedToOthersOnly reports whether a tool has a live manifest, and has never had one that covers caller.
func (s *Service) GrantedToOthersOnly(caller *policy.Caller, server, tool string) bool {
	now := s.Now()
	s.mu.RLock()
	defer s.mu.RUnlock()
	list := s.manifests.byTool[server][tool]
	return slices.ContainsFunc(list, func(m *Manifest) bool { return s.stateOf(m, now).Status == Approved }) &&
		!slices.ContainsFunc(list, func(m *Manifest) bool { return m.Covers(caller) })
}

// A ManifestState is a manifest and what has become of it.
type ManifestState struct {
	*Manifest `json:",embed"`
	// Status is Approved, Expired, Revoked or Replaced, or Void once it has been set against a policy.
	Status     Status `json:"status"`
	Revocation *Act   `json:"revocation,omitzero"`
	ReplacedBy string `json:"replaced_by,omitzero"`
}

// Granted reports whether m still has its approval, whatever the policy makes of it.
func (m ManifestState) Granted() bool { return m.Status == Approved || m.Status == Void }

// stateOf needs s.mu.
func (s *Service) stateOf(m *Manifest, now time.Time) ManifestState {
	return m.under(s.grants[m.ID], now)
}

func (m *Manifest) under(g *grant, now time.Time) ManifestState {
	state := ManifestState{Manifest: m, Status: Expired}
	switch {
	case g == nil:
	case g.Revoked != nil:
		state.Status, state.Revocation = Revoked, g.Revoked
	case g.Replaced != "":
		state.Status, state.ReplacedBy = Replaced, g.Replaced
	case g.live(now):
		state.Status = Approved
	}
	return state
}

// Manifest returns one manifest from memory, whatever has become of it.
func (s *Service) Manifest(id string) (ManifestState, bool) {
	now := s.Now()
	s.mu.RLock()
	defer s.mu.RUnlock()
	if m := s.manifests.byID[id]; m != nil {
		return s.stateOf(m, now), true
	}
	return ManifestState{}, false
}

// FindManifest is Manifest that reads the store while manifests are deferred.
func (s *Service) FindManifest(ctx context.Context, id string) (state ManifestState, found bool, err error) {
	if !s.deferred.Load() {
		state, found = s.Manifest(id)
		return state, found, nil
	}
	err = s.view(ctx, nil, func(t *tx) error {
		if m := manifests.get(t, id); m != nil {
			state, found = m.under(grants.get(t, id), t.now), true
		}
		return nil
	})
	return state, found, err
}

// AllManifests returns every manifest that is kept, oldest first.
func (s *Service) AllManifests() []ManifestState {
	now := s.Now()
	s.mu.RLock()
	defer s.mu.RUnlock()
	all := make([]ManifestState, 0, len(s.manifests.byID))
	for _, m := range s.manifests.byID {
		all = append(all, s.stateOf(m, now))
	}
	slices.SortFunc(all, func(a, b ManifestState) int { return newestFirst(b.Manifest, a.Manifest) })
	return all
}

// Import issues manifests that were written elsewhere: all of them, or none.
// It gives an id and the default lifetime to one that lacks them.
func (s *Service) Import(ctx context.Context, by Act, written ...Manifest) (issued []Manifest, err error) {
	err = s.decide(ctx, nil, func(t *tx) error {
		issued = slices.Clone(written)
		for i := range issued {
			m := &issued[i]
			if err := issue(t, m, by); err != nil {
				return err
			}
			t.record(m.record(by, receipts.VerdictImported))
		}
		return nil
	})
	return issued, err
}

func issue(t *tx, m *Manifest, by Act) error {
	m.ID, m.Issued = cmp.Or(m.ID, newID("cap")), *by.at(t)
	m.Effects.Class = cmp.Or(m.Effects.Class, Write)
	if m.ExpiresAt.IsZero() {
		m.ExpiresAt = t.now.Add(DefaultManifestLifetime)
	}
	switch {
	case m.Server.Name == "" || m.Method.Name == "":
		return errors.New("a manifest needs a server and a method name")
	case len(m.ID) > maxIDLength || strings.HasPrefix(m.ID, reviewPrefix+"-"):
		return fmt.Errorf("a manifest's id has at most %d bytes, and does not start with %q", maxIDLength, reviewPrefix+"-")
	case grants.get(t, m.ID) != nil:
		return fmt.Errorf("manifest %s exists, and a manifest never changes; give the new one another id", m.ID)
	case !t.now.Before(m.ExpiresAt):
		return fmt.Errorf("manifest %s expired at %s", m.ID, m.ExpiresAt.Format(time.RFC3339))
	}
	t.grant(m.ID, &grant{Until: m.ExpiresAt})
	manifests.put(t, m.ID, m)
	t.announce(manifests.key(m.ID))
	t.schedule(manifests.key(m.ID), m.ExpiresAt.Add(decisionKept))
	return nil
}

func (m *Manifest) record(by Act, verdict receipts.Verdict) *receipts.Record {
	return &receipts.Record{
		Kind: receipts.KindReviewDecision, Reviewer: by.Reviewer, ReviewReason: by.Reason,
		Principal: m.IssuedFor.Principal, Tenant: m.IssuedFor.Tenant, RunID: m.IssuedFor.RunID, TaskID: m.IssuedFor.TaskID,
		Server: m.Server.Name, Tool: m.Method.Name, PolicyVersion: m.Policy.Version,
		Review: &receipts.ReviewEvidence{
			ID: m.ReviewID, Verdict: verdict, ManifestID: m.ID, ValidUntil: m.ExpiresAt,
			EffectClass: string(m.Effects.Class), Capability: m.Capability(),
		},
	}
}

// Covers reports whether m was issued for caller.
func (m *Manifest) Covers(caller *policy.Caller) bool {
	return m.IssuedFor.covers(IssuedFor{caller.Principal, caller.Tenant, caller.RunID, caller.TaskID})
}

// Capability is what m binds, as evidence.
func (m *Manifest) Capability() receipts.Capability {
	return receipts.Capability{
		ServerIdentity: m.Server.Identity, ServerVersion: m.Server.Version, SchemaDigest: m.Method.SchemaDigest,
		ImplementationDigest: m.Method.ImplementationDigest, PolicyVersion: m.Policy.Version,
	}
}
