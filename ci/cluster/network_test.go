//go:build integration

package cluster

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/clusterstate"
)

// distantNode is a Node alone, with an address that is not on the LAN.
const distantNode = "distant"

func (s *site) testNetwork(t *testing.T) {
	image := nsnode.Build(t, "worker", "--cluster", s.dir)
	nodes := []*nsnode.Node{nsnode.Start(t, s.lan, image, nsnode.Options{}), nsnode.Start(t, s.lan, image, nsnode.Options{})}
	// Agents look at their Nodes seldom once they are Ready, so this starts early.
	must(t, s.api.Create("/api/v1/nodes", corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: distantNode},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.7"}}},
	}))
	t.Cleanup(func() { _ = s.api.Delete("/api/v1/nodes/" + distantNode) })
	var workers []kube.Machine
	for _, node := range nodes {
		name := waitStatus(t, node, "Ready", "").Name
		workers = append(workers, kube.Machine{Name: name, Shell: node.Shell})
		t.Cleanup(func() { _ = s.api.Delete("/api/v1/nodes/" + name) })
	}
	t.Cleanup(func() {
		if t.Failed() {
			s.logNetwork(t, append(nodes, s.controlPlane))
		}
	})

	probe := s.api.CheckNetwork(t, s.controlPlane.Shell, workers[0], workers[1])
	memory, _ := nodes[0].Shell("grep -E 'VmHWM|RssAnon' /proc/$(pidof routes)/status")
	t.Logf("imgbuild-routes takes %s", strings.Fields(memory))
	t.Run("changes", func(t *testing.T) {
		t.Run("name servers and own zones", func(t *testing.T) { t.Parallel(); s.testOutsideNames(t, probe) })
		t.Run("a node on another network", func(t *testing.T) { t.Parallel(); s.testDistantNode(t, nodes[0], workers[0].Name) })
	})
	t.Run("a smaller MTU", func(t *testing.T) {
		for _, node := range nodes {
			node.Run(t, "ip", "link", "set", "eth0", "mtu", "1400")
		}
		for _, worker := range workers {
			s.api.Expect(t, worker.Shell, "cat /etc/cni/net.d/*.conflist", `"mtu": 1400`)
		}
		probes := s.api.StartProbes(t, s.controlPlane.Shell, workers[0].Name, workers[1].Name)
		s.api.CheckPath(t, probes[0], probes[1], 1400)
	})
}

// testOutsideNames starts from a CoreDNS that has run without any name server.
func (s *site) testOutsideNames(t *testing.T, probe kube.Probe) {
	if servers := s.controlPlane.Run(t, "resolvectl", "dns"); strings.Contains(servers, ".") {
		t.Errorf("the LAN was to have no name server so far: %s", servers)
	}
	upstream := s.lan.Command(t.Context(), "dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts",
		"--listen-address="+testnet.Host, "--bind-interfaces", "--local=/#/", "--host-record=printer.site.test,192.0.2.1")
	must(t, upstream.Start())
	t.Cleanup(func() { _ = upstream.Wait() })
	const configMaps = "/api/v1/namespaces/kube-system/configmaps"
	must(t, s.api.Create(configMaps, corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "coredns-custom"},
		Data: map[string]string{
			"shop.server":   "shop.test {\n  hosts {\n    192.0.2.2 till.shop.test\n  }\n}\n",
			"till.override": "rewrite name api.shop.internal kubernetes.default.svc.cluster.local\n",
		},
	}))
	// A change to a pod has the kubelet refresh its volumes now, and not within a minute or two.
	s.api.Expect(t, s.controlPlane.Shell, kube.Kubectl+"-n kube-system annotate --overwrite pods -l k8s-app=kube-dns refresh=1", "annotated")
	s.controlPlane.Run(t, "resolvectl", "dns", "eth0", testnet.Host)
	defer s.controlPlane.Run(t, "resolvectl", "revert", "eth0")

	s.api.Expect(t, probe.Shell, "getent ahostsv4 printer.site.test.", "192.0.2.1 ")
	s.api.Expect(t, probe.Shell, "getent ahostsv4 till.shop.test.", "192.0.2.2 ")
	s.api.Expect(t, probe.Shell, "getent ahostsv4 api.shop.internal.", "10.96.0.1 ")
}

func (s *site) testDistantNode(t *testing.T, worker *nsnode.Node, name string) {
	const cause, remedy = "node distant (192.0.2.7) is not on this node's L2 network", `set network.plugin = "none"`
	waitStatus(t, worker, "Ready", cause)
	s.api.WaitNode(t, name, func(node corev1.Node) error {
		if said := node.Annotations[clusterstate.NetworkProblemAnnotation]; !strings.Contains(said, cause) || !strings.Contains(said, remedy) {
			return fmt.Errorf("its network problem is %q", said)
		}
		return nil
	})
	// The exit code may tell of the problem too.
	status, _ := s.lan.Command(t.Context(), need.Imgbuild(t), "cluster", "status", "--cluster", s.dir).CombinedOutput()
	if !strings.Contains(string(status), cause) {
		t.Errorf("cluster status printed\n%s", status)
	}
	if routes := worker.Run(t, "ip", "route"); strings.Contains(routes, "192.0.2.7") {
		t.Errorf("the routes are\n%s", routes)
	}
}

func (s *site) logNetwork(t *testing.T, nodes []*nsnode.Node) {
	pods, _ := s.controlPlane.Shell(kube.Kubectl + "get pods -A -o wide; " + kube.Kubectl + "get events -A --field-selector type=Warning | tail -n 20")
	t.Log(pods)
	for _, node := range nodes {
		state, _ := node.Shell("ip -brief address; ip route; nft list table inet imgbuild-pods; " +
			"tail -n 6 /var/log/pods/*_{kube-proxy,imgbuild-routes,coredns,probe}-*/*/*.log")
		t.Log(state)
	}
}
