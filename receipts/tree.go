package receipts

import (
	"crypto/sha256"
	"math/bits"
	"slices"

	"golang.org/x/mod/sumdb/tlog"
)

// A frontier is as much of an RFC 6962 tree as it takes to grow it: the hashes
// of its largest complete subtrees, from left to right.
type frontier struct {
	size   int64
	hashes []tlog.Hash
}

// newFrontier reports false if there is not one hash for each bit of size.
func newFrontier(size int64, hashes []tlog.Hash) (frontier, bool) {
	return frontier{size, slices.Clone(hashes)}, size >= 0 && bits.OnesCount64(uint64(size)) == len(hashes)
}

func (f frontier) clone() frontier { return frontier{f.size, slices.Clone(f.hashes)} }

func (f frontier) equal(g frontier) bool { return f.size == g.size && slices.Equal(f.hashes, g.hashes) }

// add appends a leaf, and calls completed, if not nil, with each subtree of at
// least a tile that it completes.
func (f *frontier) add(hash tlog.Hash, completed func(span, tlog.Hash)) {
	f.size++
	for width := int64(2); f.size%width == 0; width *= 2 {
		last := len(f.hashes) - 1
		hash, f.hashes = tlog.NodeHash(f.hashes[last], hash), f.hashes[:last]
		if completed != nil && width >= tileRecords {
			completed(span{f.size - width, f.size}, hash)
		}
	}
	f.hashes = append(f.hashes, hash)
}

func (f frontier) root() tlog.Hash {
	if f.size == 0 {
		return sha256.Sum256(nil)
	}
	root := f.hashes[len(f.hashes)-1]
	for _, left := range slices.Backward(f.hashes[:len(f.hashes)-1]) {
		root = tlog.NodeHash(left, root)
	}
	return root
}

// A span is the subtree over the records with from <= index < before.
type span struct{ from, before int64 }

// split returns the children of a span of two or more records.
func (s span) split() (left, right span) {
	middle := s.from + 1<<(bits.Len64(uint64(s.before-s.from-1))-1)
	return span{s.from, middle}, span{middle, s.before}
}

// stored reports whether a segment keeps the span's hash.
func (s span) stored() bool {
	width := s.before - s.from
	return width >= tileRecords && width&(width-1) == 0
}

// appendSiblings appends the subtrees whose hashes prove a record in a tree of
// some size, in the order of a proof: from the leaf up.
func appendSiblings(dst []span, index, size int64) []span {
	start := len(dst)
	for s := (span{0, size}); s.before-s.from > 1; {
		if left, right := s.split(); index < left.before {
			dst, s = append(dst, right), left
		} else {
			dst, s = append(dst, left), right
		}
	}
	slices.Reverse(dst[start:])
	return dst
}
