package review

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review/store"
	"github.com/waybill-proxy/waybill/receipts"
)

const (
	// MaxResult is the size of the largest first outcome that is kept.
	MaxResult   = 64 << 10
	maxAttempts = 16
)

// State says what is known of an operation's effect.
type State string

// The states of an operation.
const (
	Sending   State = "sending"
	Completed State = "completed"
	// Unknown may have been executed. It is not sent again until a person resolves it.
	Unknown State = "unknown"
	NotSent State = "not_sent"
	// Open waits for a continuation, a redirect or its next chunk.
	Open State = "open"
	// Task runs at the server, behind a handle.
	Task State = "task"
	// Stopped is a batch that was cut short.
	Stopped State = "stopped"
)

// States lists them.
var States = []State{Sending, Completed, Unknown, NotSent, Open, Task, Stopped}

// underway states are those in which the effect may be happening, or have happened unseen.
func (s State) underway() bool { return s == Sending || s == Unknown || s == Task }

// An Operation is one intended effect, in the ledger.
type Operation struct {
	ID    string `json:"id"`
	Scope `json:",embed"`
	Tool  string `json:"tool,omitzero"`
	State State  `json:"state"`
	// Anonymous says that Waybill made the id, so no caller will present it again.
	Anonymous     bool          `json:"anonymous,omitzero"`
	EffectHash    string        `json:"effect_hash"`
	ApprovalID    string        `json:"approval_id,omitzero"`
	ManifestID    string        `json:"manifest_id,omitzero"`
	PolicyVersion string        `json:"policy_version,omitzero"`
	Caller        policy.Caller `json:"caller,omitzero"`
	// Committed of Records are done, and the InFlight that follow them were claimed last.
	Committed int `json:"records_committed,omitzero"`
	InFlight  int `json:"records_in_flight,omitzero"`
	Records   int `json:"records,omitzero"`
	// Resume says how an open operation may go on, and TaskID is a handle to find it by.
	Resume string `json:"resume,omitzero"`
	TaskID string `json:"handle,omitzero"`
	// Result is the first outcome, if it was at most MaxResult.
	Result   jsontext.Value `json:"result,omitzero"`
	Attempts []Attempt      `json:"attempts,omitempty"`

	// The service sets the rest.
	UpdatedAt  time.Time `json:"updated_at,omitzero"`
	Resolution *Act      `json:"resolution,omitzero"`
	// WorkerRefusal is why a worker behind the server was last told not to commit.
	WorkerRefusal receipts.Reason `json:"worker_refusal,omitzero"`
	// Retired is true once only the effect hash, the state and the progress are kept.
	Retired bool `json:"retired,omitzero"`
}

// An Attempt is one claim of an operation, and how it ended.
type Attempt struct {
	Receipt    receipts.ID     `json:"receipt_id,omitzero"`
	Time       time.Time       `json:"time"`
	ApprovalID string          `json:"approval_id,omitzero"`
	State      State           `json:"state"`
	Reason     receipts.Reason `json:"reason,omitzero"`
}

// An entry is an operation with the ledger's own notes on it.
type entry struct {
	Operation `json:",embed"`
	// Session made the last claim. Lapsed says that it was given up for dead.
	Session string `json:"session,omitzero"`
	Lapsed  bool   `json:"lapsed,omitzero"`
	// RanUnder is the last approval under which anything may have been executed.
	RanUnder string `json:"ran_under,omitzero"`
	// Leased holds the parts for which a worker got a lease and did not give it back.
	Leased []int `json:"leased,omitempty"`
	// Executed holds those of them that a worker reported committed.
	Executed []int `json:"executed,omitempty"`
	// Refused holds the parts that a worker was told not to commit, which is final.
	Refused []int `json:"refused,omitempty"`
	// Queued is its place in the queue for retirement.
	Queued int64 `json:"queued,omitzero"`

	// handle is the TaskID that is indexed.
	handle string
	// key and effect are its names in the tables, once they have been needed.
	key, effect string
	// listed is the row of effects that was last written for it, and listedAs that row's text.
	listed   []unfinished
	listedAs []byte
}

func (e *entry) names() (key, effect string) {
	if e.key == "" {
		e.key, e.effect = e.operationName(e.ID), e.name(e.EffectHash)
	}
	return e.key, e.effect
}

// An unfinished names one operation that has an effect hash.
type unfinished struct {
	Name  string `json:"name"`
	State State  `json:"state"`
}

var (
	operations = define[entry]("operations")
	// effects lists, oldest first, the operations with one effect that are not over.
	effects = define[[]unfinished]("effects")
	handles = define[string]("handles")
)

// operation returns nil if the ledger has never held it.
func (t *tx) operation(scope Scope, id string) *entry {
	name := scope.operationName(id)
	if e := t.entry(name); e != nil {
		return e
	}
	if r := retired.get(t, name); r != nil {
		return &entry{Operation: Operation{ID: id, Scope: scope, State: r.State, EffectHash: r.EffectHash, Committed: r.Committed, Retired: true}}
	}
	return nil
}

