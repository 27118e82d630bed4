package review

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/review/store"
	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/receipts/quickjson"
)

// head is the one value that every transaction reads.
type head struct {
	Clock clock `json:"clock"`
	// Epoch counts changes to what nodes keep in memory.
	Epoch int64 `json:"epoch"`
	// Halt is the order in force, if there is one.
	Halt *Act `json:"halt,omitzero"`
	// Settled counts the bytes of all operations that were ever queued for retirement.
	Settled int64 `json:"settled"`
	// Move is set in an embedded store once it is being moved into PostgreSQL.
	Move *move `json:"move,omitzero"`
	// MovedIn is the id of the move that filled a shared store.
	MovedIn string `json:"moved_in,omitzero"`
}

var heads = define[head]("head")

const headName = "head"

// A tx is what a rule sees of the store. If the rule returns an error, its
// writes are dropped. A failure of the store unwinds the rule as a panic, so
// that no rule can mistake it for a missing value.
type tx struct {
	head
	now    time.Time
	reader store.Reader
	claims claims
	writes []store.Entry
	// dirty makes the transaction commit even if it has no writes.
	dirty bool
	// records go to the log once the transaction has committed.
	records []*receipts.Record
	// amends runs in a later transaction if this one may or may not have committed.
	amends rule
}

// A rule is the body of a transaction.
type rule func(*tx) error

type storeFailure struct{ error }

func must(err error) {
	if err != nil {
		panic(storeFailure{err})
	}
}

// run applies r. refusal is the rule's own error, and failure the store's.
func (t *tx) run(r rule) (refusal, failure error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case storeFailure:
			failure = p.error
		case error:
			refusal = errors.Join(p, errors.New(string(debug.Stack())))
		default:
			refusal = fmt.Errorf("review: %v\n%s", p, debug.Stack())
		}
	}()
	return r(t), nil
}

func (t *tx) loadHead() {
	if stored := heads.get(t, headName); stored != nil {
		t.head = *stored
	}
}

func (t *tx) raw(k store.Key) []byte {
	for i := len(t.writes) - 1; i >= 0; i-- {
		if t.writes[i].Key == k {
			return t.writes[i].Value
		}
	}
	value, err := t.reader.Get(k)
	must(err)
	return value
}

// A table holds JSON values of one type.
type table[T any] store.Table

// tables lists every table, for moving a store.
var tables []store.Table

func define[T any](name store.Table) table[T] {
	tables = append(tables, name)
	return table[T](name)
}

func (b table[T]) key(name string) store.Key { return store.Key{Table: store.Table(b), Name: name} }

func (b table[T]) decode(value []byte) *T {
	if value == nil {
		return nil
	}
	v := new(T)
	if err := json.Unmarshal(value, v); err != nil {
		panic(fmt.Errorf("the review store's table %s holds a damaged value: %w", b, err))
	}
	return v
}

// get returns nil if there is no such value.
func (b table[T]) get(t *tx, name string) *T { return b.decode(t.raw(b.key(name))) }

// all returns the values of those names that have one.
func (b table[T]) all(t *tx, names []string) []*T {
	keys := make([]store.Key, len(names))
	for i, name := range names {
		keys[i] = b.key(name)
	}
	must(t.reader.Expect(keys))
	var values []*T
	for _, name := range names {
		if v := b.get(t, name); v != nil {
			values = append(values, v)
		}
	}
	return values
}

func (b table[T]) put(t *tx, name string, v *T) {
	t.writes = append(t.writes, store.Entry{Key: b.key(name), Value: encode(v)})
}

func (b table[T]) delete(t *tx, name string) {
	t.writes = append(t.writes, store.Entry{Key: b.key(name)})
}

// A row is a value with its name.
type row[T any] struct {
	name  string
	value *T
}

// scan returns up to limit rows with from <= name < to. It does not see this rule's own writes.
func (b table[T]) scan(t *tx, from, to string, limit int) []row[T] {
	entries, err := t.reader.Scan(store.Table(b), from, to, limit)
	must(err)
	rows := make([]row[T], len(entries))
	for i, e := range entries {
		rows[i] = row[T]{e.Name, b.decode(e.Value)}
	}
	return rows
}

// under returns all rows whose names start with prefix.
func (b table[T]) under(t *tx, prefix string) []row[T] {
	return b.scan(t, prefix, prefix+store.End, 1<<30)
}

// encoders holds the quickjson.Encoder of each type that has been stored.
var encoders sync.Map

func encode[T any](v *T) []byte {
	encoder, known := encoders.Load(reflect.TypeFor[T]())
	if !known {
		encoder = quickjson.For[T](jsontext.PreserveRawStrings(true))
		encoders.Store(reflect.TypeFor[T](), encoder)
	}
	scratch := scratches.Get().(*[]byte)
	defer scratches.Put(scratch)
	value, err := encoder.(quickjson.Encoder[T]).Append((*scratch)[:0], v)
	if err != nil {
		panic(err)
	}
	return bytes.Clone(value)
}

var scratches = sync.Pool{New: func() any { return new(make([]byte, 0, 4<<10)) }}

// digest makes a name of fixed length from text that callers chose.
func digest(parts ...string) string {
	joined := make([]byte, 0, 256)
	for _, p := range parts {
		joined = append(binary.AppendUvarint(joined, uint64(len(p))), p...)
	}
	sum := sha256.Sum256(joined)
	return hex.EncodeToString(sum[:16])
}

// ordinal spells n so that names sort as the numbers do.
func ordinal(n int64) string {
	return hex.EncodeToString(binary.BigEndian.AppendUint64(nil, uint64(max(n, 0))))
}

func newID(prefix string) string {
	var raw [6]byte
	rand.Read(raw[:])
	return prefix + "-" + hex.EncodeToString(raw[:])
}
