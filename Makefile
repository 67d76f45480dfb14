GO ?= go
PREFIX ?= /usr/local
DESTDIR ?=

# Benchmarks to run, by name; all of them when empty.
BENCH ?=
# What `make test` runs, as in: make test PACKAGES=./integration TESTFLAGS='-run Limits'
PACKAGES ?= ./...
TESTFLAGS ?=

PROGRAMS := $(notdir $(wildcard cmd/jail cmd/jailctl))

SHELL := bash
.SHELLFLAGS := -o pipefail -c

# The binaries are phony because Go knows better than make when they are stale.
.PHONY: build bin/jail bin/jailctl install test lint bench generate clean

build: $(PROGRAMS:%=bin/%)

bin/jail:
	CGO_ENABLED=0 $(GO) build -trimpath -o $@ ./cmd/jail

# libseccomp needs cgo. netgo and osusergo keep out the parts of glibc that cannot be static.
bin/jailctl:
	CGO_ENABLED=1 $(GO) build -trimpath -tags libseccomp,netgo,osusergo \
		-ldflags '-linkmode external -extldflags -static' -o $@ ./cmd/jailctl

install: build
	install -D -m 755 -t '$(DESTDIR)$(PREFIX)/bin' $(PROGRAMS:%=bin/%)

test:
	@.ci/install-packages
	@$(MAKE) --no-print-directory build
	JAIL_TEST_GUEST=1 JAIL_TEST_BIN='$(CURDIR)/bin' \
		$(GO) test -tags libseccomp -count=1 -timeout 20m -json $(TESTFLAGS) $(PACKAGES) | \
		$(GO) run ./integration/internal/report

lint:
	@.ci/lint

bench: build
	JAIL_TEST_BIN='$(CURDIR)/bin' $(GO) run ./integration/bench $(BENCH)

generate:
	$(GO) generate -tags libseccomp ./...

clean:
	rm -rf bin
