package export

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/waybill-proxy/waybill/receipts/export/sink"
)

// sendTimeout bounds one exchange with a sink.
const sendTimeout = 30 * time.Second

// A sender speaks one sink's protocol. After an error other than a *busyError
// or errRefused it is closed, and what it had not settled is sent again.
type sender interface {
	// send hands over events, and returns those that the sink rejected for good.
	send(ctx context.Context, events []event) ([]rejection, error)
	// unsettled returns how many of the latest sends the sink has yet to
	// acknowledge. With hurry, it finds out now rather than when that is due.
	unsettled(ctx context.Context, hurry bool) (int, error)
	close()
}

// A rejection is the event at a position of a batch, and the sink's reason.
type rejection struct {
	at     int
	reason string
	// perhaps is set if the sink rejected some of the batch, and did not say which.
	perhaps bool
	// final is set if the protocol forbids sending the event again.
	final bool
}

// errRefused means that a sink will never take a batch as it is, and has not
// said which event is at fault.
var errRefused = errors.New("refused")

// A busyError means that a sink has lost nothing, and wants the batch later.
type busyError struct {
	error
	after time.Duration
}

// immediate is embedded by a sender whose send returns with the acknowledgement.
type immediate struct{}

func (immediate) unsettled(context.Context, bool) (int, error) { return 0, nil }

func newSender(c sink.Config, node string) sender {
	switch c.Type {
	case sink.SplunkHEC:
		return newSplunk(c)
	case sink.Elasticsearch, sink.OpenSearch:
		return newElastic(c)
	case sink.OTLP:
		return newOTLP(c, node)
	case sink.Syslog:
		return newSyslog(c, node)
	case sink.Kafka:
		return &kafka{config: c, node: node}
	case sink.File:
		return &file{path: c.Path}
	}
	panic(fmt.Sprintf("export: no sink has the type %q", c.Type))
}

// describe makes what a sink said fit to show: one short line, without the
// secrets that it may have echoed.
func describe(c sink.Config, said string) string {
	const maxBytes = 400
	for _, secret := range []string{c.Token, c.Password, basic(c)} {
		if secret != "" {
			said = strings.ReplaceAll(said, secret, "[secret]")
		}
	}
	if said = strings.Join(strings.Fields(said), " "); len(said) > maxBytes {
		said = said[:maxBytes] + "…"
	}
	return strings.ToValidUTF8(said, "")
}
