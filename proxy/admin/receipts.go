package admin

import (
	"bufio"
	"context"
	"errors"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/receipts/export"
)

// ListReceipts gives the records that a query selects, as they were signed.
var ListReceipts = DefineList("receipts/list", func(ctx context.Context, n *node.Node, q receipts.Query, send func(jsontext.Value) error) error {
	return sendEntries(n.Log.Query(ctx, q), send)
})

// FollowReceipts is ListReceipts that goes on with new records while a server runs.
var FollowReceipts = DefineList("receipts/follow", func(ctx context.Context, n *node.Node, q receipts.Query, send func(jsontext.Value) error) error {
	if !n.Serving() {
		return sendEntries(n.Log.Query(ctx, q), send)
	}
	if err := sendEntries(n.Log.Follow(ctx, q), send); !errors.Is(err, receipts.ErrClosed) {
		return err
	}
	return nil
})

func sendEntries(entries iter.Seq2[receipts.Entry, error], send func(jsontext.Value) error) error {
	for e, err := range entries {
		if err == nil {
			err = send(e.JSON)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ShowReceipt gives the record with an id, as it was signed.
var ShowReceipt = Define("receipts/show", func(ctx context.Context, n *node.Node, id receipts.ID) (jsontext.Value, error) {
	e, err := n.Log.Get(ctx, id)
	if errors.Is(err, receipts.ErrNotFound) {
		err = problem.Hint(err, "`waybill receipts list` shows the ids; a request has its receipt once it has ended")
	}
	return e.JSON, err
})

// A LogStatus is the log's extent, its keys and its newest checkpoint.
type LogStatus struct {
	receipts.Status
	Keys       []string             `json:"keys"`
	Checkpoint *receipts.Checkpoint `json:"checkpoint"`
	// Problem is why the log cannot be written now, if it cannot.
	Problem string `json:"problem,omitzero"`
}

// DescribeLog signs all that is waiting, and gives the log's status.
var DescribeLog = Define("receipts/status", func(_ context.Context, n *node.Node, _ None) (LogStatus, error) {
	checkpoint, err := n.Log.Checkpoint()
	status := LogStatus{Status: n.Log.Status(), Keys: n.Log.Keys(), Checkpoint: checkpoint}
	if failing := n.Log.Err(); failing != nil {
		status.Problem = failing.Error()
	}
	return status, err
})

// RotateSigningKey changes to the policy's signing_key or else to a generated
// key, and gives all the verifier keys.
var RotateSigningKey = Define("receipts/rotate-key", func(_ context.Context, n *node.Node, _ None) ([]string, error) {
	p, err := n.Policy()
	if err != nil {
		return nil, err
	}
	err = n.Log.RotateKey(p.SigningKeyFile())
	return n.Log.Keys(), err
})

// Progress is how much of a long job is done, in any unit.
type Progress struct {
	Done  int64 `json:"done,omitzero"`
	Total int64 `json:"total,omitzero"`
}

// A VerifyStep tells of progress. The last one has the report.
type VerifyStep struct {
	Progress
	Report *receipts.Report `json:"report,omitzero"`
}

// VerifyLog verifies the whole log.
var VerifyLog = DefineList("receipts/verify", func(ctx context.Context, n *node.Node, o receipts.VerifyOptions, send func(VerifyStep) error) error {
	status := n.Log.Status()
	o.Progress = func(records int64) {
		_ = send(VerifyStep{Progress: Progress{records, status.Size - status.First}}) // If the caller has left, ctx ends.
	}
	report, err := n.Log.Verify(ctx, o)
	if errors.Is(err, receipts.ErrBadKey) {
		return problem.Usage(err)
	} else if err != nil {
		return err
	}
	return send(VerifyStep{Report: &report})
})

// A Piece is the next part of a file.
type Piece struct {
	Progress
	Data []byte `json:"data"`
}

// pieces is a writer that sends a file.
type pieces struct {
	Progress
	send func(Piece) error
}

const pieceBytes = 48 << 10

func (p *pieces) Write(data []byte) (int, error) {
	for part := range slices.Chunk(data, pieceBytes) {
		if err := p.send(Piece{p.Progress, part}); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

// An ExportRequest selects records, and names the format to write them in.
type ExportRequest struct {
	Query  receipts.Query `json:"query"`
	Format string         `json:"format"`
}

// formats write an export, by name.
var formats = map[string]func(io.Writer, iter.Seq2[receipts.Proven, error]) error{
	"jsonl": receipts.WriteLines,
	"ocsf":  export.WriteOCSF,
	"csv":   export.WriteCSV,
}

// ExportReceipts gives the file that holds the selected records.
var ExportReceipts = DefineList("receipts/export", func(ctx context.Context, n *node.Node, req ExportRequest, send func(Piece) error) error {
	write := formats[req.Format]
	if write == nil {
		return problem.Usagef("there is no format %q; choose one of %s", req.Format, strings.Join(slices.Sorted(maps.Keys(formats)), ", "))
	}
	status := n.Log.Status()
	file := &pieces{Progress{Total: status.Size - status.First}, send}
	out := bufio.NewWriterSize(file, pieceBytes)
	err := write(out, func(yield func(receipts.Proven, error) bool) {
		for p, err := range n.Log.Prove(ctx, req.Query) {
			if file.Done = p.Index - status.First; !yield(p, err) {
				return
			}
		}
	})
	return errors.Join(err, out.Flush())
})

// A BackupRequest says how much of the state folder to copy.
type BackupRequest struct {
	LogOnly bool `json:"log_only,omitzero"`
}

// BackUp gives an archive of the state folder.
var BackUp = DefineList("receipts/backup", func(ctx context.Context, n *node.Node, req BackupRequest, send func(Piece) error) error {
	file := &pieces{Progress: Progress{Total: n.Log.Status().Bytes}}
	file.send = func(p Piece) error {
		file.Done += int64(len(p.Data))
		file.Total = max(file.Total, file.Done)
		return send(p)
	}
	return n.Backup(ctx, file, req.LogOnly)
})
