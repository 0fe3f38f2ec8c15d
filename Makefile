PREFIX ?= /usr/local
# Picks among the tests and benchmarks of 'make integration', 'make e2e', 'make conformance' and 'make bench'.
RUN ?= .
# Picks among the groups of 'make e2e'. With AGAIN=1 it also runs what has passed.
GROUP ?=
# Picks among Kubernetes' tests in 'make conformance'.
FOCUS ?=
ROUNDS ?= 3
VERSION ?= $(shell git describe --tags --always 2>/dev/null || echo devel)
# For 'make dist' and the man pages, which carry the last commit's date.
MAINTAINER ?= imgbuild <imgbuild@localhost>
DATE = $(or $(SOURCE_DATE_EPOCH),$(shell git log -1 --format=%ct 2>/dev/null),$(shell date +%s))

# ci/setup puts a Go toolchain and the linter here when the machine has none.
export PATH := $(CURDIR)/.tools/bin:$(PATH):/usr/sbin:/sbin

# ARCH is the architecture of the images, as in 'make image ARCH=arm64'.
go_name = $(patsubst x86_64,amd64,$(patsubst aarch64,arm64,$(1)))
HOST_ARCH := $(call go_name,$(shell uname -m))
ARCH := $(HOST_ARCH)
override ARCH := $(call go_name,$(ARCH))
ARCHES := amd64 arm64
$(if $(filter $(ARCH),$(ARCHES)),,$(error ARCH is '$(ARCH)': use amd64 or arm64))
OTHER_ARCH := $(filter-out $(ARCH),$(ARCHES))

# Programs that go into images. imgbuild looks for them in ../lib/imgbuild, beside itself.
GUEST := lib/imgbuild/$(ARCH)
# osbuild's library needs this tag, or it asks for a C library. Without it, imgbuild has only the Debian base.
TAG := containers_image_openpgp
GO_BUILD := CGO_ENABLED=0 go build -trimpath -buildvcs=false
GO_RUN := CGO_ENABLED=0 go run -trimpath -buildvcs=false
comma := ,
GUEST_ENV := GOOS=linux GOARCH=$(ARCH) GOAMD64=v1 GOARM64=v8.0
BUILD_IMGBUILD := $(GO_BUILD) -tags $(TAG) -ldflags '-s -w -X imgbuild/pkg/cli.version=$(VERSION)'

# Ignition and runc link against C libraries. Those of another architecture are a node's own, and need a newer libc than the compiler has.
ifneq ($(ARCH),$(HOST_ARCH))
CROSS := $(CURDIR)/.tools/cross-$(ARCH)
C_ENV := CC=$(if $(filter arm64,$(ARCH)),aarch64,x86_64)-linux-gnu-gcc \
	CGO_CFLAGS='-O2 -I$(CROSS)/include' CGO_LDFLAGS='-L$(CROSS)/lib -Wl,--allow-shlib-undefined'
endif

# Ignition's distribution settings: Debian has no SELinux policy, its sshd reads only
# authorized_keys, and imgbuild-boot reads the kernel command line in Ignition's place.
IGNITION := github.com/coreos/ignition/v2/internal
IGNITION_FLAGS := -X $(IGNITION)/version.Raw=v2.24.0 \
	-X $(IGNITION)/distro.selinuxRelabel=false \
	-X $(IGNITION)/distro.writeAuthorizedKeysFragment=false \
	-X $(IGNITION)/distro.kernelCmdlinePath=/dev/null

# Tests that make namespaces or boot VMs need root, and run one package at a time.
KEPT := CI,http_proxy,https_proxy,IMGBUILD_DEBIAN_MIRROR,IMGBUILD_KUBERNETES_MIRROR,IMGBUILD_CONDA_CHANNEL
AS_ROOT := $(if $(filter 0,$(shell id -u)),,-exec 'sudo --preserve-env=$(KEPT)')
# 'make lint' runs all of go vet, so go test need not run a part of it over every dependency.
INTEGRATION := CGO_ENABLED=0 go test -trimpath -vet=off -tags integration -count=1 -p 1 -v $(AS_ROOT)
E2E = $(GO_RUN) ./ci/groups -group '$(GROUP)' -run '$(RUN)' $(if $(AGAIN),-again)

