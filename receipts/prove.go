package receipts

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/bits"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/mod/sumdb/tlog"
)

// Proven is an entry with all that it takes to verify it, but the key.
type Proven struct {
	Entry
	// Path is the RFC 6962 proof that the entry is in the checkpoint's tree.
	Path []tlog.Hash
	// Checkpoint is the newest one of the entry's segment.
	Checkpoint *Checkpoint
}

// Prove is Query with a proof for each entry.
func (l *Log) Prove(ctx context.Context, q Query) iter.Seq2[Proven, error] {
	return sequence(func(emit func(Proven) error) error {
		s, err := l.snapshot()
		if err != nil {
			return err
		}
		return l.prove(ctx, s, q, emit)
	})
}

// maxBatchBytes ends a batch of Next, so that large records do not fill memory.
const maxBatchBytes = 1 << 20

// Next waits until the record at from is signed, and returns it with up to
// limit-1 that follow it, intents too. The batch is consecutive and of one
// origin. It starts later than from if retention has removed that record.
func (l *Log) Next(ctx context.Context, from int64, limit int) (batch []Proven, err error) {
	for len(batch) == 0 && err == nil {
		var s snapshot
		if s, err = l.snapshotWith(ctx, from); err != nil {
			return nil, err
		}
		for _, segment := range s.segments {
			if len(batch) == 0 && err == nil && segment.before > from {
				q := Query{From: from, Before: segment.before, Limit: limit, Intents: true}
				size := 0
				err = l.prove(ctx, s, q, func(p Proven) error {
					batch = append(batch, p)
					if size += len(p.JSON); size >= maxBatchBytes {
						return errEnough
					}
					return nil
				})
				if errors.Is(err, errEnough) {
					err = nil
				}
			}
		}
		from = s.checkpoint.Size
	}
	return batch, err
}

func (l *Log) prove(ctx context.Context, s snapshot, q Query, emit func(Proven) error) error {
	var p *prover
	return l.scan(ctx, s, q, func(r *segmentReader, e Entry) (err error) {
		if r == nil {
			return fmt.Errorf("record %d and those after it are durable, but not signed yet: %w", e.Index, l.Err())
		}
		if p == nil || p.segmentReader != r {
			p = &prover{segmentReader: r, known: map[span]tlog.Hash{}}
			if p.header, p.checkpoint, err = r.meta(); err != nil {
				return err
			}
		}
		path, err := p.path(e.Index)
		if err != nil {
			return err
		}
		return emit(Proven{e, path, p.checkpoint})
	})
}

// A prover makes proofs for the records of one segment.
type prover struct {
	*segmentReader
	header     header
	checkpoint *Checkpoint
	known      map[span]tlog.Hash
	siblings   []span
	buffer     []byte
}

// maxKnownHashes bounds a prover's memory.
const maxKnownHashes = 1 << 13

func (p *prover) path(index int64) (path []tlog.Hash, err error) {
	if len(p.known) > maxKnownHashes {
		clear(p.known)
	}
	p.siblings = appendSiblings(p.siblings[:0], index, p.checkpoint.Size)
	path = make([]tlog.Hash, len(p.siblings))
	for i, sibling := range p.siblings {
		if path[i], err = p.hash(sibling); err != nil {
			return nil, err
		}
	}
	return path, nil
}

func (p *prover) hash(s span) (hash tlog.Hash, err error) {
	if hash, ok := p.known[s]; ok {
		return hash, nil
	}
	switch {
	case s.before <= p.from:
		// A sibling that lies before the segment is part of its first frontier.
		return p.header.Frontier[bits.OnesCount64(uint64(s.from))], nil
	case s.stored():
		err = p.view(func(tx *bolt.Tx) error {
			if copy(hash[:], tx.Bucket(hashesBucket).Get(s.key())) != len(hash) {
				return fmt.Errorf("%w: %s lacks a hash", ErrDamaged, segmentName(p.from))
			}
			return nil
		})
	case s.before-s.from == 1:
		return p.leaf(s.from)
	default:
		left, right := s.split()
		var other tlog.Hash
		if hash, err = p.hash(left); err == nil {
			other, err = p.hash(right)
		}
		hash = tlog.NodeHash(hash, other)
	}
	p.known[s] = hash
	return hash, err
}

// leaf hashes all the records of the tile that holds index, and returns that one.
func (p *prover) leaf(index int64) (tlog.Hash, error) {
	start := index - index%tileRecords
	firsts, err := p.blocks(span{start, start + tileRecords}, nil)
	if err != nil {
		return tlog.Hash{}, err
	}
	for _, at := range firsts {
		if p.buffer, err = p.block(p.buffer, at); err != nil {
			return tlog.Hash{}, err
		}
		for line := range lines(p.buffer) {
			p.known[span{at, at + 1}] = tlog.RecordHash(line)
			at++
		}
	}
	hash, ok := p.known[span{index, index + 1}]
	if !ok {
		err = fmt.Errorf("%w: record %d is missing", ErrDamaged, index)
	}
	return hash, err
}
