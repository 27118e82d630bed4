package review

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review/store"
	"github.com/waybill-proxy/waybill/receipts"
)

// DefaultRunLifetime is how long a token lasts if its run is not ended first.
const DefaultRunLifetime = 24 * time.Hour

// A Run is the identity behind one token.
type Run struct {
	policy.Caller `json:",embed"`
	OpenedAt      time.Time `json:"opened_at"`
	ExpiresAt     time.Time `json:"expires_at"`
	// Keeper and KeptUntil are set by KeepRun: a secret's hash, and the expiry that the run was opened with.
	Keeper    string    `json:"keeper,omitzero"`
	KeptUntil time.Time `json:"kept_until,omitzero"`
}

// runs are named by the hash of their token, which is stored nowhere.
var runs = define[Run]("runs")

// TokenHash names a run without giving its token away.
func TokenHash(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

func (r *Run) record(kind receipts.Kind) *receipts.Record {
	return &receipts.Record{
		Kind: kind, RunID: r.RunID, TaskID: r.TaskID, Principal: r.Principal, Tenant: r.Tenant,
		ClientAddress: r.Address, Confined: r.Confined,
	}
}

// OpenRun starts a run for caller and returns its token. It makes up a run id
// if caller has none. A lifetime of zero is DefaultRunLifetime.
func (s *Service) OpenRun(ctx context.Context, caller policy.Caller, lifetime time.Duration) (token string, run Run, err error) {
	token = "wb" + strings.ToLower(rand.Text())
	caller.RunID = cmp.Or(caller.RunID, newID("run"))
	name := TokenHash(token)
	err = s.update(ctx, nil, func(t *tx) error {
		run = Run{Caller: caller, OpenedAt: t.now, ExpiresAt: t.now.Add(cmp.Or(lifetime, DefaultRunLifetime))}
		runs.put(t, name, &run)
		t.announce(runs.key(name))
		t.schedule(runs.key(name), run.ExpiresAt)
		t.record(run.record(receipts.KindRunStart))
		return nil
	})
	if err != nil {
		return "", Run{}, err
	}
	return token, run, nil
}

// Run returns the caller that token stands for, which must not be changed.
// Only a token that this node has not heard of makes it read a shared store.
func (s *Service) Run(ctx context.Context, token string) (*policy.Caller, error) {
	name := TokenHash(token)
	run := s.rememberedRun(name)
	if run == nil && s.store.Shared() {
		var epoch int64
		err := s.view(ctx, nil, func(t *tx) error { epoch = t.Epoch; return nil })
		if err == nil {
			err = s.catchUp(ctx, epoch)
		}
		if err != nil {
			return nil, err
		}
		run = s.rememberedRun(name)
	}
	if run == nil || !s.Now().Before(run.ExpiresAt) {
		return nil, denial.CredentialsRequired.Hintf("the run token is unknown, or its run has ended; start another with `waybill run` or `waybill env`")
	}
	return &run.Caller, nil
}

func (s *Service) rememberedRun(name string) *Run {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.runs[name]
}

// KeepRun makes a run end after grace unless it is called again, and never later
// than the run would have. The first call sets a secret that each later one must
// repeat, so that the token alone cannot keep its run alive.
func (s *Service) KeepRun(ctx context.Context, token, secret string, grace time.Duration) error {
	name, keeper := TokenHash(token), TokenHash(secret)
	return s.update(ctx, nil, func(t *tx) error {
		run := runs.get(t, name)
		if run == nil || !t.now.Before(run.ExpiresAt) || cmp.Or(run.Keeper, keeper) != keeper {
			return denial.CredentialsRequired.Hintf("the run has ended, or another process keeps it")
		}
		if run.Keeper == "" {
			run.Keeper, run.KeptUntil = keeper, run.ExpiresAt
		}
		t.unschedule(runs.key(name), run.ExpiresAt)
		if run.ExpiresAt = t.now.Add(grace); run.ExpiresAt.After(run.KeptUntil) {
			run.ExpiresAt = run.KeptUntil
		}
		runs.put(t, name, run)
		t.announce(runs.key(name))
		t.schedule(runs.key(name), run.ExpiresAt)
		return nil
	})
}

// Runs returns the open runs, oldest first.
func (s *Service) Runs() []Run {
	now := s.Now()
	var open []Run
	s.mu.RLock()
	for _, run := range s.runs {
		if now.Before(run.ExpiresAt) {
			open = append(open, *run)
		}
	}
	s.mu.RUnlock()
	slices.SortFunc(open, func(a, b Run) int { return a.OpenedAt.Compare(b.OpenedAt) })
	return open
}

// EndRun ends the run that token stands for, if it is open.
func (s *Service) EndRun(ctx context.Context, token string) error {
	return s.EndRunByHash(ctx, TokenHash(token))
}

// EndRunByHash is EndRun for one who has only the TokenHash.
func (s *Service) EndRunByHash(ctx context.Context, hash string) error {
	_, err := s.endRuns(ctx, func(*tx) []string { return []string{hash} })
	return err
}

// EndRunByID ends every open run with this id, and says how many there were.
func (s *Service) EndRunByID(ctx context.Context, id string) (int, error) {
	return s.endRuns(ctx, func(t *tx) (names []string) {
		for _, r := range runs.under(t, "") {
			if r.value.RunID == id {
				names = append(names, r.name)
			}
		}
		return names
	})
}

// endRuns records the end only once listeners have cut the runs' streams.
func (s *Service) endRuns(ctx context.Context, choose func(*tx) []string) (ended int, err error) {
	err = s.decide(ctx, nil, func(t *tx) error {
		ended = 0
		for _, name := range choose(t) {
			if endRun(t, name) {
				ended++
			}
		}
		return nil
	})
	return ended, err
}

func endRun(t *tx, name string) bool {
	run := runs.get(t, name)
	if run == nil {
		return false
	}
	forget(t, runs.key(name))
	t.unschedule(runs.key(name), run.ExpiresAt)
	t.record(run.record(receipts.KindRunEnd))
	return true
}

// forget deletes a value that nodes keep in memory.
func forget(t *tx, k store.Key) {
	t.writes = append(t.writes, store.Entry{Key: k})
	t.announce(k)
}
