package node

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/receipts/export"
)

// Export is the Service that delivers the log to the policy's sinks.
func Export(n *Node) error {
	e, err := n.Exporter()
	if err != nil {
		return err
	}
	Provide(n, e)
	var applied atomic.Pointer[policy.Policy]
	applied.Store(n.Proxy.Policy())
	n.OnReload(func(next *policy.Policy) (func(), error) {
		apply, err := n.prepareSinks(e, next)
		return func() { apply(); applied.Store(next) }, err
	})
	Provide(n, new(Delivered(func() int64 {
		if applied.Load() != n.Proxy.Policy() {
			return 0 // A reload may be adding a sink.
		}
		return e.Acknowledged()
	})))
	n.Check("export", e.Err)
	n.measureSinks(e)
	n.Go(e.Run)
	return nil
}

// Exporter returns the policy's sinks. They are being sent to only if a server runs.
func (n *Node) Exporter() (*export.Exporter, error) {
	if n.Serving() {
		if e := Find[export.Exporter](n); e != nil {
			return e, nil
		}
	}
	p, err := n.Policy()
	if err != nil {
		return nil, err
	}
	e := export.New(n.Log, n.Paths.In(exportFolder), n.Logger)
	apply, err := n.prepareSinks(e, p)
	if err != nil {
		return nil, err
	}
	apply()
	return e, nil
}

func (n *Node) prepareSinks(e *export.Exporter, p *policy.Policy) (apply func(), err error) {
	sinks := p.Sinks()
	if len(sinks) > 0 {
		names, err := p.NewResolver(n.Now)
		if err != nil {
			return nil, err
		}
		for i := range sinks {
			if n.Paths.owns(sinks[i].Path) {
				return nil, problem.Usagef("the sink %s would append to %s, which is Waybill's own; give it a file of its own", sinks[i].Name, sinks[i].Path)
			}
			sinks[i].Dial = dialer(names)
		}
	}
	return e.Prepare(sinks)
}

// owns reports whether path is the policy, or a part of the state that a stray write would damage.
func (p Paths) owns(path string) bool {
	inside, _ := filepath.Rel(p.State, path) // It is empty for a sink that has no path.
	top, _, _ := strings.Cut(inside, string(filepath.Separator))
	return path == p.Policy || p.In(top) == p.Log() || top == policiesFolder || slices.Contains(nodeFiles, top)
}

func (n *Node) measureSinks(e *export.Exporter) {
	add := func(name string, kind prometheus.ValueType, help string, value func(export.Status) float64) {
		n.measure("export_"+name, kind, help, []string{"sink"}, func(sample emit) {
			all, _ := e.Status(context.Background(), n.Now()) // A log that cannot be read fails the sinks, and their health.
			for _, s := range all {
				sample(value(s), s.Name)
			}
		})
	}
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	add("up", gauge, "1 unless the sink is failing.", func(s export.Status) float64 {
		if s.Error != "" {
			return 0
		}
		return 1
	})
	add("lag_records", gauge, "Records that the sink has not acknowledged.", func(s export.Status) float64 { return float64(s.Lag) })
	add("lag_seconds", gauge, "Age of the oldest record that the sink has not acknowledged.", func(s export.Status) float64 { return s.LagSeconds })
	add("rejected_records", gauge, "Records that the sink rejected, and that are kept.", func(s export.Status) float64 { return float64(s.Rejected) })
	add("missed_records", gauge, "Records that retention removed before the sink had them.", func(s export.Status) float64 { return float64(s.Missed) })
	add("records_total", counter, "Records that the sink's cursor has passed.", func(s export.Status) float64 { return float64(s.Delivered) })
	add("failures_total", counter, "Attempts that failed.", func(s export.Status) float64 { return float64(s.Failures) })
}
