package export

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"
	"github.com/google/renameio/v2"

	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/receipts/durable"
)

// formatVersion is the version of cursors and of kept events.
const formatVersion = 1

// A cursor is how far a sink has acknowledged the log.
type cursor struct {
	Format int    `json:"format"`
	Origin string `json:"origin"`
	// Next is the first record that is neither acknowledged nor kept as rejected.
	Next int64 `json:"next"`
	// Rejected counts the events that are kept.
	Rejected int64 `json:"rejected"`
	// Missed counts the records that retention removed before the sink had them.
	Missed int64 `json:"missed"`
}

// loadCursor starts a new sink at the oldest record.
func loadCursor(path string, log receipts.Status) (c cursor, err error) {
	saved, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return cursor{Format: formatVersion, Origin: log.Origin, Next: log.First}, nil
	} else if err != nil {
		return c, err
	}
	if err := json.Unmarshal(saved, &c); c.Format > formatVersion {
		return c, errNewer(path, c.Format)
	} else if err != nil || c.Format < 1 || c.Next < 0 {
		return c, fmt.Errorf("%s is not a sink's cursor; remove it to send the whole log again", path)
	}
	if c.Origin != log.Origin {
		// The log was restored, and from there on it holds other records.
		c.Origin, c.Next = log.Origin, min(c.Next, log.OriginFirst)
	}
	if c.Next > log.Size {
		// The log's folder was put back to an older copy, at a point that is not known.
		c.Next = log.First
	}
	return c, nil
}

func errNewer(path string, format int) error {
	return fmt.Errorf("%s has format %d, and this version of Waybill reads only %d: upgrade it", path, format, formatVersion)
}

func (c cursor) save(path string) error {
	text, err := json.Marshal(c)
	if err == nil {
		err = renameio.WriteFile(path, append(text, '\n'), 0o600, renameio.WithTempDir(filepath.Dir(path)))
	}
	if err == nil {
		err = durable.SyncFolder(filepath.Dir(path))
	}
	if err != nil {
		return fmt.Errorf("save the cursor: %w", err)
	}
	return nil
}
