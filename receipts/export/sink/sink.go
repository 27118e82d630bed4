// Package sink describes a receiver of exported records. It stands apart from
// package export so that reading a policy needs no sink's client.
package sink

import (
	"context"
	"crypto/tls"
	"net"
	"net/url"
	"time"
)

// Type is the protocol that a sink speaks.
type Type string

// The types of sink.
const (
	SplunkHEC     Type = "splunk_hec"
	Elasticsearch Type = "elasticsearch"
	OpenSearch    Type = "opensearch"
	OTLP          Type = "otlp"
	Syslog        Type = "syslog"
	Kafka         Type = "kafka"
	File          Type = "file"
)

// Proofs says which events carry a proof.
type Proofs string

const (
	// ProveEach makes every event verify alone.
	ProveEach Proofs = "each"
	// ProveBatch proves a batch's ends. The events between verify only if all are there.
	ProveBatch Proofs = "batch"
)

// SASL is how a Kafka client proves who it is.
type SASL string

// The SASL mechanisms.
const (
	Plain    SASL = "plain"
	SCRAM256 SASL = "scram-sha-256"
	SCRAM512 SASL = "scram-sha-512"
)

// A Config is one sink. Start from Defaults.
type Config struct {
	// Name keys the sink's cursor, and is safe as a file's name.
	Name string
	Type Type
	// Fingerprint is equal for two configs only if they mean the same.
	Fingerprint string

	// URL is http or https, or for syslog and Kafka tcp or tls with a port.
	URL *url.URL
	// Brokers are further Kafka brokers to start from, as host:port.
	Brokers []string
	// Path is the file of a File sink.
	Path         string
	Index, Topic string

	// Token goes in TokenHeader as it is, or else in Authorization.
	Token, TokenHeader string
	User, Password     string
	SASL               SASL
	TLS                *tls.Config
	Dial               func(ctx context.Context, network, address string) (net.Conn, error)

	// Acknowledge waits for Splunk's indexers, and resends after AckTimeout.
	Acknowledge bool
	AckTimeout  time.Duration

	Proofs       Proofs
	BatchRecords int
	// MaxEventBytes is the size past which an event is shortened, or 0 for none.
	MaxEventBytes int
	// CheckpointEvery is the least time between two exported checkpoints.
	CheckpointEvery time.Duration
}

// Defaults returns the settings that suit a receiver of type t as it is installed.
func Defaults(t Type) Config {
	c := Config{
		Type: t, Proofs: ProveEach, SASL: SCRAM512, BatchRecords: 1000,
		AckTimeout: 5 * time.Minute, CheckpointEvery: 5 * time.Second,
		TLS: new(tls.Config), Dial: new(net.Dialer).DialContext,
	}
	switch t {
	case SplunkHEC:
		c.BatchRecords = 250 // Some collectors take no more than 1 MB a request.
	case Elasticsearch, OpenSearch:
		c.Index = "waybill"
	case Syslog:
		c.MaxEventBytes = 7680 // With its header, within the 8,096 bytes that rsyslog takes.
	case Kafka:
		c.Topic, c.MaxEventBytes = "waybill", 990_000 // Within a broker's limit of 1 MiB.
	}
	return c
}
