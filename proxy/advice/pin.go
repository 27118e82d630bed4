package advice

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/waybill-proxy/waybill/pinning"
	"github.com/waybill-proxy/waybill/proxy/policy"
)

// Pinned drafts a binding for an origin that was seen at addrs with the key
// current, which is zero if none was seen. next are keys to rotate to.
func Pinned(p *policy.Policy, o policy.Origin, addrs []netip.Addr, current pinning.Pin, next []pinning.Pin) (*Draft, error) {
	d := newDraft(o)
	if current == (pinning.Pin{}) && len(next) > 0 {
		return nil, fmt.Errorf("%s shows no key of its own, being plain or behind a parent that intercepts TLS, so it cannot be pinned", o)
	}
	if current != (pinning.Pin{}) {
		d.Pins = []pinning.Pin{current}
		d.Notes = append(d.Notes, "The first key is the one that answered just now. Confirm it with the server's owner.")
	}
	for _, pin := range next {
		if !slices.Contains(d.Pins, pin) {
			d.Pins = append(d.Pins, pin)
		}
	}
	if len(d.Pins) == 1 {
		d.Notes = append(d.Notes, "With one key, the server's next key stops traffic. Add that one with --next.")
	}
	if bound := p.BindingsAt(o.Host, o.Port); len(bound) > 0 {
		d.Notes = append(d.Notes, fmt.Sprintf("The policy already covers this on line %d.", bound[0].Line()))
	}
	if len(addrs) == 0 {
		return d, nil
	}
	if anyAllowed(nil, addrs) {
		d.Notes = append(d.Notes, fmt.Sprintf("It resolved to %v. Public addresses change, so take allowed_ip_ranges from the server's owner.", addrs))
		return d, nil
	}
	var err error
	d.Ranges, err = rangesFor(addrs)
	return d, err
}
