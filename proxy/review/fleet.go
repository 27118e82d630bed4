package review

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	beatInterval = 200 * time.Millisecond
	// deadAfter is how long a node may be silent before its calls count as unknown.
	deadAfter = 5 * time.Second
	// memberKept is how long a node that has gone stays in the fleet's list.
	memberKept = 7 * 24 * time.Hour
)

// A member is one serving process, under the name of its session.
type member struct {
	Node    string    `json:"node"`
	Started time.Time `json:"started"`
	Seen    time.Time `json:"seen"`
	// Obeyed is the epoch before which it sends nothing more.
	Obeyed        int64   `json:"obeyed"`
	OutageSeconds float64 `json:"outage_seconds"`
	Left          bool    `json:"left,omitzero"`
	// Abandoned is set once the operations that it was sending are marked unknown.
	Abandoned bool `json:"abandoned,omitzero"`
	Profile   `json:",embed"`
}

// A Profile is what a node tells the fleet about itself.
type Profile struct {
	PolicyVersion string `json:"policy_version,omitzero"`
	PolicyDigest  string `json:"policy_digest,omitzero"`
	// RulesDigest leaves out of the policy what may vary between nodes.
	RulesDigest string `json:"rules_digest,omitzero"`
}

var members = define[member]("members")

type membership struct {
	// confirmed is when the last successful heartbeat began.
	confirmed atomic.Pointer[time.Time]
	profile   atomic.Pointer[Profile]
	// started and stopped belong to the heartbeat.
	started time.Time
	stopped bool
}

// Publish sets what the next heartbeat tells the fleet.
func (s *Service) Publish(p Profile) { s.profile.Store(&p) }

// Err returns a denial while this node is out of touch with its fleet's store.
func (s *Service) Err() error {
	if s.beating && (s.away.Load() || time.Since(*s.confirmed.Load()) >= leaseLifetime) {
		return unavailable()
	}
	return nil
}

// mayIgnore reports whether m may still act as if epoch had not come.
func (m *member) mayIgnore(epoch int64, now time.Time, allTraffic bool) bool {
	silence := leaseLifetime
	if allTraffic {
		silence = max(silence, time.Duration(m.OutageSeconds*float64(time.Second))+beatInterval)
	}
	return !m.Left && m.Obeyed < epoch && now.Before(m.Seen.Add(silence))
}

func (s *Service) member(t *tx) *member {
	if s.started.IsZero() {
		s.started = t.now
	}
	m := &member{Node: s.config.Node, Started: s.started, Seen: t.now, Obeyed: s.obeyed(), OutageSeconds: s.config.Outage.Seconds()}
	if m.Obeyed > t.Epoch {
		m.Obeyed = 0 // the store has gone back in time, and its epochs mean other changes now
	}
	if p := s.profile.Load(); p != nil {
		m.Profile = *p
	}
	return m
}

// beat renews this node's leave to send. A decision that commits before the
// heartbeat is in memory before the leave is used; one that commits after it
// sees the heartbeat, and waits for this node or for its leave to lapse.
func (s *Service) beat(ctx context.Context) error {
	for entered := time.Now(); ; {
		began, reported := time.Now(), int64(0)
		j := &job{probe: true, rule: func(t *tx) error {
			m := s.member(t)
			reported = m.Obeyed
			members.put(t, s.session, m)
			return nil
		}}
		if err := s.submit(ctx, j); err != nil {
			return err
		}
		if err := s.catchUp(ctx, j.tx.Epoch); err != nil {
			return err
		}
		s.confirmed.Store(&began)
		// A decision is waiting for this node, so report again as soon as there is news.
		for reported < s.epoch.Load() && reported == s.obeyed() && time.Since(began) < beatInterval {
			time.Sleep(time.Millisecond)
		}
		if reported == s.obeyed() || ctx.Err() != nil || time.Since(entered) >= beatInterval {
			return nil
		}
	}
}

// cutIfUnconfirmed has open streams cut once an outage has lasted too long.
func (s *Service) cutIfUnconfirmed(context.Context) error {
	was := s.stopped
	if s.stopped = s.Halted() != nil; s.stopped && !was {
		s.urgent.Store(true)
		s.rouse()
	}
	return nil
}

func (s *Service) leave(t *tx) error {
	t.dirty = true
	if s.beating {
		m := s.member(t)
		m.Left = true
		members.put(t, s.session, m)
	}
	return nil
}

// bury marks as unknown what dead nodes were sending, and drops old members.
func (s *Service) bury(ctx context.Context) error {
	dead, spent := map[string]time.Time{}, false
	if err := s.view(ctx, nil, func(t *tx) error {
		all := members.under(t, "")
		for _, m := range all {
			if !m.value.Abandoned && (m.value.Left || t.now.Sub(m.value.Seen) >= deadAfter) {
				dead[m.name] = m.value.Seen
			}
			spent = spent || m.value.spent(t.now, all)
		}
		return nil
	}); err != nil || len(dead) == 0 && !spent {
		return err
	}
	if err := s.abandon(ctx, func(session string) bool { return !dead[session].IsZero() }); err != nil {
		return err
	}
	return s.update(ctx, nil, func(t *tx) error {
		all := members.under(t, "")
		for _, m := range all {
			if m.value.spent(t.now, all) {
				members.delete(t, m.name)
			} else if dead[m.name].Equal(m.value.Seen) {
				m.value.Abandoned = true
				members.put(t, m.name, m.value)
			}
		}
		return nil
	})
}

// spent reports whether nothing depends on m any more, and the list can do without it.
func (m *member) spent(now time.Time, all []row[member]) bool {
	if !m.Abandoned || m.mayIgnore(m.Obeyed+1, now, true) {
		return false
	}
	for _, other := range all {
		if other.value.Node == m.Node && other.value.Started.After(m.Seen) {
			return true
		}
	}
	return now.Sub(m.Seen) >= memberKept
}
