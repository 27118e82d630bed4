package policy

import (
	"crypto/sha256"
	"crypto/subtle"
	"slices"
	"time"
)

const minWorkerToken = 16

// Leases configures the API at which workers behind a server ask whether they may commit.
type Leases struct {
	source

	Listen string   `yaml:"listen,required"`
	TLS    *KeyPair `yaml:"tls"`
	// Length is the most that one lease lasts.
	Length  time.Duration `yaml:"lease_seconds"`
	Workers []*Worker     `yaml:"workers,required"`
}

// A Worker may ask for leases on the operations of some servers.
type Worker struct {
	source

	Name    string     `yaml:"name,required"`
	Token   SecretFile `yaml:"token_file,required"`
	Servers []string   `yaml:"servers,required"`
}

func (l *Leases) defaults() { l.Length = 5 * time.Second }

func (l *Leases) validate(*loader) error {
	if err := checkListen(l.Listen); err != nil {
		return l.errorf("listen", "listen: %v", err)
	}
	if l.TLS == nil && BeyondLoopback(l.Listen) {
		return l.errorf("listen", "workers send their tokens to this address, so beyond loopback it needs tls")
	}
	if l.Length < time.Second || l.Length > time.Minute {
		return l.errorf("lease_seconds", "lease_seconds must be from 1 to 60")
	}
	for _, w := range l.Workers {
		if len(w.Token.Value) < minWorkerToken {
			return w.errorf("token_file", "a worker's token needs at least %d characters", minWorkerToken)
		}
		if l.Authenticate(w.Token.Value) != w {
			return w.errorf("token_file", "each worker needs a token of its own")
		}
	}
	return nil
}

// Authenticate returns the worker that has this token, or nil. l may be nil.
func (l *Leases) Authenticate(token string) *Worker {
	if l == nil {
		return nil
	}
	offered := sha256.Sum256([]byte(token))
	for _, w := range l.Workers {
		if known := sha256.Sum256([]byte(w.Token.Value)); subtle.ConstantTimeCompare(offered[:], known[:]) == 1 {
			return w
		}
	}
	return nil
}

// Covers reports whether some worker commits for a server. l may be nil.
func (l *Leases) Covers(server string) bool {
	return l != nil && slices.ContainsFunc(l.Workers, func(w *Worker) bool { return slices.Contains(w.Servers, server) })
}
