package packet

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/waybill-proxy/waybill/proxy/view"
	"github.com/waybill-proxy/waybill/receipts"
)

// Evidence is what a run's signed records say, and nothing else.
type Evidence struct {
	RunID       string      `json:"run_id"`
	Tasks       []string    `json:"tasks"`
	Principals  []string    `json:"principals"`
	Nodes       []string    `json:"nodes"`
	From        time.Time   `json:"from"`
	Until       time.Time   `json:"until"`
	Ended       bool        `json:"ended"`
	Confinement Confinement `json:"confinement"`
	Records     int         `json:"records"`
	// These count the agent's requests. Unenforced ones passed because it was learning.
	Allowed    int `json:"allowed"`
	Denied     int `json:"denied"`
	Failed     int `json:"failed"`
	Unenforced int `json:"unenforced"`

	Policies []*Policy `json:"policies"`
	Uses     []*Use    `json:"mcp_use"`
	Routes   []*Route  `json:"routes"`
	Denials  []*Denial `json:"denials"`
	Effects  []*Effect `json:"effects_reported"`
	// Calls are the receipts of tool calls, and Decisions what people and Waybill decided.
	Calls     []*receipts.Record `json:"calls"`
	Decisions []*receipts.Record `json:"decisions"`
}

// Confinement says whether Waybill was the run's only way out.
type Confinement string

// A run id that was used twice can be PartlyConfined.
const (
	Confined       Confinement = "confined"
	Unconfined     Confinement = "unconfined"
	PartlyConfined Confinement = "partly_confined"
	NotRecorded    Confinement = "not_recorded"
)

// A Policy is one that judged some of the run's requests.
type Policy struct {
	Version string    `json:"policy_version"`
	Digest  string    `json:"policy_digest"`
	First   time.Time `json:"first_used"`
}

type contract struct {
	Server     string              `json:"server"`
	Tool       string              `json:"tool"`
	ManifestID string              `json:"manifest_id,omitzero"`
	Approved   receipts.Capability `json:"approved,omitzero"`
	Live       receipts.Capability `json:"live,omitzero"`
}

// A Use sums up the calls of one tool under one manifest and one live contract.
type Use struct {
	Contract contract `json:",embed"`
	// Capability repeats Approved, or Live if no manifest covered the calls.
	Capability    receipts.Capability   `json:",embed"`
	Differences   []receipts.Difference `json:"differences"`
	Dispatches    int                   `json:"dispatches"`
	DeniedCalls   int                   `json:"denied_calls"`
	DenialReasons []receipts.Reason     `json:"denial_reasons"`
	// DenialReason is the first of them.
	DenialReason receipts.Reason `json:"denial_reason,omitzero"`
	// Verified names the operations that a worker or a person confirmed.
	Verified []string `json:"external_effects_verified"`
}

type way struct {
	Origin         string              `json:"requested_origin"`
	BindingVersion int                 `json:"binding_version,omitzero"`
	Address        netip.Addr          `json:"connected_address,omitzero"`
	Key            string              `json:"tls_spki_sha256,omitzero"`
	ProxyRoute     string              `json:"proxy_route,omitzero"`
	Inspection     receipts.Inspection `json:"inspection,omitzero"`
	ProposedHost   string              `json:"proposed_host,omitzero"`
	Result         string              `json:"result"`
}

// A Route sums up the requests that took one way and ended alike, Waybill's own included.
type Route struct {
	Way       way          `json:",embed"`
	Resolved  []netip.Addr `json:"resolved_addresses"`
	Requests  int          `json:"requests"`
	BodySent  int          `json:"bodies_sent"`
	Redirects int          `json:"redirects_observed"`
	First     receipts.ID  `json:"first_receipt"`
}

type refusal struct {
	Origin   string            `json:"requested_origin,omitzero"`
	Tool     string            `json:"tool,omitzero"`
	Decision receipts.Decision `json:"decision"`
	Reason   receipts.Reason   `json:"reason"`
}

