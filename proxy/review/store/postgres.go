package store

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// takeTurn waits for the writers' lock. A node that goes silent while it
	// holds the lock loses its session, so it cannot stall the rest for long.
	takeTurn = `SELECT set_config('idle_in_transaction_session_timeout', '1s', true),
		set_config('lock_timeout', '3s', true), set_config('plan_cache_mode', 'force_generic_plan', true),
		pg_advisory_xact_lock(x'57617962696c6c'::bigint)`
	selectKeys = `SELECT clock_timestamp(), array(
		SELECT (SELECT value FROM waybill_entries WHERE kind = k.kind AND name = k.name)
		FROM unnest($1::text[], $2::bytea[]) WITH ORDINALITY AS k(kind, name, n) ORDER BY n)`
	selectRange = `SELECT name, value FROM waybill_entries WHERE kind = $1 AND name >= $2 AND name < $3 ORDER BY name LIMIT $4`
	deleteKey   = `DELETE FROM waybill_entries WHERE kind = $1 AND name = $2`
	upsertKeys  = `INSERT INTO waybill_entries SELECT * FROM unnest($1::text[], $2::bytea[], $3::bytea[])
		ON CONFLICT (kind, name) DO UPDATE SET value = excluded.value`
)

// Postgres is the store that a fleet shares. A transaction that wants all the
// keys that it gets takes two round trips.
type Postgres struct{ writer, readers *pgxpool.Pool }

// OpenPostgres connects to the database at url and brings its schema up to date.
// roots, unless nil, verifies the server where the URL names no sslrootcert.
func OpenPostgres(ctx context.Context, url string, roots *x509.CertPool) (*Postgres, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The cause may quote the URL, with its password.
		return nil, errors.New("review.store is not a valid PostgreSQL URL")
	}
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = 5 * time.Second
	}
	for _, host := range append(config.ConnConfig.Fallbacks, &pgconn.FallbackConfig{TLSConfig: config.ConnConfig.TLSConfig}) {
		if host.TLSConfig != nil && host.TLSConfig.RootCAs == nil {
			host.TLSConfig.RootCAs = roots
		}
	}
	// The writer, and so the heartbeat, has a connection that readers cannot take.
	own := config.Copy()
	own.MaxConns, own.MinConns, own.MinIdleConns = 1, 0, 0
	writer, err := pgxpool.NewWithConfig(ctx, own)
	if err != nil {
		return nil, err
	}
	p := &Postgres{writer: writer}
	if p.readers, err = pgxpool.NewWithConfig(ctx, config); err != nil {
		writer.Close()
		return nil, err
	}
	if err := pgx.BeginTxFunc(ctx, writer, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error { return migrate(ctx, tx) }); err != nil {
		return nil, errors.Join(fmt.Errorf("PostgreSQL: %w", err), p.Close())
	}
	return p, nil
}

// View implements Store.
func (p *Postgres) View(ctx context.Context, want []Key, fn func(Reader) error) error {
	return p.session(ctx, p.readers, func(tx *postgresTx) error {
		if err := tx.fetch(&pgx.Batch{}, want); err != nil {
			return err
		}
		return fn(tx)
	})
}

// Update implements Store.
func (p *Postgres) Update(ctx context.Context, want []Key, fn func(Writer) error) error {
	return p.session(ctx, p.writer, func(tx *postgresTx) error {
		begin := &pgx.Batch{}
		// Only at this level do reads see what was committed during the wait for the lock.
		begin.Queue(`BEGIN ISOLATION LEVEL READ COMMITTED`)
		begin.Queue(takeTurn)
		if err := tx.fetch(begin, want); err != nil {
			return err
		}
		if err := fn(tx); err != nil {
			return err
		}
		commit := tx.writes()
		commit.Queue(`COMMIT`)
		return tx.send(commit)
	})
}

// Write implements Store.
func (p *Postgres) Write(ctx context.Context, entries []Entry) error {
	return p.session(ctx, p.readers, func(tx *postgresTx) error {
		return errors.Join(PutAll(tx, entries), tx.send(tx.writes()))
	})
}

// session lends fn a connection. The pool closes one that comes back in the
// middle of a transaction, which rolls it back.
func (p *Postgres) session(ctx context.Context, pool *pgxpool.Pool, fn func(*postgresTx) error) error {
	return pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		err := fn(&postgresTx{ctx: ctx, conn: conn, known: map[Key][]byte{}, dirty: map[Key]bool{}})
		if conn.Conn().IsClosed() && !errors.Is(ctx.Err(), context.Canceled) {
			// What broke one connection has most likely broken them all.
			p.writer.Reset()
			p.readers.Reset()
		}
		return err
	})
}

// Shared implements Store.
func (p *Postgres) Shared() bool { return true }

// Close implements Store.
func (p *Postgres) Close() error {
	p.writer.Close()
	p.readers.Close()
	return nil
}

// postgresTx remembers what it read, and holds writes back until they matter.
type postgresTx struct {
	ctx   context.Context
	conn  *pgxpool.Conn
	now   time.Time
	known map[Key][]byte
	dirty map[Key]bool
}

func (t *postgresTx) send(b *pgx.Batch) error { return t.conn.SendBatch(t.ctx, b).Close() }

// fetch sends b, and in the same round trip reads keys and the clock.
func (t *postgresTx) fetch(b *pgx.Batch, keys []Key) error {
	kinds, names := make([]string, len(keys)), make([][]byte, len(keys))
	for i, k := range keys {
		kinds[i], names[i] = string(k.Table), []byte(k.Name)
	}
	var values [][]byte
	b.Queue(selectKeys, kinds, names).QueryRow(func(row pgx.Row) error { return row.Scan(&t.now, &values) })
	if err := t.send(b); err != nil {
		return err
	}
	for i, k := range keys {
		t.known[k] = values[i]
	}
	return nil
}

// writes returns the statements for what has been put since the last call.
func (t *postgresTx) writes() *pgx.Batch {
	b := &pgx.Batch{}
	var kinds []string
	var names, values [][]byte
	for k := range t.dirty {
		if value := t.known[k]; value == nil {
			b.Queue(deleteKey, string(k.Table), []byte(k.Name))
		} else {
			kinds, names, values = append(kinds, string(k.Table)), append(names, []byte(k.Name)), append(values, value)
		}
	}
	if len(kinds) > 0 {
		b.Queue(upsertKeys, kinds, names, values)
	}
	clear(t.dirty)
	return b
}

func (t *postgresTx) Now() time.Time { return t.now }

func (t *postgresTx) Get(k Key) ([]byte, error) {
	err := t.Expect([]Key{k})
	return t.known[k], err
}

func (t *postgresTx) Expect(keys []Key) error {
	var missing []Key
	for _, k := range keys {
		if _, ok := t.known[k]; !ok {
			missing = append(missing, k)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return t.fetch(&pgx.Batch{}, missing)
}

func (t *postgresTx) Scan(table Table, from, to string, limit int) ([]Entry, error) {
	var found []Entry
	b := t.writes()
	b.Queue(selectRange, string(table), []byte(from), []byte(to), limit).Query(func(rows pgx.Rows) error {
		var name, value []byte
		_, err := pgx.ForEachRow(rows, []any{&name, &value}, func() error {
			found = append(found, Entry{Key{table, string(name)}, value})
			t.known[Key{table, string(name)}] = value
			return nil
		})
		return err
	})
	err := t.send(b)
	return found, err
}

func (t *postgresTx) Put(e Entry) error {
	t.known[e.Key], t.dirty[e.Key] = e.Value, true
	return nil
}
