package arguments

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/waybill-proxy/waybill/proxy/chain"
	"github.com/waybill-proxy/waybill/proxy/denial"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/receipts"
)

const (
	maxLookups     = 100
	maxLookupBytes = 1 << 20
	lookupTime     = 10 * time.Second
)

// A Lookup returns the body of a successful GET, or ErrNotFound.
type Lookup func(url string) ([]byte, error)

// ErrNotFound is a lookup service's answer that it knows no such name.
var ErrNotFound = errors.New("it answered 404")

// through looks up by way of the gate, so the service needs a binding like any other host.
func through(ctx context.Context, gate chain.Gate) Lookup {
	return func(url string) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, lookupTime)
		defer cancel()
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return nil, err
		}
		req.Header.Set("Accept", "application/json")
		resp, err := gate.Fetch(ctx, receipts.PurposeLookup, req)
		if err != nil {
			return nil, denial.From(err)
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(io.LimitReader(resp.Body, maxLookupBytes+1))
		switch {
		case resp.StatusCode == http.StatusNotFound:
			return nil, ErrNotFound
		case resp.StatusCode != http.StatusOK:
			return nil, fmt.Errorf("it answered %d", resp.StatusCode)
		case err != nil:
			return nil, errors.New("its answer broke off")
		case len(body) > maxLookupBytes:
			return nil, fmt.Errorf("its answer is over %d bytes", maxLookupBytes)
		}
		return body, nil
	}
}

func (w *walk) lookUp(path string, rule *policy.Argument, v value) (value, error) {
	name, _ := v.(string)
	if n, ok := v.(number); ok {
		name = n.String()
	}
	// A name must stay one piece of the URL, whichever way the service decodes it.
	if strings.Trim(name, ".") == "" || strings.ContainsAny(name, `/\`) && !rule.Lookup.InQuery() {
		return nil, w.refuse(denial.UnknownValue, path, encode(v), "%s cannot be looked up as a name for %q", brief(encode(v)), path)
	}
	escaped := strings.ReplaceAll(url.QueryEscape(name), "+", "%20")
	asked := time.Now()
	body, err := w.lookup(strings.Replace(rule.Lookup.URL, policy.LookupPlaceholder, escaped, 1))
	w.deadline = w.deadline.Add(time.Since(asked))
	if errors.Is(err, ErrNotFound) {
		return nil, w.refuse(denial.UnknownValue, path, encode(v), "the lookup service knows no %s for %q", brief(encode(v)), path)
	}
	if err == nil {
		var id value
		if id, err = idIn(body, rule.Lookup.Field); err == nil {
			return id, nil
		}
	}
	return nil, w.refuse(denial.LookupFailed, path, encode(v), "the lookup for %q failed, so the call was not sent: %v", path, err)
}

func idIn(body []byte, field string) (value, error) {
	answer, err := decode([]byte(strings.TrimPrefix(string(body), "\ufeff")), maxValues)
	if err != nil {
		return nil, errors.New("its answer is not JSON")
	}
	id, _ := at(answer, field)
	if _, isNumber := id.(number); !isNumber {
		if text, _ := id.(string); text == "" {
			return nil, fmt.Errorf("its answer has no string or number at %q", field)
		}
	}
	return id, nil
}