// A Denial sums up what was refused at one place for one reason.
type Denial struct {
	Refusal refusal     `json:",embed"`
	Count   int         `json:"count"`
	First   receipts.ID `json:"first_receipt"`
}

// An Effect is one report on an operation.
type Effect struct {
	Time        time.Time `json:"time"`
	Tool        string    `json:"tool"`
	OperationID string    `json:"operation_id,omitzero"`
	State       State     `json:"state"`
	// By is the server, a worker or a person.
	By       string      `json:"reported_by"`
	Progress string      `json:"progress,omitzero"`
	Record   receipts.ID `json:"record"`
}

// State is what a report says of an effect.
type State string

// The states.
const (
	Committed       State = "committed"
	PartlyCommitted State = "partly_committed"
	NotCommitted    State = "not_committed"
	InDoubt         State = "in_doubt"
)

// A tally builds Evidence from records, oldest first.
type tally struct {
	*Evidence
	policies map[string]*Policy
	uses     map[contract]*Use
	routes   map[way]*Route
	denials  map[refusal]*Denial
	// sentUnder is the use that dispatched each operation. A worker may report before that is known.
	sentUnder map[operation]*Use
	verified  map[operation]bool
	seen      map[[2]string]bool
}

type operation struct{ server, id string }

func newTally(run string) tally {
	return tally{
		&Evidence{RunID: run, Confinement: NotRecorded}, map[string]*Policy{}, map[contract]*Use{}, map[way]*Route{},
		map[refusal]*Denial{}, map[operation]*Use{}, map[operation]bool{}, map[[2]string]bool{},
	}
}

// group returns the value under key, which is first if there was none.
func group[K comparable, V any](index map[K]*V, list *[]*V, key K, first V) *V {
	if index[key] == nil {
		index[key] = &first
		*list = append(*list, &first)
	}
	return index[key]
}

func include[T comparable](list *[]T, values ...T) {
	for _, value := range values {
		if !slices.Contains(*list, value) {
			*list = append(*list, value)
		}
	}
}

// name adds to a list that may grow long.
func (t tally) name(what string, list *[]string, value string) {
	if key := [2]string{what, value}; value != "" && !t.seen[key] {
		t.seen[key], *list = true, append(*list, value)
	}
}

func isSet(b *bool) bool { return b != nil && *b }

func (t tally) add(r *receipts.Record) {
	if t.Records++; t.From.IsZero() {
		t.From = r.Time
	}
	t.Until = r.Time
	t.name("task", &t.Tasks, r.TaskID)
	t.name("principal", &t.Principals, view.Who(r.Principal, r.Tenant))
	t.name("node", &t.Nodes, r.Node)
	if r.Confined != nil {
		now := map[bool]Confinement{true: Confined, false: Unconfined}[*r.Confined]
		if t.Confinement != NotRecorded && t.Confinement != now {
			now = PartlyConfined
		}
		t.Confinement = now
	}
	if r.PolicyDigest != "" {
		group(t.policies, &t.Policies, r.PolicyDigest, Policy{r.PolicyVersion, r.PolicyDigest, r.Time})
	}
	switch r.Kind {
	case receipts.KindRunStart, receipts.KindRunEnd:
		t.Ended = r.Kind == receipts.KindRunEnd
	case receipts.KindReceipt, receipts.KindDenialsCounted, receipts.KindDNSRefusal:
		t.request(r)
	case receipts.KindExecutionLease:
		t.denied(r)
	case receipts.KindExecutionReport:
		if r.ExecutionAuthority != nil {
			t.confirmed(r, r.ExecutionAuthority.OperationID, stateOf(r.ExecutionAuthority.EffectCommitted), "worker "+r.Worker)
		}
	case receipts.KindOperationDecision:
		states := map[receipts.Verdict]State{receipts.VerdictExecuted: Committed, receipts.VerdictNotExecuted: NotCommitted}
		if r.Review != nil {
			t.confirmed(r, r.Review.OperationID, cmp.Or(states[r.Review.Verdict], InDoubt), r.Reviewer)
		}
		fallthrough
	case receipts.KindReviewDecision:
		if r.Review != nil {
			t.Decisions = append(t.Decisions, r)
		}
	}
}

