package node

import (
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review"
	"github.com/waybill-proxy/waybill/receipts"
)

// tally counts committed records. Every label's values come from Waybill's own
// vocabulary or from the policy, never from a request.
type tally struct {
	mu             sync.Mutex
	requests       map[verdict]int64
	records        map[receipts.Kind]int64
	pins           map[string]int64
	sent, received int64
}

type verdict struct {
	decision receipts.Decision
	reason   receipts.Reason
	outcome  receipts.Outcome
}

// observe runs on the log's writer.
func (t *tally) observe(r *receipts.Record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.records[r.Kind]++
	switch r.Kind {
	case receipts.KindDenialsCounted:
		t.requests[verdict{r.Decision, r.Reason, r.Outcome}] += r.Count
	case receipts.KindReceipt:
		t.requests[verdict{r.Decision, r.Reason, r.Outcome}]++
		if r.BytesSent != nil {
			t.sent += *r.BytesSent
		}
		if r.BytesReceived != nil {
			t.received += *r.BytesReceived
		}
		if count, pinned := t.pins[r.TLSSPKISHA256]; pinned {
			t.pins[r.TLSSPKISHA256] = count + 1
		}
	}
}

// follow counts the pins of p from now on, and no others.
func (t *tally) follow(p *policy.Policy) {
	pins := map[string]int64{}
	for _, b := range p.Bindings {
		for _, pin := range b.Pins {
			pins[pin.String()] = 0
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for pin := range pins {
		pins[pin] = t.pins[pin]
	}
	t.pins = pins
}

// emit reports one sample, with a value for each of its metric's labels.
type emit func(value float64, labels ...string)

// measure registers a metric whose samples are read at each scrape.
func (n *Node) measure(name string, kind prometheus.ValueType, help string, labels []string, read func(emit)) {
	desc := prometheus.NewDesc("waybill_"+name, help, labels, nil)
	n.Metrics.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		read(func(value float64, labels ...string) {
			out <- prometheus.MustNewConstMetric(desc, kind, value, labels...)
		})
	}))
}

func (n *Node) registerMetrics() {
	t := &tally{requests: map[verdict]int64{}, records: map[receipts.Kind]int64{}}
	t.follow(n.Proxy.Policy())
	n.OnReload(func(next *policy.Policy) (func(), error) { return func() { t.follow(next) }, nil })
	n.Log.Observe(t.observe)
	counter := func(name, help string, labels []string, read func(*tally, emit)) {
		n.measure(name, prometheus.CounterValue, help, labels, func(e emit) {
			t.mu.Lock()
			copied := &tally{requests: maps.Clone(t.requests), records: maps.Clone(t.records), pins: maps.Clone(t.pins), sent: t.sent, received: t.received}
			t.mu.Unlock()
			read(copied, e)
		})
	}
	counter("requests_total", "Requests and tunnels that have ended.", []string{"decision", "reason", "outcome"}, func(t *tally, e emit) {
		for v, count := range t.requests {
			e(float64(count), string(v.decision), string(v.reason), string(v.outcome))
		}
	})
	counter("records_total", "Records written to the log.", []string{"kind"}, func(t *tally, e emit) {
		for kind, count := range t.records {
			e(float64(count), string(kind))
		}
	})
	counter("bytes_total", "Bytes in the receipts of ended requests.", []string{"direction"}, func(t *tally, e emit) {
		e(float64(t.sent), "sent")
		e(float64(t.received), "received")
	})
	counter("pin_requests_total", "Requests to a server whose own key is this pin of the policy.", []string{"pin"}, func(t *tally, e emit) {
		for pin, count := range t.pins {
			e(float64(count), pin)
		}
	})

	gauge := func(name, help string, read func(emit), labels ...string) {
		n.measure(name, prometheus.GaugeValue, help, labels, read)
	}
	gauge("connections", "Open connections from clients.", func(e emit) { e(float64(n.Proxy.Stats().Connections)) })
	gauge("open_requests", "Requests and tunnels under way.", func(e emit) { e(float64(n.Proxy.Stats().Exchanges)) })
	gauge("open_runs", "Runs whose tokens are valid.", func(e emit) { e(float64(len(n.review.Runs()))) })
	gauge("halted", "1 while traffic is halted.", func(e emit) { e(oneIf(n.review.HaltOrder() != nil)) })
	gauge("log_bytes", "Disk used by the log.", func(e emit) { e(float64(n.Log.Status().Bytes)) })
	gauge("log_waiting_records", "Records that are not on disk yet.", func(e emit) { e(float64(n.Log.Status().Waiting)) })
	gauge("log_lost_records", "Closing records dropped since start-up because the disk failed.", func(e emit) { e(float64(n.Log.Status().Lost)) })
	gauge("policy_info", "The policy in force.", func(e emit) { p := n.Proxy.Policy(); e(1, p.Version, p.Digest) }, "version", "digest")
	gauge("check_ok", "1 while a check of health passes.", func(e emit) {
		for _, f := range n.Health() {
			e(oneIf(f.Problem == ""), f.Name)
		}
	}, "check")
	gauge("expiry_timestamp_seconds", "When something that the node relies on ends.", func(e emit) {
		for what, when := range n.expiries() {
			e(float64(when.Unix()), what.kind, what.name)
		}
	}, "kind", "name")
	n.Metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
}

type expiring struct{ kind, name string }

// expiries has the earliest end under each name.
func (n *Node) expiries() map[expiring]time.Time {
	ends := map[expiring]time.Time{}
	add := func(kind, name string, when time.Time) {
		if other, ok := ends[expiring{kind, name}]; !when.IsZero() && (!ok || when.Before(other)) {
			ends[expiring{kind, name}] = when
		}
	}
	p := n.Proxy.Policy()
	add("ca", "", n.ca.Status().Ends)
	if p.ListenTLS != nil {
		add("listener_certificate", "", p.ListenTLS.Certificate.Parsed[0].NotAfter)
	}
	for _, b := range p.Bindings {
		add("binding", b.Name(), b.ExpiresAt)
		if b.ClientPair != nil {
			add("client_certificate", b.Name(), b.ClientPair.Certificate.Parsed[0].NotAfter)
		}
	}
	for _, c := range p.Clients {
		add("learning", c.Principal, c.LearnUntil)
	}
	for _, m := range n.review.AllManifests() {
		if m.Status == review.Approved && m.IssuedFor.RunID == "" {
			add("manifest", m.Server.Name, m.ExpiresAt)
		}
	}
	return ends
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
