package admin

import (
	"context"
	"errors"
	"time"

	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/receipts/export"
)

// defineForSinks is DefineList for an endpoint that works on the node's sinks.
func defineForSinks[Request, Item any](name string, handle func(context.Context, *node.Node, *export.Exporter, Request, func(Item) error) error) *List[Request, Item] {
	return DefineList(name, func(ctx context.Context, n *node.Node, req Request, send func(Item) error) error {
		e, err := n.Exporter()
		if err == nil {
			err = handle(ctx, n, e, req, send)
		}
		if errors.Is(err, export.ErrNoSink) {
			err = problem.Hint(problem.Usage(err), "`waybill export status` lists the sinks; a new one needs `waybill reload`")
		}
		return err
	})
}

// A SinkStatus is a sink's place in the log.
type SinkStatus struct {
	export.Status
	// Running is false when there is no server to send it anything.
	Running bool `json:"running"`
}

// ListSinks gives each sink's lag and health.
var ListSinks = defineForSinks("export/status", func(ctx context.Context, n *node.Node, e *export.Exporter, _ None, send func(SinkStatus) error) error {
	all, err := e.Status(ctx, n.Now())
	for _, s := range all {
		if err := send(SinkStatus{s, n.Serving()}); err != nil {
			return err
		}
	}
	return err
})

// A SinkTest is whether a sink acknowledged a checkpoint.
type SinkTest struct {
	Name  string `json:"name"`
	OK    bool   `json:"ok"`
	Error string `json:"error,omitzero"`
}

// TestSinks tests the named sinks, or with no names every one.
var TestSinks = defineForSinks("export/test", func(ctx context.Context, _ *node.Node, e *export.Exporter, names []string, send func(SinkTest) error) error {
	if len(names) == 0 {
		if names = e.Names(); len(names) == 0 {
			return problem.Hint(errors.New("the policy has no sinks"), "add one under `export`")
		}
	}
	for _, name := range names {
		result := SinkTest{Name: name, OK: true}
		if err := e.Test(ctx, name); errors.Is(err, export.ErrNoSink) {
			return err
		} else if err != nil {
			result.OK, result.Error = false, err.Error()
		}
		if err := send(result); err != nil {
			return err
		}
	}
	return nil
})

// A ReplayRequest asks that a sink get the records from a time on again.
type ReplayRequest struct {
	Name  string    `json:"name"`
	Since time.Time `json:"since"`
}

// A Replay is where a sink goes on from.
type Replay struct {
	Name    string `json:"name"`
	From    int64  `json:"from"`
	Records int64  `json:"records"`
	Running bool   `json:"running"`
}

// ReplaySink moves a sink's cursor back, and gives one Replay.
var ReplaySink = defineForSinks("export/replay", func(ctx context.Context, n *node.Node, e *export.Exporter, req ReplayRequest, send func(Replay) error) error {
	from, err := e.Replay(ctx, req.Name, req.Since)
	if err != nil {
		return err
	}
	return send(Replay{req.Name, from, n.Log.Status().Size - from, n.Serving()})
})

// ListRejected gives the records that are kept for a sink.
var ListRejected = defineForSinks("export/rejected", func(_ context.Context, _ *node.Node, e *export.Exporter, name string, send func(export.Rejected) error) error {
	return e.Rejected(name, send)
})

// ClearSink deletes the records that are kept for a sink, and forgets its gaps.
var ClearSink = defineForSinks("export/clear", func(_ context.Context, _ *node.Node, e *export.Exporter, name string, send func(None) error) error {
	if err := e.Clear(name); err != nil {
		return err
	}
	return send(None{})
})
