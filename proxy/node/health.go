package node

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/visible"
)

type check struct {
	name string
	run  func() error
	// vital is set if the node cannot carry traffic while the check fails.
	vital bool
}

// Check adds to the node's health something that it can serve without, such
// as a sink. run answers from memory, and its error holds no secret.
func (n *Node) Check(name string, run func() error) { n.addChecks(check{name: name, run: run}) }

func (n *Node) addChecks(checks ...check) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.checks = append(n.checks, checks...)
}

// A Finding is the result of one check of health.
type Finding struct {
	Name    string `json:"name"`
	Problem string `json:"problem,omitzero"`
	// Vital is set if the node cannot carry traffic while there is a problem.
	Vital bool `json:"vital"`
}

// Health runs every check.
func (n *Node) Health() (findings []Finding) {
	n.mu.Lock()
	checks := slices.Clone(n.checks)
	n.mu.Unlock()
	for _, c := range checks {
		finding := Finding{Name: c.name, Vital: c.vital}
		if err := c.run(); err != nil {
			finding.Problem = err.Error()
		}
		findings = append(findings, finding)
	}
	return findings
}

// operations serves metrics, health and readiness.
func operations(n *Node) error {
	failIf := func(failing func() bool, why string) func() error {
		return func() error {
			if failing() {
				return errors.New(why)
			}
			return nil
		}
	}
	n.addChecks(
		check{"proxy", failIf(func() bool { return !n.ready.Load() }, "starting or stopping"), true},
		check{"log", n.Log.Err, true},
		check{"ca", failIf(func() bool { return n.Now().After(n.ca.Status().Ends) }, "the CA has expired"), true},
		// A halted node stays ready, so that its clients are told why they are refused.
		check{"fleet", failIf(func() bool { return denial.HaltUnconfirmed.In(n.review.Halted()) }, "cut off from the review store"), true},
		check{"review_store", n.review.Err, false},
		check{"policy", failIf(func() bool { return n.lastRefusal.Load() != nil }, "the last reload was refused; the policy before it is in force"), false},
	)
	address := func(p *policy.Policy) string {
		if p.Metrics == nil {
			return ""
		}
		return p.Metrics.Listen
	}
	n.Fixed("metrics.listen", address)
	if address(n.Proxy.Policy()) == "" {
		return nil
	}
	n.registerMetrics()
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(n.Metrics, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.Handle("GET /healthz", n.report(func(Finding) bool { return true }))
	mux.Handle("GET /readyz", n.report(func(f Finding) bool { return f.Vital }))
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	return n.ListenHTTP("metrics.listen", address(n.Proxy.Policy()), mux)
}

// report answers with a line for each finding that counts, and 503 if any is a problem.
func (n *Node) report(counts func(Finding) bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		status, text := http.StatusOK, ""
		for _, f := range n.Health() {
			switch {
			case !counts(f):
			case f.Problem == "":
				text += f.Name + ": ok\n"
			default:
				status, text = http.StatusServiceUnavailable, text+f.Name+": "+visible.Line(f.Problem)+"\n"
			}
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.WriteHeader(status)
		fmt.Fprint(w, text)
	}
}
