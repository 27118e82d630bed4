package export_test

import (
	"context"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/waybill-proxy/waybill/fixtures/siem"
	"github.com/waybill-proxy/waybill/fixtures/stage"
	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/receipts/export"
	"github.com/waybill-proxy/waybill/receipts/export/sink"
)

// A rig is a log and its exporter.
type rig struct {
	*export.Exporter
	t    *testing.T
	dir  string
	log  *receipts.Log
	stop func()
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{t: t, dir: t.TempDir()}
	r.check(receipts.Create(r.path("log"), receipts.Options{Node: "node one"}))
	r.open("log")
	return r
}

func (r *rig) open(name string) {
	log, err := receipts.Open(r.path(name), receipts.Options{})
	r.check(err)
	r.t.Cleanup(func() { r.check(log.Close()) })
	r.log = log
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) check(err error) {
	r.t.Helper()
	testkit.Check(r.t, err)
}

// add appends a receipt for each tool, and then n more.
func (r *rig) add(n int, tools ...string) {
	for _, tool := range append(tools, make([]string, n)...) {
		r.log.AppendLater(&receipts.Record{Kind: receipts.KindReceipt, Tool: tool, Method: "POST", RequestedOrigin: "https://a.test:443"})
	}
	r.check(r.log.Flush())
}

func (r *rig) run(sinks ...sink.Config) {
	e := export.New(r.log, r.path("export"), zerolog.Nop())
	apply, err := e.Prepare(sinks)
	r.check(err)
	apply()
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { e.Run(ctx) })
	r.Exporter, r.stop = e, func() { cancel(); running.Wait() }
	r.t.Cleanup(r.stop)
}

func (r *rig) await(what string, done func(export.Status) bool) (first export.Status) {
	r.t.Helper()
	testkit.Eventually(r.t, what, func() bool {
		all, err := r.Status(r.t.Context(), time.Now())
		r.check(err)
		first = all[0]
		return done(first)
	})
	return first
}

func (r *rig) drained() export.Status {
	r.t.Helper()
	return r.await("the sink to catch up", func(s export.Status) bool { return s.Lag == 0 && s.Error == "" })
}

func (r *rig) sent() {
	r.t.Helper()
	r.await("all to be sent", func(s export.Status) bool { return s.Sent == r.log.Status().Size })
}

func (r *rig) rejected() (indexes []int64) {
	r.check(r.Rejected("sink", func(e export.Rejected) error { indexes = append(indexes, e.Index); return nil }))
	return indexes
}

func (r *rig) kept() string {
	lines, err := os.ReadFile(r.path("export/sink.rejected.jsonl"))
	r.check(err)
	return string(lines)
}

// complete fails unless events prove, with the keys alone, that they are the whole log.
func (r *rig) complete(events []string) {
	r.t.Helper()
	head, err := r.log.Checkpoint()
	r.check(err)
	report, err := receipts.VerifyExport(r.t.Context(), strings.NewReader(strings.Join(events, "\n")), receipts.VerifyOptions{Keys: r.log.Keys(), Checkpoint: head.Note})
	if err != nil || !report.Complete || report.Skipped > 0 {
		r.t.Fatalf("%+v: %v", report, err)
	}
}

func config(protocol sink.Type, address string) sink.Config {
	c := sink.Defaults(protocol)
	c.Name = "sink"
	c.URL, _ = url.Parse(address)
	return c
}

func start(t *testing.T, protocol sink.Type) (*siem.Mock, sink.Config) {
	m := siem.Start(t, protocol, stage.OriginConfig{})
	return m, config(protocol, m.URL)
}

type seen struct {
	Metadata struct {
		Sequence *int64 `json:"sequence"`
	} `json:"metadata"`
	API struct {
		Operation string `json:"operation"`
	} `json:"api"`
}

// records decodes the events that are not checkpoints.
func records(t *testing.T, events []string) []seen {
	return slices.DeleteFunc(testkit.Lines[seen](t, strings.Join(events, "\n")), func(e seen) bool { return e.Metadata.Sequence == nil })
}

func holds(events []string, text string) bool {
	return strings.Contains(strings.Join(events, ""), text)
}
