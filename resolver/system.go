package resolver

import (
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"os"
	"strings"
	"sync"
)

// watch returns a function that gives the parsed contents of a file, and
// parses it again whenever it has changed.
func watch[T any](path string, parse func(text string) (T, error)) func() (T, error) {
	var (
		mu    sync.Mutex
		seen  os.FileInfo
		value T
	)
	return func() (none T, err error) {
		info, err := os.Stat(path)
		if err != nil {
			return none, err
		}
		mu.Lock()
		defer mu.Unlock()
		if seen != nil && os.SameFile(seen, info) && seen.ModTime().Equal(info.ModTime()) && seen.Size() == info.Size() {
			return value, nil
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return none, err
		}
		parsed, err := parse(string(data))
		if err != nil {
			return none, fmt.Errorf("%s: %w", path, err)
		}
		seen, value = info, parsed
		return value, nil
	}
}

// entries yields the first word and the other words of each line that has
// both, without comments.
func entries(text string) iter.Seq2[string, []string] {
	return func(yield func(string, []string) bool) {
		for line := range strings.Lines(strings.TrimPrefix(text, "\uFEFF")) {
			if i := strings.IndexAny(line, "#;"); i >= 0 {
				line = line[:i]
			}
			if words := strings.Fields(line); len(words) > 1 && !yield(words[0], words[1:]) {
				return
			}
		}
	}
}

// parseHosts skips lines that it cannot read, as the C library does.
func parseHosts(text string) (map[string][]netip.Addr, error) {
	hosts := map[string][]netip.Addr{}
	for first, names := range entries(text) {
		addr, err := netip.ParseAddr(first)
		if err != nil {
			continue
		}
		for _, host := range names {
			if name := canonical(host); len(hosts[name]) < maxAddrs {
				hosts[name] = appendNew(hosts[name], addr)
			}
		}
	}
	return hosts, nil
}

func parseResolvConf(text string) ([]*upstream, error) {
	var servers []*upstream
	for keyword, values := range entries(text) {
		if server, err := ParseServer(values[0]); keyword == "nameserver" && err == nil {
			servers = append(servers, newUpstream(server, nil))
		}
	}
	if len(servers) == 0 {
		return nil, errors.New("no nameserver line holds an address")
	}
	return servers, nil
}
