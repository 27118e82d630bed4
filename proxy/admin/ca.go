package admin

import (
	"context"
	"errors"
	"time"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/receipts"
)

// RotateCARequest is one step in replacing the CA.
type RotateCARequest struct {
	Step pinning.RotationStep `json:"step"`
}

// RotatedCA is the CA after a step.
type RotatedCA struct {
	receipts.CAChange
	Ends time.Time `json:"ends"`
}

// RotateCA takes the step, records it, and has a running server follow.
var RotateCA = Define("ca/rotate", func(ctx context.Context, n *node.Node, req RotateCARequest) (RotatedCA, error) {
	p, err := n.Policy()
	if err != nil {
		return RotatedCA{}, err
	}
	if p.CA.Key != nil {
		return RotatedCA{}, problem.Hint(errors.New("the policy supplies the CA"), "replace %s and its key, then run `waybill reload`", p.CA.Certificate.Abs)
	}
	if err := n.Log.Err(); err != nil {
		return RotatedCA{}, err
	}
	status, err := pinning.RotateCA(n.Paths.State, req.Step, n.Now())
	if err != nil {
		return RotatedCA{}, err
	}
	change := receipts.CAChange{Step: string(req.Step), Actor: Actor(ctx), Signing: pinning.PinOf(status.Signing).String()}
	if status.Next != nil {
		change.Next = pinning.PinOf(status.Next).String()
	}
	if status.Previous != nil {
		change.Previous = pinning.PinOf(status.Previous).String()
	}
	err = n.Log.Append(&receipts.Record{Kind: receipts.KindCAChange, CAChange: &change})
	if n.Serving() && n.Now().Before(status.Ends) {
		ca, _ := n.CA() // A server has it loaded.
		err = errors.Join(err, ca.Reload())
	}
	return RotatedCA{change, status.Ends}, err
})
