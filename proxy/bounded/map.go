// Package bounded holds what is cheap to lose and must not grow without limit.
package bounded

import "sync"

// A Map forgets what was least recently used once its entries weigh about
// Limit in all. It is safe for concurrent use.
//
// It keeps two generations. Each use moves an entry to the young one, and when
// that is full the old one is dropped.
type Map[K comparable, V any] struct {
	Limit int

	mu         sync.Mutex
	young, old map[K]entry[V]
	weight     int
}

type entry[V any] struct {
	value  V
	weight int
}

// Get returns the value for key, if it is still held.
func (m *Map[K, V]) Get(key K) (V, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e, ok := m.young[key]
	if !ok {
		if e, ok = m.old[key]; ok {
			m.put(key, e)
		}
	}
	return e.value, ok
}

// Put holds value. One that weighs more than half of Limit is not held.
func (m *Map[K, V]) Put(key K, value V, weight int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.put(key, entry[V]{value, weight})
}

// Take is Get, and forgets the entry.
func (m *Map[K, V]) Take(key K) (V, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e, ok := m.young[key]
	if !ok {
		e, ok = m.old[key]
	}
	m.remove(key)
	return e.value, ok
}

func (m *Map[K, V]) put(key K, e entry[V]) {
	if m.remove(key); e.weight > m.Limit/2 {
		return
	}
	if m.young == nil || m.weight+e.weight > m.Limit/2 {
		m.old, m.young, m.weight = m.young, map[K]entry[V]{}, 0
	}
	m.young[key] = e
	m.weight += e.weight
}

func (m *Map[K, V]) remove(key K) {
	m.weight -= m.young[key].weight
	delete(m.young, key)
	delete(m.old, key)
}
