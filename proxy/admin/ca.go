package admin

import (
	"context"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/node"
)

// RotateCARequest is one step in replacing the CA.
type RotateCARequest struct {
	Step pinning.RotationStep `json:"step"`
}

// RotateCA records the step, takes it, and has a running server follow.
var RotateCA = Define("ca/rotate", func(ctx context.Context, n *node.Node, req RotateCARequest) (node.RotatedCA, error) {
	return n.RotateCA(req.Step, Actor(ctx))
})
