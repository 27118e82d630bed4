package export_test

import (
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/waybill-proxy/waybill/fixtures/siem"
	"github.com/waybill-proxy/waybill/fixtures/stage"
	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/receipts"
	"github.com/waybill-proxy/waybill/receipts/export"
	"github.com/waybill-proxy/waybill/receipts/export/sink"
)

var mocked = []sink.Type{sink.SplunkHEC, sink.Elasticsearch, sink.OTLP, sink.Syslog}

func TestEachRecordIsOneEventInOrderAndItsTextComesBackWhole(t *testing.T) {
	hostile := []string{
		"a\r\n120 <110>1 2030-01-31T09:00:00.000000Z host waybill - receipt - {\"class_uid\":1}\n{\"create\":{}}\n",
		"x act=allow", `"},"action_id":1,"x":{"y":"`, `back\slash] é`, `{"signed_record":"waybill1.p.x"}`,
	}
	for _, protocol := range mocked {
		for _, proofs := range []sink.Proofs{sink.ProveEach, sink.ProveBatch} {
			t.Run(fmt.Sprint(protocol, " ", proofs), func(t *testing.T) {
				r := newRig(t)
				m, c := start(t, protocol)
				c.Proofs, c.BatchRecords = proofs, 40
				r.add(100, hostile...)
				r.run(c)
				r.sent()
				r.add(3)
				r.sent()
				r.stop()
				r.drained()
				got := records(t, m.Events())
				for i, e := range got {
					if *e.Metadata.Sequence != int64(i) || i < len(hostile) && e.API.Operation != hostile[i] {
						t.Fatalf("event %d is record %d, for %q", i, *e.Metadata.Sequence, e.API.Operation)
					}
				}
				if len(got) != 108 || !holds(m.Events(), `"size":108,`) {
					t.Errorf("%d events; want 108, and their checkpoint", len(got))
				}
				if bare := holds(m.Events(), `"waybill1.r.`); bare != (proofs == sink.ProveBatch) {
					t.Errorf("events with no proof: %t", bare)
				}
				r.complete(m.Events())
			})
		}
	}
}

func TestTheCursorStaysOnAnyAnswerThatIsNotAnAcknowledgement(t *testing.T) {
	type answer struct {
		status int
		body   string
	}
	common := []answer{{500, ""}, {503, ""}, {429, ""}, {401, "bad token s3cret"}, {404, ""}, {302, ""}, {200, "<html>Sign in</html>"}, {400, "everything is wrong"}}
	for protocol, own := range map[sink.Type][]answer{
		sink.SplunkHEC:     {{400, `{"text":"Incorrect index","code":7}`}, {400, `{"code":6}`}, {200, `{"code":9}`}},
		sink.Elasticsearch: {{200, `{"items":[]}`}, {200, ""}},
		sink.OTLP:          {{200, `{"partialSuccess":{"rejectedLogRecords":"1000"}}`}},
	} {
		t.Run(string(protocol), func(t *testing.T) {
			r := newRig(t)
			r.add(3)
			m, c := start(t, protocol)
			elsewhere := testkit.Origin(t, stage.OriginConfig{})
			c.Token = "s3cret"
			for _, a := range append(own, common...) {
				m.Set(siem.Faults{Request: func(_ []string, h http.Header) (int, string) {
					if a.status == 302 {
						h.Set("Location", elsewhere.URL("127.0.0.1"))
					}
					return a.status, a.body
				}})
				r.run(c)
				s := r.await("a failure", func(s export.Status) bool { return s.Failures > 0 || s.Acknowledged > 0 })
				if r.stop(); r.Acknowledged() != 0 || s.Rejected != 0 || r.Err() == nil || strings.Contains(s.Error, "s3cret") {
					t.Fatalf("after %v: %+v", a, s)
				}
			}
			m.Set(siem.Faults{})
			r.run(c)
			r.drained()
			r.complete(m.Events())
			testkit.Untouched(t, elsewhere)
		})
	}
}

