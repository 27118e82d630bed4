package export

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/receipts"
)

// Rejected is a record that a sink will not take, kept whole.
type Rejected struct {
	Format int         `json:"format"`
	Sink   string      `json:"sink"`
	Index  int64       `json:"index"`
	ID     receipts.ID `json:"id"`
	// Time is the record's.
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`
	// Event carries its own proof, whatever the sink's settings.
	Event jsontext.Value `json:"event"`
}

// keep makes rejected records durable, before the cursor passes them.
func (f *feed) keep(batch []receipts.Proven, rejected []rejection) error {
	var lines []byte
	var whole encoder
	for _, r := range rejected {
		p := batch[r.at]
		e := whole.encode(0, p.Entry, math.MaxInt, p.AppendToken)
		line, err := json.Marshal(Rejected{formatVersion, f.config.Name, p.Index, receipts.ID(text(e.id)), e.time, describe(f.config, r.reason), e.json})
		if err != nil {
			return err
		}
		lines = append(append(lines, line...), '\n')
	}
	if err := appendLines(f.rejectedPath, `{"format":`, lines); err != nil {
		return fmt.Errorf("keep rejected events: %w", err)
	}
	f.logger.Warn().Int("events", len(rejected)).Str("reason", describe(f.config, rejected[0].reason)).Msg("a sink rejected events; `waybill export rejected` lists them")
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cursor.Rejected += int64(len(rejected))
	return nil
}

// Rejected gives visit each record that is kept for a sink, oldest first.
func (e *Exporter) Rejected(name string, visit func(Rejected) error) error {
	f, err := e.find(name)
	if err != nil {
		return err
	}
	kept, err := os.Open(f.rejectedPath)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer kept.Close()
	for in := bufio.NewReader(kept); ; {
		line, err := in.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil // Half a line is still being written, or will be again.
		} else if err != nil {
			return err
		}
		var r Rejected
		if err := json.Unmarshal(line, &r); r.Format > formatVersion {
			return errNewer(f.rejectedPath, r.Format)
		} else if err != nil {
			return fmt.Errorf("%s: %w", f.rejectedPath, err)
		}
		if err := visit(r); err != nil {
			return err
		}
	}
}

// Clear deletes the events that are kept for a sink, and forgets its gaps.
func (e *Exporter) Clear(name string) error {
	return e.change(name, func(f *feed, c *cursor) error {
		if err := os.Remove(f.rejectedPath); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		c.Rejected, c.Missed = 0, 0
		return nil
	})
}
