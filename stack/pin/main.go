// Command pin writes the go.mod files under stack/ from the versions in internal/stack. It runs at
// the top of the tree.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"

	"imgbuild/internal/kube/skew"
	"imgbuild/internal/stack"
)

const kubernetesModule = "k8s.io/kubernetes"

func main() {
	log.SetFlags(0)
	version := flag.String("kubernetes", "", "pin only this version of Kubernetes, and leave the tree as it is")
	file := flag.String("o", "", "with -kubernetes, the NAME.mod to write")
	flag.Parse()
	var err error
	if *version != "" {
		err = pinOther(*version, *file)
	} else {
		err = pinAll()
	}
	if err != nil {
		log.Fatal("pin: ", err)
	}
}

func pinOther(version, file string) error {
	if _, err := stack.LineOf(version); err != nil {
		return err
	}
	m, err := kubernetes(version)
	if err != nil {
		return err
	}
	m.file = file
	return m.write()
}

func pinAll() error {
	k8s, err := kubernetes(stack.Default().Kubernetes)
	if err != nil {
		return err
	}
	k8s.require("sigs.k8s.io/cri-tools", stack.CRITools, "cmd/crictl")
	k8s.require(kubernetesModule, stack.Default().Kubernetes, "test/images/agnhost", "test/images/nonewprivs")
	k8s.directives = append(k8s.directives, "tool k8s.io/sample-apiserver")
	containerd, runc, cni := newModule("containerd"), newModule("runc"), newModule("cni")
	containerd.require("github.com/containerd/containerd/v2", stack.Containerd, "cmd/containerd-shim-runc-v2")
	runc.require("github.com/opencontainers/runc", stack.Runc, ".")
	cni.require("github.com/containernetworking/plugins", stack.CNIPlugins, stack.CNIPluginPackages...)
	// It compiles against Kubernetes' newer libraries too, but then does not start.
	metrics := newModule("metrics-server")
	metrics.require("sigs.k8s.io/metrics-server", stack.MetricsServer, "cmd/metrics-server")

	modules := []*module{k8s, containerd, runc, cni, metrics}
	for _, version := range stack.Etcds() {
		etcd := newModule("etcd")
		etcd.file = fmt.Sprintf("etcd-%s.mod", skew.MinorOf(version))
		etcd.require("go.etcd.io/etcd/server/v3", version)
		etcd.require("go.etcd.io/etcd/etcdutl/v3", version)
		modules = append(modules, etcd)
	}
	for _, m := range modules {
		fmt.Fprintln(os.Stderr, "Pinning", m.path())
		if err := m.write(); err != nil {
			return err
		}
	}
	if err := shareClient(".", "addons/coredns", k8s.dir); err != nil {
		return err
	}
	// The conformance suites are other modules' tests, whose needs 'go mod tidy' drops.
	_, err = runGo(k8s.dir, "get", "-t", kubernetesModule+"/test/e2e@v"+stack.Default().Kubernetes, "sigs.k8s.io/cri-tools/cmd/critest@v"+stack.CRITools)
	return err
}
