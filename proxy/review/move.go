package review

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/review/store"
)

var errMoved = problem.Hint(errors.New("the embedded review store was moved into PostgreSQL"),
	"set review.store in the policy to that database")

// A move marks an embedded store, so that it is never used beside its copy.
type move struct {
	ID   string `json:"id"`
	Done bool   `json:"done,omitzero"`
}

// Moved counts what a move copied, by table.
type Moved map[store.Table]int

// direct applies r to st as a transaction of its own, with no Service between.
func direct(ctx context.Context, st store.Store, r func(*tx, store.Writer) error) error {
	return st.Update(ctx, nil, func(w store.Writer) error {
		t := tx{reader: w, now: w.Now()}
		if err := errors.Join(t.run(func(t *tx) error { t.loadHead(); return r(t, w) })); err != nil || !t.dirty {
			return err
		}
		heads.put(&t, headName, &t.head)
		return store.PutAll(w, t.writes)
	})
}

// holdsAuthority reports whether anything is stored that it would be unsafe to forget.
func (t *tx) holdsAuthority() bool {
	for _, name := range []store.Table{store.Table(grants), store.Table(operations), store.Table(retired), store.Table(marks)} {
		entries, err := t.reader.Scan(name, "", store.End, 1)
		if must(err); len(entries) > 0 {
			return true
		}
	}
	return false
}

// checkMoved refuses to leave an embedded store's ledger or halt behind unnoticed.
func checkMoved(ctx context.Context, c Config) error {
	if _, err := os.Stat(c.Path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	embedded, err := store.OpenBolt(c.Path, c.Now)
	if err != nil {
		return err
	}
	return errors.Join(direct(ctx, embedded, func(t *tx, _ store.Writer) error {
		if t.Move != nil && t.Move.Done || t.Move == nil && t.Halt == nil && !t.holdsAuthority() {
			return nil
		}
		return problem.Hint(fmt.Errorf("review.store is set, and %s still holds approvals, operations or a halt", c.Path),
			"take them along with `waybill fleet move`, or delete that file to give them up")
	}), embedded.Close())
}

// Move copies the embedded store at c.Path into the database at c.URL, in one
// transaction, and marks the file so that it is not used again. The database
// must hold no authority yet, and have no running node. A move that was cut
// short is finished by another.
func Move(ctx context.Context, c Config) (moved Moved, err error) {
	if _, err := os.Stat(c.Path); err != nil {
		return nil, fmt.Errorf("there is no embedded store to move: %w", err)
	}
	// Opening it settles what a crash left sending, and empties the outbox.
	if s, err := New(ctx, Config{Path: c.Path, Log: c.Log, Node: c.Node, Logger: c.Logger, Now: c.Now}); err == nil {
		if err := s.Close(); err != nil {
			return nil, err
		}
	} else if !errors.Is(err, errMoved) {
		return nil, err
	}
	from, err := store.OpenBolt(c.Path, time.Now)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, from.Close()) }()
	to, err := store.OpenPostgres(ctx, c.URL, c.Roots)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, to.Close()) }()

	var source head
	mark := func(change func(*tx)) error {
		return direct(ctx, from, func(t *tx, _ store.Writer) error {
			change(t)
			source, t.dirty = t.head, true
			return nil
		})
	}
	if err := mark(func(*tx) {}); err != nil {
		return nil, err
	}
	moved = Moved{}
	receive := func(then func(*tx, store.Writer) error) error {
		return direct(ctx, to, func(t *tx, w store.Writer) error {
			if source.Move != nil && source.Move.ID == t.MovedIn {
				return nil
			}
			if err := t.canReceive(source); err != nil {
				return err
			}
			return then(t, w)
		})
	}
	// The file is marked before the copy exists, but not for a move that would be refused.
	if err := receive(func(*tx, store.Writer) error { return nil }); err != nil {
		return nil, err
	}
	if err := mark(func(t *tx) { t.Move = cmp.Or(t.Move, &move{ID: newID("move")}) }); err != nil {
		return nil, err
	}
	if err := receive(func(t *tx, w store.Writer) error {
		t.receive(source)
		return copyTables(ctx, from, w, moved)
	}); err != nil {
		return nil, err
	}
	return moved, mark(func(t *tx) { t.Move.Done = true })
}

func (t *tx) canReceive(source head) error {
	if source.Move != nil && source.Move.Done {
		return errors.New("this store was moved into another database, which has gone on without it")
	}
	for _, m := range members.under(t, "") {
		if !m.value.Left && t.now.Sub(m.value.Seen) < deadAfter {
			return fmt.Errorf("node %s is running on that database; stop it for the move", m.value.Node)
		}
	}
	if t.holdsAuthority() || len(reviews.scan(t, "", store.End, 1)) > 0 {
		return errors.New("that database already holds reviews or operations, and two stores cannot be merged; move into an empty one")
	}
	return nil
}

func (t *tx) receive(source head) {
	// The gap in the changes makes whoever has a copy in memory read everything again.
	t.Epoch = max(t.Epoch, source.Epoch) + 1
	t.Settled, t.MovedIn, t.dirty = source.Settled, source.Move.ID, true
	if source.Halt != nil {
		t.Halt = source.Halt
	}
	if source.Clock.Now.After(t.Clock.Now) {
		t.Clock = clock{Now: source.Clock.Now, Wall: t.now}
	}
}

func copyTables(ctx context.Context, from store.Store, to store.Writer, moved Moved) error {
	return from.View(ctx, nil, func(r store.Reader) error {
		for _, name := range tables {
			for next := ""; name != store.Table(heads) && name != store.Table(changes); {
				page, err := r.Scan(name, next, store.End, sweepPage)
				if err != nil {
					return err
				}
				if len(page) == 0 {
					break
				}
				// The scan sends the page on, so that the transaction never idles.
				if err := store.PutAll(to, page); err != nil {
					return err
				}
				if _, err := to.Scan(name, "", "", 0); err != nil {
					return err
				}
				moved[name] += len(page)
				next = page[len(page)-1].Name + "\x00"
			}
		}
		return nil
	})
}
