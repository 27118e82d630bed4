PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
FUZZTIME ?= 5m
PACKAGES ?= ./...
TIMEOUT ?= 60m

.PHONY: build run install test test-full lint fuzz

# One static binary, ./waybill.
build:
	CGO_ENABLED=0 go build -trimpath -o waybill ./cmd/waybill

# Serves, and creates the keys and a starter policy on first use.
run: build
	./waybill serve

install: build
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 waybill "$(DESTDIR)$(PREFIX)/bin/waybill"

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