.PHONY: build build-worker worker-programs controlplane-programs kubernetes pin image install dist test check lint unit race integration e2e conformance e2e-table e2e-rpm bench clean setup-compile setup-image setup-test setup-e2e
.NOTPARALLEL:

.DEFAULT_GOAL := build
include stack/stack.mk

build: build-worker controlplane-programs

# All that a worker's image needs. What was once compiled for the other architecture is kept up to date.
build-worker: worker-programs
	@echo 'Compiling imgbuild'
	@$(BUILD_IMGBUILD) -o bin/imgbuild ./cmd/imgbuild
	@[ ! -e lib/imgbuild/$(OTHER_ARCH)/imgbuild-firstboot ] || $(MAKE) --no-print-directory ARCH=$(OTHER_ARCH) worker-programs
	@[ ! -e lib/imgbuild/$(OTHER_ARCH)/imgbuild-controller ] || $(MAKE) --no-print-directory ARCH=$(OTHER_ARCH) controlplane-programs

worker-programs: setup-compile $(GUEST)/ignition $(GUEST)/coredns $(WORKER_STACK)
	@echo 'Compiling the agent for $(ARCH)'
	@$(GUEST_ENV) $(GO_BUILD) -ldflags '-s -w -X main.version=$(VERSION)' -o $(GUEST)/ ./cmd/imgbuild-firstboot
	@$(GUEST_ENV) $(GO_BUILD) -ldflags '-s -w' -o $(GUEST)/ ./cmd/imgbuild-boot ./cmd/imgbuild-routes ./cmd/imgbuild-policy

controlplane-programs: $(CONTROLPLANE_STACK)
	@echo 'Compiling the controller for $(ARCH)'
	@$(GUEST_ENV) $(GO_BUILD) -ldflags '-s -w -X main.version=$(VERSION)' -o $(GUEST)/ ./cmd/imgbuild-controller

$(GUEST)/ignition: boot/ignition/go.mod boot/ignition/go.sum
	@echo 'Compiling Ignition'
	@cd boot/ignition && $(GUEST_ENV) $(C_ENV) CGO_ENABLED=1 go build -trimpath -buildvcs=false \
		-ldflags '-s -w $(IGNITION_FLAGS)' -o ../../$@ $(IGNITION)

