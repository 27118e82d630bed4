package receipts

import "fmt"

// flush stores and signs the records that are durable in the journal.
func (l *Log) flush() error {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	return l.flushLocked()
}

func (l *Log) flushLocked() error {
	s := &l.store
	if s.db == nil {
		return ErrClosed
	}
	// The writer only appends to the tail, so this part of it stays as it is.
	l.mu.Lock()
	text, end := l.tail, l.tailEnd
	l.mu.Unlock()

	owed := len(s.state.Due)
	err := s.finishRoll()
	for _, r := range s.state.Due[owed:] {
		l.AppendLater(&r)
	}
	stored := false
	if err == nil && len(text) > 0 {
		if err = s.add(text, end); err == nil {
			stored, err = true, s.finishRoll()
		}
	}
	if stored && !s.reserved && s.spending.Load() == 0 {
		s.reserved = l.folder.WriteFile(reserveName, make([]byte, reserveBytes)) == nil
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if stored {
		l.tail, l.storedEnd = l.tail[:copy(l.tail, l.tail[len(text):])], end
	}
	if l.checkpoint != s.checkpoint {
		close(l.signed)
		l.checkpoint, l.signed = s.checkpoint, make(chan struct{})
	}
	if l.storeErr = nil; err != nil {
		l.storeErr = fmt.Errorf("the receipt log's storage cannot be written: %w", err)
	}
	l.scheduleFlush()
	return l.storeErr
}

// scheduleFlush sets the time of the next flush. The caller holds l.mu.
func (l *Log) scheduleFlush() {
	switch {
	case l.closed:
	case l.storeErr != nil:
		l.flusher.Reset(retryEvery)
	case len(l.tail) >= flushBytes:
		l.flusher.Reset(0)
	case len(l.tail) > 0:
		l.flusher.Reset(flushEvery)
	}
}