func (t tally) denied(r *receipts.Record) {
	if view.Status(r) == view.Blocked {
		key := refusal{r.RequestedOrigin, r.Tool, r.Decision, r.Reason}
		group(t.denials, &t.Denials, key, Denial{Refusal: key, First: r.ID}).Count += int(max(r.Count, 1))
	}
}

func (t tally) request(r *receipts.Record) {
	status := view.Status(r)
	if r.ConnectedAddress.IsValid() || len(r.ResolvedAddresses) > 0 || status == view.Allowed {
		key := way{r.RequestedOrigin, r.BindingVersion, r.ConnectedAddress, r.TLSSPKISHA256, r.ProxyRoute, r.Inspection, r.ProposedHost, status}
		route := group(t.routes, &t.Routes, key, Route{Way: key, First: r.ID})
		include(&route.Resolved, r.ResolvedAddresses...)
		if route.Requests++; isSet(r.BodySent) {
			route.BodySent++
		}
		if r.RedirectsObserved != nil {
			route.Redirects += *r.RedirectsObserved
		}
	}
	if r.Purpose != "" {
		return // Waybill's own request. The call that it served tells how that ended.
	}
	switch t.denied(r); status {
	case view.Allowed:
		t.Allowed++
	case view.Blocked:
		t.Denied += int(max(r.Count, 1))
	default:
		t.Failed++
	}
	if r.Enforced != nil && !*r.Enforced {
		t.Unenforced++
	}
	if r.Tool != "" {
		t.call(r)
	}
}

func (t tally) call(r *receipts.Record) {
	t.Calls = append(t.Calls, r)
	check := cmp.Or(r.CapabilityCheck, new(receipts.CapabilityCheck))
	key := contract{r.Server, r.Tool, check.ManifestID, check.Approved, check.Live}
	use := group(t.uses, &t.Uses, key, Use{Contract: key, Capability: cmp.Or(key.Approved, key.Live)})
	include(&use.Differences, check.Differences...)
	if view.Status(r) == view.Blocked {
		use.DeniedCalls, use.DenialReason = use.DeniedCalls+int(max(r.Count, 1)), cmp.Or(use.DenialReason, r.Reason)
		include(&use.DenialReasons, r.Reason)
	}
	if !view.Dispatched(r) {
		return
	}
	use.Dispatches++
	if a := r.ExecutionAuthority; a != nil && a.OperationID != "" {
		op, state := operation{r.Server, a.OperationID}, stateOf(a.EffectCommitted)
		if t.sentUnder[op] == nil {
			if t.sentUnder[op] = use; t.verified[op] {
				use.Verified = append(use.Verified, op.id)
			}
		}
		if state == Committed && a.Batch != nil && a.Batch.Remaining+a.Batch.Unknown > 0 {
			state = PartlyCommitted
		}
		t.Effects = append(t.Effects, &Effect{r.Time, r.Tool, a.OperationID, state, "the server", view.Batch(r), r.ID})
	}
}

func stateOf(committed *bool) State {
	switch {
	case committed == nil:
		return InDoubt
	case *committed:
		return Committed
	}
	return NotCommitted
}

// confirmed adds a report that came from someone other than the server.
func (t tally) confirmed(r *receipts.Record, id string, state State, by string) {
	t.Effects = append(t.Effects, &Effect{r.Time, r.Tool, id, state, by, "", r.ID})
	if op := (operation{r.Server, id}); state == Committed && !t.verified[op] {
		if t.verified[op] = true; t.sentUnder[op] != nil {
			t.sentUnder[op].Verified = append(t.sentUnder[op].Verified, id)
		}
	}
}
