//go:build integration

package cluster

import (
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
)

// TestFoundingThroughPowerCuts founds a cluster whose endpoint is a name that nothing
// resolves. The power fails in each of the two steps, and the machine comes back from the
// second cut with another address.
func TestFoundingThroughPowerCuts(t *testing.T) {
	t.Parallel()
	const (
		host, port    = "api.cluster.test", ":7443"
		first, second = "192.168.77.11", "192.168.77.12"
		networkFile   = "/etc/systemd/network/10-eth0.network"
	)
	network := func(address string) string {
		return "[Match]\nName=eth0\n[Network]\nAddress=" + address + testnet.PrefixLength + "\n"
	}
	lan := testnet.New(t)
	dir := need.Cluster(t, host+port)
	adminAt := func(address string) *kube.Client {
		admin := need.Run(t, "cluster", "kubeconfig", "--cluster", dir)
		return kube.New(t, lan, []byte(strings.Replace(admin, host+port, fmt.Sprintf("%s%s\n    tls-server-name: %s", address, port, host), 1)))
	}
	image := nsnode.Build(t, "controlplane", "--cluster", dir, "--name", "named", "--butane", butaneFile(t, networkFile, 0o644, network(first)))
	node := nsnode.Start(t, lan, image, nsnode.Options{})

	waitFile(t, node, "/etc/kubernetes/scheduler.conf")
	node.PowerCut(t)
	// A real cut loses what was not synced, which a kill does not.
	must(t, os.RemoveAll(node.Disk("/etc/kubernetes/kubeadm.yaml")))
	for file, size := range map[string]int64{"pki/apiserver.key": 0, "pki/etcd/server.crt": 100, "admin.conf": 200} {
		must(t, os.Truncate(node.Disk("/etc/kubernetes/"+file), size))
	}
	node.PowerOn(t)

	api := adminAt(first)
	var before, after corev1.Namespace
	need.Eventually(t, timeout, "the admin's rights", func() error { return api.Get("/api/v1/namespaces/kube-system", &before) })
	node.PowerCut(t)
	must(t, os.WriteFile(node.Disk(networkFile), []byte(network(second)), 0o644))
	node.PowerOn(t)

	api = adminAt(second)
	endOldLease(t, api)
	waitStatus(t, node, "Ready", second)
	must(t, api.Get("/api/v1/namespaces/kube-system", &after))
	if after.UID != before.UID {
		t.Error("etcd has lost its data")
	}
	var info corev1.ConfigMap
	must(t, api.Get("/api/v1/namespaces/kube-public/configmaps/cluster-info", &info))
	if !strings.Contains(info.Data["kubeconfig"], "server: https://"+host+port+"\n") {
		t.Errorf("cluster-info does not name the endpoint:\n%s", info.Data["kubeconfig"])
	}
}