// claims are the entries that this node's writer has marked as sending, each with
// the text that it stored. Reading one back then needs no decoding.
type claims map[string]storedEntry

type storedEntry struct {
	*entry
	text []byte
}

// withEffects adds to keys the rows of effects that settling those of them that are
// claims will read. Each would otherwise take a round trip, while other nodes wait.
func (c claims) withEffects(keys []store.Key) []store.Key {
	for _, k := range keys {
		if own, claimed := c[k.Name]; claimed {
			keys = append(keys, effects.key(own.effect))
		}
	}
	return keys
}

func (t *tx) entry(name string) *entry {
	text, own := t.raw(operations.key(name)), t.claims[name]
	delete(t.claims, name) // the rule may change it
	e := own.entry
	if e == nil || !bytes.Equal(own.text, text) {
		e = operations.decode(text)
	}
	if e != nil {
		e.handle = e.TaskID
	}
	return e
}

func (t *tx) unfinished(effect string) []unfinished {
	return *cmp.Or(effects.get(t, effect), new([]unfinished))
}

// index makes e findable by its effect and its handle, or, if gone, no longer.
func (t *tx) index(e *entry, gone bool) {
	name, effect := e.names()
	before := e.listed
	if before == nil || !bytes.Equal(e.listedAs, t.raw(effects.key(effect))) {
		before = t.unfinished(effect)
	}
	list := slices.DeleteFunc(before, func(u unfinished) bool { return u.Name == name })
	if !gone && e.State != Completed && e.State != NotSent {
		list = append(list, unfinished{name, e.State})
	}
	if e.listed = nil; len(list) > 0 {
		effects.put(t, effect, &list)
		e.listed, e.listedAs = list, t.raw(effects.key(effect))
	} else if len(before) > 0 {
		effects.delete(t, effect)
	}
	if e.handle != "" && (gone || e.handle != e.TaskID) {
		if owner := handles.get(t, e.name(e.handle)); owner != nil && *owner == name {
			handles.delete(t, e.name(e.handle))
		}
	}
	if !gone && e.TaskID != "" {
		handles.put(t, e.name(e.TaskID), &name)
	}
}

func (t *tx) write(e *entry) {
	name, _ := e.names()
	e.UpdatedAt = t.now
	t.index(e, false)
	t.requeue(e, name)
	operations.put(t, name, e)
}

func (e *entry) attempt(a Attempt) {
	e.Attempts = append(e.Attempts[max(len(e.Attempts)-maxAttempts+1, 0):], a)
}

func (s *Service) lookUp(ctx context.Context, want []store.Key, find func(*tx) *entry) (_ Operation, found bool, err error) {
	var e *entry
	if err = s.peek(ctx, want, func(t *tx) error { e = find(t); return nil }); e == nil {
		return Operation{}, false, err
	}
	return e.Operation, true, err
}

// Operation returns the operation with this id.
func (s *Service) Operation(ctx context.Context, scope Scope, id string) (Operation, bool, error) {
	name := scope.operationName(id)
	return s.lookUp(ctx, []store.Key{operations.key(name), retired.key(name)}, func(t *tx) *entry { return t.operation(scope, id) })
}

// Unfinished returns an operation with this effect that is not over: one that
// is sending, unknown or a task if there is one, or else the newest.
func (s *Service) Unfinished(ctx context.Context, scope Scope, effectHash string) (Operation, bool, error) {
	effect := scope.name(effectHash)
	return s.lookUp(ctx, []store.Key{effects.key(effect)}, func(t *tx) *entry {
		list := t.unfinished(effect)
		if i := slices.IndexFunc(list, func(u unfinished) bool { return u.State.underway() }); i >= 0 {
			return t.entry(list[i].Name)
		}
		if len(list) > 0 {
			return t.entry(list[len(list)-1].Name)
		}
		return nil
	})
}

// OperationByTask returns the operation that was last settled with this handle.
func (s *Service) OperationByTask(ctx context.Context, scope Scope, taskID string) (Operation, bool, error) {
	handle := scope.name(taskID)
	return s.lookUp(ctx, []store.Key{handles.key(handle)}, func(t *tx) *entry {
		if name := handles.get(t, handle); name != nil {
			return t.entry(*name)
		}
		return nil
	})
}

// Operations returns the operations that are not retired and that keep
// selects, in the order of their last change. Results are left out.
func (s *Service) Operations(ctx context.Context, keep func(*Operation) bool) (found []Operation, err error) {
	err = each(ctx, s, operations, "", func(_ string, e *entry) error {
		if e.Result = nil; keep(&e.Operation) {
			found = append(found, e.Operation)
		}
		return nil
	})
	slices.SortFunc(found, func(a, b Operation) int { return a.UpdatedAt.Compare(b.UpdatedAt) })
	return found, err
}
