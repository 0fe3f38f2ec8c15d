//go:build integration

package cluster

import (
	"slices"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/internal/osimage/bootlayout"
)

// addOnNetwork is what a network add-on would install.
const addOnNetwork = `{"cniVersion": "1.0.0", "name": "add-on", "plugins": [
	{"type": "ptp", "ipam": {"type": "host-local", "subnet": "172.31.200.0/24"}}]}`

func TestJoinStockCluster(t *testing.T) {
	t.Parallel()
	lan := newLAN(t)
	controlPlane, admin := nsnode.StartKubeadm(t, lan, nsnode.Build(t, "controlplane"), endpoint)
	api := kube.New(t, lan, admin)
	command := controlPlane.Run(t, "kubeadm", "token", "create", "--print-join-command")
	worker := nsnode.Start(t, lan, nsnode.Build(t, "worker", "--name", "guest", "--butane", butaneFor(t, []byte(command))), nsnode.Options{})

	waitStatus(t, worker, "Joined", "waits for the cluster's network add-on")
	api.WaitNode(t, "guest", kube.Labelled(map[string]string{"imgbuild/role": "worker"}))
	if configs := worker.Run(t, "ls", "-A", "/etc/cni/net.d"); configs != "" {
		t.Errorf("the agent has written a CNI config: %s", configs)
	}

	worker.Run(t, "touch", "/opt/cni/bin/add-on")
	// The agent knows its own copies by the digests that the image lists.
	worker.Run(t, "sh", "-c", "grep $(sha256sum </opt/cni/bin/bridge | cut -c-64) "+bootlayout.CNIDigests)
	worker.WriteFile(t, "/etc/cni/net.d/10-add-on.conflist", []byte(addOnNetwork))
	api.WaitNode(t, "guest", kube.Ready)
	api.RunPod(t, "guest")

	var running struct {
		KubeletConfig struct {
			ClusterDNS                             []string
			ClusterDomain                          string
			RotateCertificates, ServerTLSBootstrap bool
		}
	}
	must(t, api.Get("/api/v1/nodes/guest/proxy/configz", &running))
	if config := running.KubeletConfig; !slices.Equal(config.ClusterDNS, []string{nsnode.KubeadmDNSServer}) ||
		config.ClusterDomain != nsnode.KubeadmDNSDomain || !config.RotateCertificates || config.ServerTLSBootstrap {
		t.Errorf("the kubelet runs with %+v", config)
	}
}
