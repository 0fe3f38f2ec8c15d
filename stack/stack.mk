# Other projects' programs, unpatched, at the versions that 'make pin' has taken from internal/stack.

WORKER_STACK := $(addprefix $(GUEST)/,kubernetes-node crictl containerd containerd-shim-runc-v2 runc cni)
CONTROLPLANE_STACK := $(GUEST)/kubernetes-all $(GUEST)/metrics-server $(patsubst stack/etcd/%.mod,$(GUEST)/%,$(wildcard stack/etcd/etcd-*.mod))

# $(call pinned,FOLDER,MODULE) is that module's version.
pinned = $(shell awk '$$1 == "$(2)" { print $$2; exit } $$1 == "require" && $$2 == "$(2)" { print $$3; exit }' stack/$(1)/go.mod)
# $(call sources,FOLDER) lists the files that its programs are built from.
sources = $(shell find stack/$(1) -type f) stack/stack.mk
# $(call compile,WHAT,FOLDER,FLAGS AND PACKAGES) builds the target. Go leaves the date of one that is unchanged.
define compile
@echo 'Compiling $(1)'
@cd stack/$(2) && $(GUEST_ENV) $(if $(CGO),$(C_ENV)) CGO_ENABLED=$(or $(CGO),0) go build -trimpath -buildvcs=false -o '$(abspath $@)$(SLASH)' $(3)
@touch $@
endef

# A module has no git history to take its version from.
kubernetes_flags = -tags selinux,notest,grpcnotrace -ldflags '-s -w $(foreach package,k8s.io/component-base/version k8s.io/client-go/pkg/version,\
	-X $(package).gitVersion=$(1) -X $(package).gitMajor=1 -X $(package).gitMinor=$(word 2,$(subst ., ,$(1))) \
	-X $(package).gitCommit=unknown -X $(package).gitTreeState=archive) $(2)'
KUBERNETES_VERSION = $(call pinned,kubernetes,k8s.io/kubernetes)
CRI_TOOLS_VERSION = $(call pinned,kubernetes,sigs.k8s.io/cri-tools)

$(GUEST)/kubernetes-node: $(call sources,kubernetes)
	$(call compile,the kubelet and kube-proxy $(KUBERNETES_VERSION) (some minutes at first),kubernetes,$(call kubernetes_flags,$(KUBERNETES_VERSION)) ./node)

$(GUEST)/kubernetes-all: $(call sources,kubernetes)
	$(call compile,the control plane of Kubernetes $(KUBERNETES_VERSION) (some minutes at first),kubernetes,$(call kubernetes_flags,$(KUBERNETES_VERSION)) ./all)

$(GUEST)/crictl: $(call sources,kubernetes)
	$(call compile,crictl $(CRI_TOOLS_VERSION),kubernetes,\
		$(call kubernetes_flags,$(KUBERNETES_VERSION),-X sigs.k8s.io/cri-tools/pkg/version.Version=$(CRI_TOOLS_VERSION)) sigs.k8s.io/cri-tools/cmd/crictl)

METRICS_SERVER_VERSION = $(call pinned,metrics-server,sigs.k8s.io/metrics-server)
$(GUEST)/metrics-server: $(call sources,metrics-server)
	$(call compile,metrics-server $(METRICS_SERVER_VERSION),metrics-server,\
		-tags grpcnotrace -ldflags '-s -w -X k8s.io/client-go/pkg/version.gitVersion=$(METRICS_SERVER_VERSION)' tool)

CONTAINERD := github.com/containerd/containerd/v2
CONTAINERD_VERSION = $(call pinned,containerd,$(CONTAINERD))
CONTAINERD_FLAGS = -ldflags '-s -w -X $(CONTAINERD)/version.Version=$(CONTAINERD_VERSION)' -tags urfave_cli_no_docs,grpcnotrace

$(GUEST)/containerd: $(call sources,containerd)
	$(call compile,containerd and ctr $(CONTAINERD_VERSION),containerd,$(CONTAINERD_FLAGS) .)

# The tag saves memory in each pod.
$(GUEST)/containerd-shim-runc-v2: $(call sources,containerd)
	$(call compile,the shim of containerd,containerd,$(CONTAINERD_FLAGS)$(comma)no_grpc tool)

# runc links against the node's libseccomp, which knows that kernel's system calls.
$(GUEST)/runc: CGO := 1
$(GUEST)/runc: $(call sources,runc)
	$(call compile,runc $(call pinned,runc,github.com/opencontainers/runc),runc,-buildmode=pie -tags seccomp$(comma)urfave_cli_no_docs -ldflags '-s -w' tool)

CNI := github.com/containernetworking/plugins
$(GUEST)/cni: SLASH := /
$(GUEST)/cni: $(call sources,cni)
	@rm -rf $@
	$(call compile,the CNI plugins $(call pinned,cni,$(CNI)),cni,-ldflags '-s -w -X $(CNI)/pkg/utils/buildversion.BuildVersion=$(call pinned,cni,$(CNI))' tool)

$(GUEST)/etcd-%: $(call sources,etcd)
	$(call compile,etcd $*,etcd,-modfile=etcd-$*.mod -tags grpcnotrace -ldflags '-s -w' .)

# The suites of 'make conformance', and the programs in their images.
CONFORMANCE := .tools/conformance
$(CONFORMANCE)/e2e.test: $(call sources,kubernetes)
	@echo 'Compiling the conformance tests (some minutes at first)'
	@cd stack/kubernetes && $(GO_BUILD) $(call kubernetes_flags,$(KUBERNETES_VERSION)) -o '$(abspath $(@D))/' \
		k8s.io/kubernetes/test/images/agnhost k8s.io/kubernetes/test/images/nonewprivs k8s.io/sample-apiserver
	@cd stack/kubernetes && suite() { CGO_ENABLED=0 go test -c -trimpath -vet=off $(call kubernetes_flags,$(KUBERNETES_VERSION)) -o "$$@"; } && \
		suite '$(abspath $(@D))/critest' sigs.k8s.io/cri-tools/cmd/critest && suite '$(abspath $@)' k8s.io/kubernetes/test/e2e
	@touch $@

# 'make kubernetes KUBERNETES=1.35.12' compiles another version into a folder, for a blueprint's kubernetes.source.
KUBERNETES_DIR ?= out/kubernetes-$(KUBERNETES)$(if $(filter-out amd64,$(ARCH)),-$(ARCH))
kubernetes: setup-compile
	@[ -n '$(KUBERNETES)' ] || { echo "Name a version, as in 'make kubernetes KUBERNETES=1.35.12'."; exit 1; }
	@$(MAKE) --no-print-directory '$(KUBERNETES_DIR)/kubelet'
	@cd '$(KUBERNETES_DIR)' && for name in kubeadm kubectl kube-proxy kube-apiserver kube-controller-manager kube-scheduler; do ln -sf kubelet $$name; done

$(KUBERNETES_DIR)/kubelet: $(wildcard stack/kubernetes/*/*.go)
	@mkdir -p '$(@D)'
	@$(GO_RUN) ./stack/pin -kubernetes '$(KUBERNETES)' -o '$(abspath $(@D))/kubernetes.mod'
	$(call compile,Kubernetes v$(KUBERNETES) (some minutes at first),kubernetes,-modfile='$(abspath $(@D))/kubernetes.mod' $(call kubernetes_flags,v$(KUBERNETES)) ./all)

pin: setup-compile
	$(GO_RUN) ./stack/pin