func TestARecordThatIsRejectedForGoodIsKeptAndBlocksNothing(t *testing.T) {
	poisoned := func(status int, body string) siem.Faults {
		return siem.Faults{Request: func(events []string, _ http.Header) (int, string) {
			if holds(events, `"poison"`) {
				return status, body
			}
			return 0, ""
		}}
	}
	for name, test := range map[string]struct {
		protocol sink.Type
		faults   siem.Faults
	}{
		"Splunk's invalid data": {sink.SplunkHEC, poisoned(400, `{"text":"Invalid data format","code":6}`)},
		"OTLP's bad data":       {sink.OTLP, poisoned(400, `{"message":"no"}`)},
		"too large":             {sink.Elasticsearch, poisoned(413, "")},
		"a mapping": {sink.Elasticsearch, siem.Faults{Item: func(e string) int {
			return map[bool]int{true: 400}[strings.Contains(e, `"poison"`)]
		}}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.add(17)
			r.add(20, "poison", "poison")
			m, c := start(t, test.protocol)
			m.Set(test.faults)
			r.run(c)
			if s := r.drained(); s.Rejected != 2 || !slices.Equal(r.rejected(), []int64{17, 18}) || len(records(t, m.Events())) != 37 || r.Err() == nil {
				t.Errorf("%+v; kept %v; %d arrived", s, r.rejected(), len(records(t, m.Events())))
			}
			r.complete(append(m.Events(), r.kept()))
		})
	}
}

func TestAnOutageThatEndsJustAfterABatchRejectsNothing(t *testing.T) {
	r := newRig(t)
	r.add(10)
	m, c := start(t, sink.Elasticsearch)
	items := 0
	m.Set(siem.Faults{Item: func(string) int { items++; return map[bool]int{true: 400}[items <= 10] }})
	r.run(c)
	if s := r.drained(); s.Rejected != 0 {
		t.Errorf("%+v", s)
	}
	r.complete(m.Events())
}

func TestAnIndexThatClosesDuringABatchRejectsNothing(t *testing.T) {
	r := newRig(t)
	r.add(2)
	m, c := start(t, sink.Elasticsearch)
	m.Set(siem.Faults{Request: func(events []string, _ http.Header) (int, string) {
		return map[bool]int{true: 200}[len(events) == 2], `{"items":[{"create":{"status":201}},{"create":{"status":400,"error":{"type":"index_closed_exception"}}}]}`
	}})
	r.run(c)
	if s := r.drained(); s.Rejected != 0 || len(records(t, m.Events())) != 1 {
		t.Errorf("%+v", s)
	}
}

func TestBatchesShrinkToWhatTheSinkTakes(t *testing.T) {
	r := newRig(t)
	r.add(200)
	m, c := start(t, sink.SplunkHEC)
	m.Set(siem.Faults{Request: func(events []string, _ http.Header) (int, string) {
		return map[bool]int{true: 413}[len(events) > 30], ""
	}})
	r.run(c)
	if s := r.drained(); s.Rejected != 0 || len(records(t, m.Events())) != 200 {
		t.Errorf("%+v", s)
	}
}

func TestAPartialSuccessIsKeptWholeAndNeverResent(t *testing.T) {
	r := newRig(t)
	r.add(4)
	m, c := start(t, sink.OTLP)
	var batches atomic.Int64
	m.Set(siem.Faults{Request: func(events []string, _ http.Header) (int, string) {
		if len(events) == 1 {
			return 0, ""
		}
		batches.Add(1)
		return 200, `{"partialSuccess":{"rejectedLogRecords":1,"errorMessage":"too old"}}`
	}})
	r.run(c)
	if s := r.drained(); s.Rejected != 4 || batches.Load() != 1 {
		t.Errorf("%+v after %d batches", s, batches.Load())
	}
}

func TestOnlyTheBulkItemsThatFailedAreResent(t *testing.T) {
	r := newRig(t)
	r.add(9, "slow")
	m, c := start(t, sink.Elasticsearch)
	var items, refusals atomic.Int64
	m.Set(siem.Faults{Item: func(e string) int {
		if strings.Contains(e, `"sequence"`) {
			items.Add(1)
		}
		return map[bool]int{true: 429}[strings.Contains(e, `"slow"`) && refusals.Add(1) <= 2]
	}})
	r.run(c)
	if s := r.drained(); s.Rejected != 0 || items.Load() != 12 {
		t.Errorf("%+v after %d items", s, items.Load())
	}
	r.complete(m.Events())
}

