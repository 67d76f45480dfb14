GO ?= go
PREFIX ?= /usr/local
DESTDIR ?=
BIN := bin
LDFLAGS :=
# Lets PID 1 start without Go's runtime. Empty, it gives the jail that `go install` does.
ENTRY := -E jail_entry
# libseccomp needs cgo. netgo and osusergo keep out the parts of glibc that cannot be static.
TAGS := libseccomp,netgo,osusergo

# What share of its full counts `make stress` runs, as in: make stress SCALE=0.05
SCALE ?= 1
# Benchmarks to run, by name; all of them when empty.
BENCH ?=
# Groups and jobs that `make sweep` runs, by name; all of them when empty.
JOBS ?=
# What `make test` runs, as in: make test PACKAGES=./integration TESTFLAGS='-run Limits'
PACKAGES ?= $(if $(ENTRY)$(FULL),$(ALL_PACKAGES),$(PID1_PACKAGES))
ALL_PACKAGES = $(filter-out %/integration/guest %/integration/microvm,$(shell $(GO) list -tags $(TAGS) ./...))
# The entry changes only PID 1 of a one-shot run, which these test.
PID1_PACKAGES := ./integration $(addprefix ./integration/,audit images ordinary stress terminal)
# FULL=1 makes `make test ENTRY=` and `make test-hosts` also repeat the tests to which they should make no difference.
FULL ?=
TESTFLAGS ?=
# What `make test-race` runs: the library, and the tests that drive jailctl's servers.
RACE_PACKAGES ?= ./nsjail/... ./cmd/internal/mcp $(addprefix ./integration/,batch mcp network serve sessions)
# How many inputs `make test-fuzz` gives each fuzz target.
FUZZ_INPUTS ?= 1000

SHELL := bash
.SHELLFLAGS := -o pipefail -c

# The binaries are phony because Go knows better than make when they are stale.
.PHONY: build $(BIN)/jail $(BIN)/jailctl install dist packages dist-check testable test test-race test-fuzz test-hosts test-kvm stress sweep lint bench generate clean

build: $(BIN)/jail $(BIN)/jailctl

$(BIN)/jail:
	CGO_ENABLED=0 $(GO) build -trimpath -ldflags '$(ENTRY) $(LDFLAGS)' -o $@ ./cmd/jail

$(BIN)/jailctl:
	CGO_ENABLED=1 $(GO) build -trimpath -tags $(TAGS) \
		-ldflags '$(LDFLAGS) -linkmode external -extldflags -static' -o $@ ./cmd/jailctl

install: build
	install -D -m 755 -t '$(DESTDIR)$(PREFIX)/bin' $(BIN)/jail $(BIN)/jailctl
	umask 022 && $(BIN)/jailctl internal "$$($(BIN)/jail --version | cut -d ' ' -f 2)" manual '$(DESTDIR)$(PREFIX)/share'
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/share/jail/apparmor' cmd/jail/apparmor/jail
	install -m 755 -t '$(DESTDIR)$(PREFIX)/share/jail/apparmor' cmd/jail/apparmor/install
ifneq ($(filter /usr /usr/local,$(PREFIX)),) # the folders that the profile names
	cmd/jail/apparmor/install '$(DESTDIR)'
endif

dist:
	.ci/dist dist

packages:
	@.ci/install-packages

dist-check: dist packages
	JAIL_TEST_DIST='$(CURDIR)/dist' $(GO) test -tags libseccomp,dist -count=1 -timeout 30m -v ./integration/dist

# With the flags of `make build`, tests compile no package a second time. `make lint` vets.
test test-race test-fuzz test-hosts: export GOFLAGS += -trimpath -tags=$(TAGS)
test test-race test-fuzz test-hosts: export JAIL_TEST_BIN = $(abspath $(BIN))
GOTEST = $(GO) test -vet=off -count=1 -json
REPORT = $(GO) run ./integration/internal/report
# A package that runs no test fails, unless -run is being tried on packages that nobody named.
SEARCH = $(and $(findstring -run,$(TESTFLAGS)),$(filter file,$(origin PACKAGES)),-search)

testable:
	@$(MAKE) --no-print-directory -j2 packages $(BIN)/jail
	@$(MAKE) --no-print-directory build

test: testable
	@$(GOTEST) -timeout 20m $(TESTFLAGS) $(PACKAGES) | $(REPORT) $(SEARCH)

test-race: testable
	@.ci/race $(GOTEST) -race -timeout 20m $(TESTFLAGS) $(RACE_PACKAGES) | $(REPORT)

test-fuzz: packages
	@.ci/fuzz $(FUZZ_INPUTS) $(PACKAGES)

# Emulation is bound by the processors, so no more guests run at once than there are of those.
GUESTS = JAIL_TEST_GUEST=1 JAIL_TEST_FULL=$(FULL) $(GOTEST) -timeout 30m -p 1 -parallel "$$(nproc)"
test-hosts: testable
	@{ $(GUESTS) -run '/^microvm$$' $(TESTFLAGS) ./integration/levels; levels=$$?; \
		$(GUESTS) $(TESTFLAGS) ./integration/microvm ./integration/guest && exit $$levels; } | $(REPORT) $(SEARCH)

test-kvm: testable
	@JAIL_TEST_GUEST=1 JAIL_TEST_BIN='$(abspath $(BIN))' $(GO) test -trimpath -tags $(TAGS),kvm -count=1 -timeout 1h -v -run KVM ./integration/guest

stress: build
	JAIL_STRESS_SCALE=$(SCALE) JAIL_TEST_BIN='$(abspath $(BIN))' $(GO) test -count=1 -timeout 30m -v ./integration/stress

# Given no package, go test shows the output as it comes, and even when the test passes.
sweep: $(BIN)/jail
	@.ci/install-packages integration/sweep/packages.txt
	@JAIL_TEST_BIN='$(abspath $(BIN))' $(GO) test -C integration/sweep -tags sweep -timeout 30m -parallel "$$(nproc)" $(TESTFLAGS) -jobs '$(JOBS)'

lint:
	@.ci/lint

bench: build
	JAIL_TEST_BIN='$(abspath $(BIN))' $(GO) run ./integration/bench $(BENCH)

generate:
	$(GO) generate -tags libseccomp ./...

clean:
	rm -rf bin dist
