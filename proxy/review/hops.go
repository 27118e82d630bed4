package review

import (
	"container/list"
	"context"
	"encoding/hex"
	"slices"
	"sync"
	"time"

	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/review/store"
	"github.com/waybill-proxy/waybill/receipts"
)

const (
	hopLifetime = 30 * time.Second
	// maxHops bounds the redirects that one node remembers at a time.
	maxHops = 1 << 17
	// maxSameHops bounds those that send one caller to one URL.
	maxSameHops = 4096
)

// A Hop is what is remembered of an allowed redirect until the client follows it.
type Hop struct {
	From        receipts.ID `json:"from"`
	Origin      string      `json:"origin"`
	Count       int         `json:"count"`
	Max         int         `json:"max"`
	Crossed     bool        `json:"crossed,omitzero"`
	Credentials [][32]byte  `json:"credentials,omitzero"`
}

// hops holds a fleet's hops, named by key and then by expiry.
var hops = define[Hop]("hops")

// PutHop remembers h for 30 seconds. Past the bound it refuses, because to
// forget a hop would let a credential through.
func (s *Service) PutHop(ctx context.Context, key [32]byte, h Hop) error {
	if !s.store.Shared() {
		return s.hops.put(key, h, s.Now())
	}
	return s.update(ctx, nil, func(t *tx) error {
		until := t.now.Add(hopLifetime)
		name := hex.EncodeToString(key[:]) + ordinal(until.UnixMilli()) + newID("")
		hops.put(t, name, &h)
		t.schedule(hops.key(name), until)
		return nil
	})
}

// TakeHop returns and forgets the oldest hop that was put under key.
func (s *Service) TakeHop(ctx context.Context, key [32]byte) (h Hop, found bool, err error) {
	if !s.store.Shared() {
		h, found = s.hops.take(key, s.Now())
		return h, found, nil
	}
	var name string
	find := func(t *tx) error {
		prefix := hex.EncodeToString(key[:])
		rows := hops.scan(t, prefix+ordinal(t.now.UnixMilli()), prefix+store.End, 1)
		if found = len(rows) > 0; found {
			name, h = rows[0].name, *rows[0].value
		}
		return nil
	}
	if err := s.view(ctx, nil, find); err != nil || !found {
		return Hop{}, false, err
	}
	err = s.update(ctx, nil, func(t *tx) error {
		err := find(t)
		if found {
			hops.delete(t, name)
		}
		return err
	})
	return h, found && err == nil, err
}

// hopMemory holds the hops of a node that stands alone.
type hopMemory struct {
	mu    sync.Mutex
	byAge list.List // of keptHop
	byKey map[[32]byte][]*list.Element
}

type keptHop struct {
	Hop
	key   [32]byte
	until time.Time
}

func (m *hopMemory) put(key [32]byte, h Hop, now time.Time) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expire(now)
	if m.byAge.Len() >= maxHops || len(m.byKey[key]) >= maxSameHops {
		return denial.ClientLimit.Hintf("too many redirects are waiting to be followed; try again in %s", hopLifetime)
	}
	if m.byKey == nil {
		m.byKey = map[[32]byte][]*list.Element{}
	}
	m.byKey[key] = append(m.byKey[key], m.byAge.PushBack(keptHop{h, key, now.Add(hopLifetime)}))
	return nil
}

func (m *hopMemory) take(key [32]byte, now time.Time) (Hop, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expire(now)
	if len(m.byKey[key]) == 0 {
		return Hop{}, false
	}
	return m.pop(key), true
}

func (m *hopMemory) expire(now time.Time) {
	for m.byAge.Len() > 0 {
		oldest := m.byAge.Front().Value.(keptHop)
		if now.Before(oldest.until) {
			return
		}
		m.pop(oldest.key)
	}
}

func (m *hopMemory) pop(key [32]byte) Hop {
	same := m.byKey[key]
	oldest := m.byAge.Remove(same[0]).(keptHop)
	if m.byKey[key] = slices.Delete(same, 0, 1); len(same) == 1 {
		delete(m.byKey, key)
	}
	return oldest.Hop
}