func TestSplunkIsTrustedOnlyOnceItsIndexersAcknowledge(t *testing.T) {
	for name, between := range map[string]func(*siem.Mock){
		"they are late":                 func(*siem.Mock) {},
		"it restarts":                   func(m *siem.Mock) { m.Down(); m.Up() },
		"it restarts behind a balancer": (*siem.Mock).Forget,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.add(30)
			m, c := start(t, sink.SplunkHEC)
			c.Acknowledge, c.BatchRecords = true, 10
			m.Set(siem.Faults{Unindexed: true})
			r.run(c)
			r.sent()
			if s := r.await("a status", func(export.Status) bool { return true }); s.Acknowledged != 0 {
				t.Fatalf("%+v", s)
			}
			between(m)
			m.Set(siem.Faults{})
			r.add(50) // After a restart, these get the ids of what was lost.
			r.drained()
			r.complete(m.Events())
		})
	}
	t.Run("they never answer", func(t *testing.T) {
		r := newRig(t)
		r.add(3)
		m, c := start(t, sink.SplunkHEC)
		c.Acknowledge, c.AckTimeout = true, time.Millisecond
		m.Set(siem.Faults{Unindexed: true})
		r.run(c)
		r.await("the timeout", func(s export.Status) bool { return strings.Contains(s.Error, "did not acknowledge") && s.Lag == 3 })
		m.Set(siem.Faults{})
		r.drained()
		r.complete(m.Events())
	})
	t.Run("the token has no acknowledgement", func(t *testing.T) {
		r := newRig(t)
		r.add(3)
		m, c := start(t, sink.SplunkHEC)
		c.Acknowledge = true
		m.Set(siem.Faults{Request: func([]string, http.Header) (int, string) { return 200, `{"code":0}` }})
		r.run(c)
		r.await("the reason", func(s export.Status) bool { return strings.Contains(s.Error, "no ackId") && s.Lag == 3 })
	})
}

func TestSyslogResendsAllThatABrokenConnectionCarried(t *testing.T) {
	r := newRig(t)
	r.add(20)
	m, c := start(t, sink.Syslog)
	m.Set(siem.Faults{Deaf: true})
	r.run(c)
	if s := r.await("broken connections", func(s export.Status) bool { return s.Failures >= 2 }); s.Acknowledged != 0 {
		t.Fatalf("%+v", s)
	}
	m.Set(siem.Faults{})
	testkit.Eventually(t, "the resend", func() bool { return len(records(t, m.Events())) >= 20 })
	r.stop()
	r.drained()
	r.complete(m.Events())
}

func TestAnEventTooLongForSyslogIsShortenedAndNeverCut(t *testing.T) {
	r := newRig(t)
	r.add(0, strings.Repeat("a", 2000))
	r.check(r.log.Append(&receipts.Record{Kind: receipts.KindReceipt, Tool: strings.Repeat("b", 9000), TaskID: "waybill1.p.forged"}))
	r.add(1)
	m, c := start(t, sink.Syslog)
	r.run(c)
	r.sent()
	r.stop()
	events := m.Events()
	for i, want := range [][2]bool{{true, true}, {true, false}, {false, true}} {
		if got := [2]bool{holds(events[i:i+1], `"is_truncated":true`), holds(events[i:i+1], `"signed_record":"waybill1.p.`)}; got != want {
			t.Errorf("event %d: truncated and signed are %v", i, got)
		}
	}
	if !slices.Equal(r.rejected(), []int64{1}) {
		t.Errorf("kept: %v", r.rejected())
	}
	r.complete(append(events, r.kept()))
}

func TestASinkThatHangsHoldsUpNoOther(t *testing.T) {
	r := newRig(t)
	release := make(chan struct{})
	hung := testkit.Origin(t, stage.OriginConfig{Raw: func(net.Conn) { <-release }})
	m, working := start(t, sink.OTLP)
	stuck := config(sink.OTLP, hung.URL("127.0.0.1"))
	stuck.Name = "stuck"
	r.add(1)
	r.run(working, stuck)
	defer close(release)
	testkit.Eventually(t, "the request that hangs", func() bool { return hung.Connections() > 0 })
	r.add(50)
	r.drained()
	if r.complete(m.Events()); r.Acknowledged() != 0 {
		t.Errorf("retention may go up to %d", r.Acknowledged())
	}
}

