package node

import (
	"crypto/tls"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/waybill-proxy/waybill/proxy/chain/authority"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

func measureQueues(n *Node) error {
	calls := Find[authority.Plugin](n)
	return n.Metrics.Register(prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "waybill_queued_calls", Help: "Tool calls that wait for a turn at their server."},
		func() float64 { return float64(calls.Queued()) }))
}

// serveWorkers opens the lease API. A reload changes its workers and its certificate.
func serveWorkers(n *Node) error {
	n.Fixed("leases.listen", func(p *policy.Policy) string {
		if p.Leases == nil {
			return ""
		}
		return fmt.Sprint(p.Leases.Listen, p.Leases.TLS != nil)
	})
	settings := n.Proxy.Policy().Leases
	if settings == nil {
		return nil
	}
	l, err := n.Listen("leases.listen", settings.Listen)
	if err != nil {
		return err
	}
	if settings.TLS != nil {
		l = tls.NewListener(l, &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			return n.Proxy.Policy().Leases.TLS.TLS, nil
		}})
	}
	n.ServeOn(l, Find[authority.Plugin](n).Workers(n.Log))
	return nil
}
