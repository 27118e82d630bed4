package node

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/waybill-proxy/waybill/receipts"
)

const (
	watchInterval = 250 * time.Millisecond
	// watchRetry is for a refused policy, which may lack only a file or some disk.
	watchRetry = 3 * time.Second
)

// watchPolicy reloads once the policy file, or one that it names, has changed
// and then stayed the same for an interval, so that it is whole.
func (n *Node) watchPolicy(seen sightings) func(context.Context) {
	return func(ctx context.Context) {
		var due time.Time
		if !n.PolicyFileInForce() {
			due = time.Now()
		}
		for tick := time.Tick(watchInterval); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
			}
			last := seen
			if seen = n.look(); seen.differFrom(last) {
				due = time.Now()
			} else if !due.IsZero() && time.Now().After(due) {
				due = time.Time{}
				if _, err := n.Reload(Reason{Trigger: receipts.TriggerWatch}); err != nil {
					due = time.Now().Add(watchRetry)
				}
			}
		}
	}
}

// sightings are files by path. A missing one is nil.
type sightings map[string]os.FileInfo

// look follows symbolic links, since a ConfigMap changes by swapping one.
func (n *Node) look() sightings {
	seen := sightings{}
	for _, path := range append([]string{n.Paths.Policy}, n.Proxy.Policy().Files...) {
		seen[path], _ = os.Stat(path)
	}
	return seen
}

func (s sightings) differFrom(last sightings) bool {
	for path, now := range s {
		switch before, known := last[path]; {
		case !known, now == nil && before == nil:
		case !os.SameFile(now, before) || !now.ModTime().Equal(before.ModTime()) || now.Size() != before.Size():
			return true
		}
	}
	return false
}

// PolicyFileInForce reports whether the policy file is as it was when last applied.
func (n *Node) PolicyFileInForce() bool {
	text, err := os.ReadFile(n.Paths.Policy)
	return err == nil && slices.Equal(text, n.Proxy.Policy().Source)
}
