package admin

import (
	"bufio"
	"context"
	"errors"
	"fmt"

	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/packet"
	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/review"
)

// A PacketRequest names a run, and the form that its packet is wanted in.
type PacketRequest struct {
	Run    string        `json:"run"`
	Format packet.Format `json:"format"`
}

// ReviewPacket gives the file that holds a run's review packet.
var ReviewPacket = DefineList("review/packet", func(ctx context.Context, n *node.Node, req PacketRequest, send func(Piece) error) error {
	write := packet.Writers[req.Format]
	if write == nil {
		return problem.Usagef("there is no format %q; choose markdown, html or json", req.Format)
	}
	if req.Run == "" {
		return problem.Usagef("name a run")
	}
	reviews, err := n.ReviewWithoutManifests(ctx)
	if err != nil {
		return err
	}
	p := packet.New(req.Run, n.Now())
	if err := FleetRecords.Handle(ctx, n, FleetQuery{CopyQuery: review.CopyQuery{Run: req.Run}}, p.Add); err != nil {
		return err
	}
	if p.Evidence.Records == 0 {
		return problem.Hint(fmt.Errorf("records of the run %q: %w", req.Run, review.ErrNotFound), "`waybill receipts list` shows the run of each record")
	}
	inForce, err := n.Policy()
	if err != nil {
		return err
	}
	if err := p.Consult(ctx, reviews, inForce); err != nil {
		return err
	}
	out := bufio.NewWriterSize(&pieces{send: send}, pieceBytes)
	return errors.Join(write(p, out), out.Flush())
})
