package proxy

import (
	"maps"
	"slices"
	"sync"
)

// A set is safe for concurrent use. Its zero value is empty.
type set[T comparable] struct {
	mu      sync.Mutex
	members map[T]struct{}
}

func (s *set[T]) add(member T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members == nil {
		s.members = map[T]struct{}{}
	}
	s.members[member] = struct{}{}
}

func (s *set[T]) remove(member T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.members, member)
}

func (s *set[T]) has(member T) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, ok := s.members[member]
	return ok
}

func (s *set[T]) len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.members)
}

func (s *set[T]) all() []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(make([]T, 0, len(s.members)), maps.Keys(s.members))
}
