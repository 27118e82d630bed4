package export

import (
	"context"
	"io"
	"net"
	"net/url"
	"testing"
	"time"

	"github.com/waybill-proxy/waybill/fixtures/stage"
	"github.com/waybill-proxy/waybill/receipts/export/sink"
)

func TestSyslogSettlesOnlyOnceTheReceiverHasReadToTheEnd(t *testing.T) {
	for _, reads := range []bool{true, false} {
		receiver, err := stage.StartOrigin(stage.OriginConfig{Raw: func(conn net.Conn) {
			if reads {
				_, _ = io.Copy(io.Discard, conn)
			} else {
				<-t.Context().Done()
			}
		}})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(receiver.Close)
		c := sink.Defaults(sink.Syslog)
		c.URL = &url.URL{Scheme: "tcp", Host: receiver.Addr.String()}
		s := newSyslog(c, "node")
		if _, err := s.send(t.Context(), []event{{severity: low, json: []byte("{}")}}); err != nil {
			t.Fatal(err)
		}
		s.opened = time.Now().Add(time.Hour)
		if open, err := s.unsettled(t.Context(), false); open != 1 || err != nil {
			t.Fatalf("on a young connection: %d, %v", open, err)
		}

		s.opened = time.Now().Add(-syslogLife)
		ctx, giveUp := context.WithCancel(t.Context())
		if !reads {
			giveUp()
		}
		open, err := s.unsettled(ctx, false)
		if giveUp(); open != 0 || (err == nil) != reads {
			t.Errorf("with a receiver that reads (%t): %d, %v", reads, open, err)
		}
	}
}
