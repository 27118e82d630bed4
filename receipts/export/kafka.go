package export

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/waybill-proxy/waybill/receipts/export/sink"
)

// kafka produces to a topic, and waits for all replicas that are in sync. A
// node keeps to one partition, for order; a message's key is its event's id.
type kafka struct {
	immediate
	config sink.Config
	node   string
	client *kgo.Client
}

func (s *kafka) connect(ctx context.Context) (err error) {
	c, hash := s.config, int(crc32.ChecksumIEEE([]byte(s.node))>>1)
	options := []kgo.Opt{
		kgo.SeedBrokers(append([]string{c.URL.Host}, c.Brokers...)...),
		kgo.ClientID("waybill"),
		kgo.Dialer(s.dial),
		kgo.DefaultProduceTopic(c.Topic),
		kgo.AllowAutoTopicCreation(),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(func(string) func(*kgo.Record, int) int {
			return func(_ *kgo.Record, partitions int) int { return hash % partitions }
		})),
		kgo.AllowIdempotentProduceCancellation(),
		kgo.ProducerLinger(0), // a batch is whole when it is handed over
		kgo.DisableClientMetrics(),
	}
	if c.User != "" {
		options = append(options, kgo.SASL(mechanism(c)))
	}
	if s.client, err = kgo.NewClient(options...); err != nil {
		return err
	}
	// Producing would retry in silence, and hide why the brokers cannot be reached.
	return s.client.Ping(ctx)
}

func (s *kafka) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	conn, err := s.config.Dial(ctx, network, address)
	if err != nil || s.config.URL.Scheme != "tls" {
		return conn, err
	}
	host, _, _ := net.SplitHostPort(address)
	return handshake(ctx, conn, s.config.TLS, host)
}

func mechanism(c sink.Config) sasl.Mechanism {
	switch c.SASL {
	case sink.Plain:
		return plain.Auth{User: c.User, Pass: c.Password}.AsMechanism()
	case sink.SCRAM256:
		return scram.Auth{User: c.User, Pass: c.Password}.AsSha256Mechanism()
	}
	return scram.Auth{User: c.User, Pass: c.Password}.AsSha512Mechanism()
}

func (s *kafka) send(ctx context.Context, events []event) ([]rejection, error) {
	if s.client == nil {
		if err := s.connect(ctx); err != nil {
			return nil, err
		}
	}
	records, pointers := make([]kgo.Record, len(events)), make([]*kgo.Record, len(events))
	for i, e := range events {
		records[i].Key, records[i].Value, pointers[i] = text(e.id), e.json, &records[i]
	}
	err := s.client.ProduceSync(ctx, pointers...).FirstErr()
	if errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge) || errors.Is(err, kerr.InvalidRecord) {
		return nil, fmt.Errorf("%w: %w", errRefused, err)
	} else if err != nil {
		return nil, fmt.Errorf("produce to the topic %s: %w", s.config.Topic, err)
	}
	return nil, nil
}

func (s *kafka) close() {
	if s.client != nil {
		s.client.Close()
	}
}
