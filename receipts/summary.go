package receipts

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"time"
)

// A summary tells a query whether a block is worth reading. It is the earliest
// and the latest time in the block, then a hash of each term that occurs in it.
// It may say yes wrongly, but never no.
type summary []byte

const summaryHead = 16

// A termKind says what a term is a value of.
type termKind uint32

const (
	termRun termKind = iota + 1
	termHost
	termRecordKind
	termBlocked
	// An id tells when it was made, so it is found by time. Only one that was
	// made more than idSlack from its record's time needs a term.
	termID
)

const idSlack = 250 * time.Millisecond

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func term(kind termKind, value []byte) uint32 { return crc32.Update(uint32(kind), castagnoli, value) }

// A summariser builds the summary of a block.
type summariser struct {
	earliest, latest int64
	terms            []uint32
}

func (s *summariser) add(f *facts) {
	at := f.time.UnixMicro()
	if len(s.terms) == 0 {
		s.earliest, s.latest = at, at
	}
	s.earliest, s.latest = min(s.earliest, at), max(s.latest, at)
	s.note(termRecordKind, f.kind)
	s.note(termRun, f.run)
	s.note(termHost, f.host())
	if len(f.proposedHost) > 0 {
		s.note(termHost, f.proposedHost)
	}
	if f.blocked {
		s.note(termBlocked, nil)
	}
	if made, ok := idTime(f.id); !ok || f.time.Sub(time.UnixMilli(made)).Abs() > idSlack {
		s.note(termID, f.id)
	}
}

func (s *summariser) note(kind termKind, value []byte) {
	if t := term(kind, value); !slices.Contains(s.terms, t) {
		s.terms = append(s.terms, t)
	}
}

func (s *summariser) summary() summary {
	out := make(summary, 0, summaryHead+4*len(s.terms))
	out = binary.BigEndian.AppendUint64(out, uint64(s.earliest))
	out = binary.BigEndian.AppendUint64(out, uint64(s.latest))
	for _, t := range s.terms {
		out = binary.BigEndian.AppendUint32(out, t)
	}
	return out
}

func (s summary) earliest() time.Time { return time.UnixMicro(int64(binary.BigEndian.Uint64(s))).UTC() }

func (s summary) latest() time.Time {
	return time.UnixMicro(int64(binary.BigEndian.Uint64(s[8:]))).UTC()
}

func (s summary) has(t uint32) bool {
	for terms := s[summaryHead:]; len(terms) >= 4; terms = terms[4:] {
		if binary.BigEndian.Uint32(terms) == t {
			return true
		}
	}
	return false
}