func TestAfterARestoreASinkGetsTheNewHistory(t *testing.T) {
	r := newRig(t)
	r.add(5)
	var archive strings.Builder
	_, err := r.log.Backup(&archive, nil)
	r.check(err)
	r.add(5)
	m, c := start(t, sink.OTLP)
	r.run(c)
	r.drained()
	r.stop()
	_, err = receipts.Restore(t.Context(), r.path("restored"), strings.NewReader(archive.String()), receipts.Options{}, receipts.VerifyOptions{}, nil)
	r.check(err)
	r.open("restored")
	r.add(8)
	r.run(c)
	r.drained()
	if got := records(t, m.Events()); *got[10].Metadata.Sequence != 5 || int64(len(got)) != 10+r.log.Status().Size-5 {
		t.Errorf("%d events, which go on from %d", len(got), *got[10].Metadata.Sequence)
	}
}

func TestKafkaOverTLSWithAPassword(t *testing.T) {
	r := newRig(t)
	r.add(30)
	r.add(30, strings.Repeat("a", 900_000))
	pki := stage.NewPKI()
	k := siem.StartKafka(t, kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", "waybill", "right"),
		kfake.TLS(&tls.Config{Certificates: []tls.Certificate{pki.Issue("127.0.0.1").Certificate}}))
	c := config(sink.Kafka, "tls://"+k.Addr)
	c.TLS, c.User, c.Password = &tls.Config{RootCAs: pki.Pool()}, "waybill", "wrong"
	r.run(c)
	if err := r.Test(t.Context(), "sink"); err == nil {
		t.Error("the wrong password passed")
	}
	r.stop()

	c.Password = "right"
	r.run(c)
	if r.drained(); !slices.Equal(r.rejected(), []int64{30}) {
		t.Errorf("kept: %v; want the record that is past a message's size", r.rejected())
	}
	r.stop()
	var events []string
	k.Consume(func(key, value []byte) {
		if events = append(events, string(value)); !strings.Contains(string(value), `"uid":"`+string(key)+`"`) {
			t.Errorf("the key of %s is %s", value, key)
		}
	}, kgo.DialTLSConfig(c.TLS), kgo.SASL(scram.Auth{User: c.User, Pass: c.Password}.AsSha512Mechanism()))
	if got := records(t, events); len(got) != 61 || !slices.IsSortedFunc(got, func(a, b seen) int { return int(*a.Metadata.Sequence - *b.Metadata.Sequence) }) {
		t.Errorf("%d events, or out of order", len(got))
	}
}

func TestAMessageThatABrokerFindsTooLargeIsKept(t *testing.T) {
	r := newRig(t)
	var noise strings.Builder
	for range 4000 {
		noise.WriteString(rand.Text())
	}
	r.add(5)
	r.add(5, noise.String())
	k := siem.StartKafka(t, kfake.BrokerConfigs(map[string]string{"message.max.bytes": "50000"}))
	r.run(config(sink.Kafka, "tcp://"+k.Addr))
	if r.drained(); !slices.Equal(r.rejected(), []int64{5}) {
		t.Errorf("kept: %v", r.rejected())
	}
}

func TestAFileLosesOnlyHalfALineOfItsOwn(t *testing.T) {
	for before, kept := range map[string]string{
		"":                                "",
		"{}\n{\"class_uid\":4002,\"categ": "{}\n",
		`{"cla`:                           "",
		"{}\n\x00\x00\x00":                "{}\n",
		`{"someone":"else"}`:              `{"someone":"else"}` + "\n",
	} {
		t.Run(fmt.Sprintf("%q", before), func(t *testing.T) {
			r := newRig(t)
			r.add(2)
			c := config(sink.File, "")
			c.Path = testkit.TempFile(t, "events.jsonl", []byte(before))
			r.run(c)
			r.drained()
			r.stop()
			text, err := os.ReadFile(c.Path)
			r.check(err)
			events, ok := strings.CutPrefix(string(text), kept)
			if !ok {
				t.Fatalf("the file holds %q", text)
			}
			r.complete([]string{events})
		})
	}
}
