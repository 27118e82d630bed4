package store

import (
	"context"
	"embed"
	"fmt"

	"github.com/jackc/pgx/v5"
)

//go:embed migrations/*.sql
var migrations embed.FS

// migrate applies, in one transaction, the migrations that the database lacks.
// A migration's version is its place in the folder.
func migrate(ctx context.Context, tx pgx.Tx) error {
	files, err := migrations.ReadDir("migrations")
	if err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, takeTurn+`;
		CREATE TABLE IF NOT EXISTS waybill_migrations (
			version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())`); err != nil {
		return err
	}
	var version int
	if err := tx.QueryRow(ctx, `SELECT coalesce(max(version), 0) FROM waybill_migrations`).Scan(&version); err != nil {
		return err
	}
	if version > len(files) {
		return fmt.Errorf("its schema has version %d, and this Waybill knows versions up to %d; upgrade this node", version, len(files))
	}
	for _, file := range files[version:] {
		source, err := migrations.ReadFile("migrations/" + file.Name())
		if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, string(source)); err != nil {
			return fmt.Errorf("migration %s: %w", file.Name(), err)
		}
		version++
		if _, err := tx.Exec(ctx, `INSERT INTO waybill_migrations (version) VALUES ($1)`, version); err != nil {
			return err
		}
	}
	return nil
}
