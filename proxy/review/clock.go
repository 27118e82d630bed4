package review

import "time"

// A clock follows a wall clock, but never runs backwards. After the wall clock
// is set back it keeps ticking from where it stood, so deadlines still arrive.
type clock struct {
	Now  time.Time `json:"now"`
	Wall time.Time `json:"wall"`
}

func (c clock) advance(wall time.Time) clock {
	wall = wall.UTC().Round(0)
	if !wall.Before(c.Now) {
		return clock{wall, wall}
	}
	return clock{c.Now.Add(max(wall.Sub(c.Wall), 0)), wall}
}

// Now is the store's time, by which all authority expires. It reads no store.
func (s *Service) Now() time.Time {
	s.clockMu.Lock()
	defer s.clockMu.Unlock()
	s.clock = s.clock.advance(s.config.Now().Add(s.skew))
	return s.clock.Now
}

// tick moves stored on to the time of a transaction, and sets this node by it.
func (s *Service) tick(stored clock, wall time.Time) clock {
	s.clockMu.Lock()
	defer s.clockMu.Unlock()
	if s.store.Shared() {
		s.skew = wall.Sub(s.config.Now().Round(0))
		s.clock = stored.advance(wall)
		return s.clock
	}
	// Memory has watched this wall clock more often than the file has.
	if s.clock.Now.Before(stored.Now) {
		s.clock = stored
	}
	s.clock = s.clock.advance(s.config.Now())
	return s.clock
}
