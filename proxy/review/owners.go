package review

import (
	"context"
	"crypto/sha256"
	"time"

	"github.com/waybill-proxy/waybill/proxy/bounded"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/review/store"
)

const (
	// ownershipKept is how long an unused handle stays its owner's.
	ownershipKept = 30 * 24 * time.Hour
	// ownershipRenewal is how often the use of a handle is written down.
	ownershipRenewal = 24 * time.Hour
	ownersInMemory   = 200_000
)

type ownership struct {
	Owner string    `json:"owner"`
	Used  time.Time `json:"used"`
}

var ownerships = define[ownership]("owners")

// Owners remembers, across restarts and nodes, whose each handle is that a
// server gave out, such as an MCP session id. It keeps only their digests.
type Owners struct {
	service *Service
	known   bounded.Map[[sha256.Size]byte, ownership]
}

// Owners returns a view of the handles' owners with a cache of its own.
func (s *Service) Owners() *Owners {
	o := &Owners{service: s}
	o.known.Limit = ownersInMemory
	return o
}

// Claim gives the handle with this digest to the caller's principal and tenant
// if nobody has it, and reports whether it is theirs.
func (o *Owners) Claim(ctx context.Context, handle [sha256.Size]byte, caller *policy.Caller) (bool, error) {
	claimant := digest(caller.Tenant, caller.Principal)
	held, ok := o.known.Get(handle)
	if ok && o.service.Now().Sub(held.Used) < ownershipRenewal {
		return held.Owner == claimant, nil
	}
	name := digest(string(handle[:]))
	key := ownerships.key(name)
	err := o.service.update(ctx, []store.Key{key}, func(t *tx) error {
		if kept := ownerships.get(t, name); kept != nil {
			if held = *kept; held.Owner != claimant || t.now.Sub(held.Used) < ownershipRenewal {
				return nil
			}
			t.unschedule(key, held.Used.Add(ownershipKept))
		}
		held = ownership{claimant, t.now}
		ownerships.put(t, name, &held)
		t.schedule(key, t.now.Add(ownershipKept))
		return nil
	})
	if err != nil {
		return false, err
	}
	o.known.Put(handle, held, 1)
	return held.Owner == claimant, nil
}
