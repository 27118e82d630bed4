package receipts

import (
	"context"

	"golang.org/x/mod/sumdb/tlog"
)

// Extends reports whether the log still begins with the records that c signed.
// If retention has removed the last of them, only the size is compared.
func (l *Log) Extends(ctx context.Context, c *Checkpoint) (bool, error) {
	if c.Size <= l.Status().First {
		return true, nil
	}
	for p, err := range l.Prove(ctx, Query{From: c.Size - 1, Before: c.Size, Intents: true}) {
		return err == nil && p.rootAsLast() == c.Root, err
	}
	return false, nil
}

// rootAsLast returns the root of the tree that ended with p. It walks the proof
// as a verifier does, and leaves out the subtrees to the right.
func (p Proven) rootAsLast() tlog.Hash {
	root, node, last := tlog.RecordHash(p.JSON), p.Index, p.Checkpoint.Size-1
	for _, sibling := range p.Path {
		for node == last && node%2 == 0 && node > 0 {
			node, last = node/2, last/2
		}
		if node%2 == 1 {
			root = tlog.NodeHash(sibling, root)
		}
		node, last = node/2, last/2
	}
	return root
}
