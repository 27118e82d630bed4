PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
FUZZTIME ?= 5m
DIST ?= dist
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
VERSION ?= $(or $(shell git describe --tags --match "v[0-9]*" 2>/dev/null | cut -c2- | tr - +),0.0.0)
PACKAGES ?= ./...
TIMEOUT ?= 60m

.PHONY: build dist run install test test-full lint fuzz bench

# One static binary, ./waybill.
build:
	CGO_ENABLED=0 go build -trimpath -o waybill ./cmd/waybill

# Serves, and creates the keys and a starter policy on first use.
run: build
	./waybill serve

install: build
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 waybill "$(DESTDIR)$(PREFIX)/bin/waybill"

# Static binaries, Debian packages, shell completions and checksums. Needs dpkg-deb.
dist:
	cmd/waybill/packaging/dist.sh "$(DIST)" "$(VERSION)" $(PLATFORMS)

# Needs only Go. It ends with a count of the tests that were skipped, by reason.
test:
	@skips=$$(mktemp); \
	WAYBILL_TEST_SKIPS=$$skips go test -timeout $(TIMEOUT) $(TESTFLAGS) $(PACKAGES); status=$$?; \
	[ ! -s $$skips ] || { echo "Skipped on this machine:"; sort $$skips | uniq -c; }; \
	rm -f $$skips; exit $$status

# The same tests, with the long runs at their full size.
test-full:
	WAYBILL_TEST_FULL=1 $(MAKE) test TIMEOUT=4h

lint:
	go vet ./...
	golangci-lint run ./...

# Runs every fuzz target in turn, for FUZZTIME each.
fuzz:
	@set -e; for package in $$(go list $(PACKAGES)); do \
		targets=$$(go test -list '^Fuzz' $$package); \
		for target in $$(echo "$$targets" | grep '^Fuzz'); do \
			echo "$$package $$target"; \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) $$package; \
		done; \
	done

# Compares Waybill with Squid and a bare goproxy, and times commands and console pages on
# a large installation. BENCHFLAGS="-run PATTERN" picks scenarios, and "-records N" sizes its log.
bench: build
	go run ./fixtures/bench -waybill "$(CURDIR)/waybill" $(BENCHFLAGS)