$(GUEST)/coredns: $(wildcard addons/coredns/*)
	@echo 'Compiling CoreDNS'
	@cd addons/coredns && $(GUEST_ENV) $(GO_BUILD) -ldflags '-s -w' -o ../../$@ . && touch ../../$@

image: setup-image build-worker
	bin/imgbuild build --role=worker --arch=$(ARCH)

define install_in
install -D -m 0755 -t '$(1)/bin' bin/imgbuild
find lib/imgbuild -type f -exec install -D -m 0755 {} '$(1)/{}' \;
install -D -m 0644 -t '$(1)/share/imgbuild' blueprints/blueprint.schema.json packaging/apparmor-profile
install -D -m 0755 -t '$(1)/share/imgbuild' packaging/load-apparmor-profile
install -D -m 0644 -t '$(1)/share/imgbuild/examples' blueprints/examples/*
find examples -type f -exec install -D -m 0644 {} '$(1)/share/imgbuild/{}' \;
umask 022 && imgbuild=$$PWD/bin/imgbuild && cd '$(1)/share' && \
	mkdir -p bash-completion/completions zsh/site-functions fish/vendor_completions.d && \
	"$$imgbuild" completion bash >bash-completion/completions/imgbuild && \
	"$$imgbuild" completion zsh >zsh/site-functions/_imgbuild && \
	"$$imgbuild" completion fish >fish/vendor_completions.d/imgbuild.fish && \
	SOURCE_DATE_EPOCH=$(DATE) "$$imgbuild" manual man/man1 && gzip -9nf man/man1/imgbuild*.1
endef

install: build
	$(call install_in,$(DESTDIR)$(PREFIX))
	$(if $(DESTDIR),,'$(PREFIX)/share/imgbuild/load-apparmor-profile' || true)

# $(call pack,ARCH,FOLDER) makes the packages for one kind of host. Each of them builds images for both.
dist_tree = imgbuild-$(subst /,-,$(VERSION))-linux-$(1)
define pack
$(call install_in,$(2)/$(dist_tree))
GOOS=linux GOARCH=$(1) $(BUILD_IMGBUILD) -o $(2)/$(dist_tree)/bin/imgbuild ./cmd/imgbuild
tar --create --sort=name --mtime=@$(DATE) --owner=0 --group=0 --numeric-owner --mode=go=rX,u+rw,a-s --use-compress-program='gzip -n' \
	--file $(2)/$(dist_tree).tar.gz --directory $(2) $(dist_tree)
$(GO_RUN) ./packaging -tree $(2)/$(dist_tree) -o $(2) -arch $(1) -version '$(VERSION)' -date $(DATE) -maintainer '$(MAINTAINER)'
rm -r $(2)/$(dist_tree)
endef

# The folder takes its name once it is whole.
dist: build
	@$(MAKE) --no-print-directory ARCH=$(OTHER_ARCH) worker-programs controlplane-programs
	rm -rf dist dist.partial
	$(call pack,$(ARCH),dist.partial)
	$(call pack,$(OTHER_ARCH),dist.partial/$(OTHER_ARCH))
	cp blueprints/blueprint.schema.json dist.partial/
	cd dist.partial && sums=$$(find -- * -type f | sort | xargs sha256sum --) && echo "$$sums" >SHA256SUMS
	mv dist.partial dist

test: setup-test lint unit integration

# The linter's cache holds paths, so one that checkouts share reports findings in another's files.
lint:
	@unformatted=$$(gofmt -l $$(git ls-files -co --exclude-standard '*.go')); \
		[ -z "$$unformatted" ] || { echo "gofmt would change: $$unformatted"; exit 1; }
	CGO_ENABLED=0 go vet -trimpath -tags $(TAG),integration,e2e,e2erpm,conformance ./...
	CGO_ENABLED=0 GOFLAGS='-trimpath -buildvcs=false' GOLANGCI_LINT_CACHE='$(CURDIR)/.tools/lint-cache' golangci-lint run ./...

# With the flags of 'build', so that the two share what they compile. All must compile without the tag too.
unit: $(GUEST)/ignition
	CGO_ENABLED=0 go test -trimpath -vet=off -tags $(TAG) ./...
	CGO_ENABLED=0 go build -trimpath -buildvcs=false ./pkg/...

# The race detector compiles everything once more. Without debug tables and inlining,
# Kubernetes' generated code takes a quarter less time.
RACE := CGO_ENABLED=1 go test -race -vet=off -gcflags=all=-dwarf=false -gcflags='k8s.io/...=-dwarf=false -l'
race: $(GUEST)/ignition
	$(RACE) ./...

check: lint unit
	$(RACE) ./firstboot/... ./controller/...

integration: build
	$(INTEGRATION) -timeout 40m -run '$(RUN)' ./ci/...

e2e: setup-e2e build
	$(E2E) -- env $(INTEGRATION) -tags integration,e2e

conformance: setup-test build $(CONFORMANCE)/e2e.test
	$(INTEGRATION) -tags integration,conformance -timeout 0 -run '$(RUN)' ./ci/conformance $(if $(FOCUS),-focus '$(FOCUS)') $(if $(AGAIN),-again)

e2e-table:
	@$(E2E) -table

bench: setup-test build
	$(INTEGRATION) -tags integration,e2e -timeout 0 -bench '$(RUN)' -benchtime $(ROUNDS)x ./ci/bench

# This needs osbuild, its solver, QEMU with OVMF, dnsmasq, and a way to Fedora's and CentOS's repositories.
e2e-rpm: build
	$(INTEGRATION) -tags integration,e2erpm -timeout 240m -run 'Boots' ./ci/rpm

setup-compile setup-image setup-test setup-e2e:
	@ci/setup $(@:setup-%=%) $(ARCH)

clean:
	rm -rf bin lib dist dist.partial out .tools
