package policy

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

func decodeScalar(n *yaml.Node, v reflect.Value) error {
	if n.Kind != yaml.ScalarNode || isNull(n) {
		return fmt.Errorf("expected a single value, not %s", describe(n))
	}
	if !strings.HasPrefix(n.ShortTag(), "!!") {
		return fmt.Errorf("YAML reads %q as a tag; put the value in quotes", n.Tag)
	}
	if pasted := pastedCharacter(n.Value); pasted != "" && n.Style == 0 {
		return fmt.Errorf("%q holds %s; retype it, or put the value in plain quotes", n.Value, pasted)
	}
	var err error
	switch target := v.Addr().Interface().(type) {
	case *time.Time:
		*target, err = parseTime(n.Value)
	case *time.Duration:
		*target, err = parseSeconds(n.Value)
	case *netip.Prefix:
		*target, err = parseRange(n.Value)
	case *netip.Addr:
		if *target, err = netip.ParseAddr(n.Value); err != nil || target.Zone() != "" {
			return fmt.Errorf("%q is not an IP address", n.Value)
		}
	case encoding.TextUnmarshaler:
		err = target.UnmarshalText([]byte(n.Value))
	default:
		err = decodeBasic(n.Value, v)
	}
	return err
}

func decodeBasic(text string, v reflect.Value) error {
	switch {
	case v.Kind() == reflect.String:
		v.SetString(text)
	case v.Kind() == reflect.Bool:
		b, ok := parseBool(text)
		if !ok {
			return fmt.Errorf("%q is neither true nor false", text)
		}
		v.SetBool(b)
	case v.CanInt() || v.CanUint():
		bits := v.Type().Bits()
		if v.CanInt() {
			bits--
		}
		number, err := strconv.ParseUint(text, 10, bits)
		if errors.Is(err, strconv.ErrRange) {
			return fmt.Errorf("%s is more than %d", text, uint64(1)<<bits-1)
		}
		if err != nil || len(text) > 1 && text[0] == '0' {
			return fmt.Errorf("%q is not a whole number of 0 or more, in plain digits with no leading zero", text)
		}
		v.Set(reflect.ValueOf(number).Convert(v.Type()))
	case v.CanFloat():
		number, err := strconv.ParseFloat(text, 64)
		if err != nil || !(number >= 0) || math.IsInf(number, 0) {
			return fmt.Errorf("%q is not a number of 0 or more", text)
		}
		v.SetFloat(number)
	default:
		panic("policy: no decoder for " + v.Type().String())
	}
	return nil
}

func parseBool(text string) (value, ok bool) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, true
	case "false", "no", "off":
		return false, true
	}
	return false, false
}

// parseTime reads a moment with its zone, or a date, which starts at midnight UTC.
func parseTime(text string) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02 15:04:05Z07:00", "2006-01-02T15:04Z07:00", time.DateOnly} {
		// The zero time stands for "never", so it cannot be written.
		if t, err := time.Parse(layout, strings.ToUpper(text)); err == nil && !t.IsZero() {
			return t.UTC(), nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a time with a zone or a date; write 2030-01-31T09:00:00Z or 2030-01-31", text)
}

// parseSeconds reads a number of seconds, or a duration with its unit.
func parseSeconds(text string) (time.Duration, error) {
	withUnit := text
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		withUnit += "s"
	}
	d, err := time.ParseDuration(withUnit)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%q is not a number of seconds, or a duration such as 15m", text)
	}
	return d, nil
}

// parseRange reads a CIDR range or one address.
func parseRange(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil && addr.Zone() == "" {
		prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	switch {
	case err != nil:
		return prefix, fmt.Errorf("%q is not an address or a range such as 192.0.2.0/24", text)
	case prefix.Addr().Is4In6():
		return prefix, fmt.Errorf("write %q in its IPv4 form", text)
	case prefix != prefix.Masked():
		return prefix, fmt.Errorf("%q could mean the range %s or the address %s; write one of those", text, prefix.Masked(), prefix.Addr())
	}
	return prefix, nil
}
