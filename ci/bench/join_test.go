//go:build e2e

package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
	"imgbuild/pkg/nodeconfig"
)

const (
	endpoint   = "192.168.77.10"
	podNetwork = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "172.31.200.0/24"}}]}`
	agentUnit  = "imgbuild-firstboot.service"
)

func newLAN(b *testing.B) *testnet.Net {
	lan := testnet.New(b)
	lan.StartDHCP(b, testnet.DHCP{Router: true})
	return lan
}

// awaitReady asks at a pace that suits the length of the wait.
func awaitReady(b *testing.B, api *kube.Client, name string, interval time.Duration) {
	b.Helper()
	for start := time.Now(); time.Since(start) < 15*time.Minute; time.Sleep(interval) {
		var node corev1.Node
		if api.Get("/api/v1/nodes/"+name, &node) == nil && kube.Ready(node) == nil {
			return
		}
	}
	b.Fatalf("%s is not Ready", name)
}

// Both join one kubeadm cluster with one command, on nodes that have their images and a pod network.
func BenchmarkJoin(b *testing.B) {
	lan := newLAN(b)
	controlPlane, admin := nsnode.StartKubeadm(b, lan, nsnode.Build(b, "controlplane"), endpoint)
	api := kube.New(b, lan, admin)
	join := controlPlane.Run(b, "kubeadm", "token", "create", "--print-join-command")
	image := nsnode.Build(b, "worker", "--blueprint", write(b, b.TempDir()+"/kubeadm.toml", "[kubernetes]\nkubeadm = true\n"))
	boot := func(name string) *nsnode.Node {
		node := nsnode.Start(b, lan, image.Personalize(b, "--name", name), nsnode.Options{Masked: []string{agentUnit}})
		node.Run(b, "systemctl", "start", "containerd", "systemd-networkd-wait-online")
		node.Run(b, "imgbuild-firstboot", "prepare")
		node.WriteFile(b, "/etc/cni/net.d/10-pods.conflist", []byte(podNetwork))
		return node
	}
	var ours, peer samples
	for b.Loop() {
		for range 5 {
			name := fmt.Sprint("agent-", len(ours))
			node := boot(name)
			node.WriteFile(b, nodeconfig.BootstrapKubeconfigPath, []byte(join))
			node.Run(b, "systemctl", "unmask", agentUnit)
			ours.time(func() {
				node.Run(b, "systemctl", "start", "--no-block", agentUnit)
				awaitReady(b, api, name, 20*time.Millisecond)
			})
			node.PowerCut(b)

			name = fmt.Sprint("kubeadm-", len(peer))
			node = boot(name)
			node.WriteFile(b, "/etc/systemd/system/kubelet.service", readFile(b, "testdata/guest/etc/systemd/system/kubelet.service"))
			node.Run(b, "systemctl", "daemon-reload")
			// Its preflight would judge the host's kernel.
			kubeadm := node.Command(b.Context(), append(strings.Fields(join), "--node-name", name, "--skip-phases=preflight")...)
			peer.time(func() {
				must(b, kubeadm.Start())
				awaitReady(b, api, name, 20*time.Millisecond)
			})
			must(b, kubeadm.Wait())
			node.PowerCut(b)
		}
	}
	compare("agent start to Ready", "s", ours, peer, "kubeadm join", 0.8)
}
