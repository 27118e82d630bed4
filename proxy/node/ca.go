package node

import (
	"crypto/x509"
	"errors"
	"slices"
	"time"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/receipts"
)

// stepLoad is the step of a change that was made in the policy, or in the files that it names.
const stepLoad pinning.RotationStep = "load"

// CA returns the authority that intercepts TLS.
func (n *Node) CA() (*pinning.CA, error) {
	if n.Serving() && n.ca != nil {
		return n.ca, nil
	}
	p, err := n.load()
	if err != nil {
		return nil, err
	}
	options := pinning.CAOptions{LeafLife: p.CA.LeafLifetime, Now: n.Now}
	if supplied := p.CA; supplied.Key != nil {
		options.CertFile, options.KeyFile = supplied.Certificate.Abs, supplied.Key.Abs
	}
	ca, err := pinning.LoadCA(n.Paths.State, options)
	if err != nil && options.KeyFile == "" {
		err = problem.Hint(err, "restore the CA from a backup, or replace an expired one with `waybill ca rotate`")
	}
	return ca, err
}

// RotatedCA is the CA after a step.
type RotatedCA struct {
	receipts.CAChange
	Ends time.Time `json:"ends"`
}

// RotateCA records a step in replacing the CA, takes it, and has a running server follow.
func (n *Node) RotateCA(step pinning.RotationStep, actor string) (RotatedCA, error) {
	p, err := n.Policy()
	if err != nil {
		return RotatedCA{}, err
	}
	if p.CA.Key != nil {
		return RotatedCA{}, problem.Hint(errors.New("the policy supplies the CA"), "replace %s and its key, then run `waybill reload`", p.CA.Certificate.Abs)
	}
	var change receipts.CAChange
	status, err := pinning.RotateCA(n.Paths.State, step, n.Now(), func(next pinning.CAStatus) error {
		change = describeCA(next, step, actor)
		return n.recordCA(change)
	})
	// A step that failed after its record may have been taken all the same.
	if n.Serving() && n.Now().Before(status.Ends) {
		err = errors.Join(err, n.ca.Reload())
	}
	return RotatedCA{change, status.Ends}, err
}

// withCA notes that ca will sign under the change's policy. The generated CA changes
// only by RotateCA, so only a supplied one is compared with the last.
func (c *change) withCA(ca pinning.CAStatus) {
	loaded := describeCA(ca, stepLoad, c.record.Actor)
	var supplied []string
	if c.policy.CA.Key != nil {
		supplied = append([]string{loaded.Signing}, loaded.Trusted...)
	}
	if !slices.Equal(supplied, c.next.SuppliedCA) {
		c.next.SuppliedCA, c.ca, c.differs = supplied, &loaded, true
	}
}

func (n *Node) recordCA(change receipts.CAChange) error {
	return n.Log.Append(&receipts.Record{Kind: receipts.KindCAChange, CAChange: &change})
}

func describeCA(ca pinning.CAStatus, step pinning.RotationStep, actor string) receipts.CAChange {
	pin := func(cert *x509.Certificate) string {
		if cert == nil {
			return ""
		}
		return pinning.PinOf(cert).String()
	}
	change := receipts.CAChange{Step: string(step), Actor: actor, Signing: pin(ca.Signing), Next: pin(ca.Next), Previous: pin(ca.Previous)}
	for _, cert := range ca.Trusted {
		change.Trusted = append(change.Trusted, pin(cert))
	}
	return change
}
