//go:build e2e

package e2e

import (
	_ "embed"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
)

//go:embed testdata/ptp-addon.yaml
var ptpAddOn []byte

// traces prints a word for each thing that the built-in network keeps on a node.
const traces = `{ ls /etc/cni/net.d | grep -q imgbuild && echo config; ip link show cni0 >/dev/null && echo bridge;
	nft list table inet imgbuild-pods >/dev/null && echo masquerade; ip route show proto 73 | grep -q via && echo routes;
	` + kube.Kubectl + `-n kube-system get daemonsets -o name | grep -v metrics-server; } 2>/dev/null | xargs printf '%s,' | sed 's/.*/[&]/'`

func TestTheNetworkStepsAsideForAnAddOn(t *testing.T) {
	lan, dir := newLAN(t), need.Cluster(t, endpoint)
	settingsPath := filepath.Join(dir, "cluster.toml")
	settings, err := os.ReadFile(settingsPath)
	must(t, err)
	setNetwork := func(lines string) {
		must(t, os.WriteFile(settingsPath, []byte(string(settings)+"\n[network]\n"+lines+"\n"), 0o644))
	}
	setNetwork("mtu = 1300")
	node := nsnode.Start(t, lan, nsnode.Build(t, "controlplane", "--cluster", dir, "--name", "cp"), nsnode.Options{})
	api := kube.Open(t, lan, dir)
	api.WaitNode(t, "cp", kube.Ready)
	must(t, api.Create("/api/v1/nodes", corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "neighbour"},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.168.77.20"}}},
	}))
	probes := api.StartProbes(t, node.Shell, "cp", "cp")
	api.CheckPath(t, probes[0], probes[1], 1300)
	api.Expect(t, node.Shell, traces, "[config,bridge,masquerade,routes,daemonset.apps/imgbuild-routes,daemonset.apps/kube-proxy,]")

	apply := func() {
		t.Log(need.Output(t, lan.Command(t.Context(), need.Imgbuild(t), "cluster", "apply", "--yes", "--cluster", dir)))
	}
	setNetwork(`plugin = "none"`)
	apply()
	api.Expect(t, node.Shell, traces, "[daemonset.apps/kube-proxy,]")
	api.Expect(t, node.Shell, "imgbuild-firstboot status || true", "waits for the cluster's network add-on")

	must(t, os.WriteFile(filepath.Join(dir, "manifests", "ptp.yaml"), ptpAddOn, 0o644))
	apply()
	probe := api.StartProbes(t, node.Shell, "cp")[0]
	if !strings.HasPrefix(probe.IP, "10.244.200.") {
		t.Errorf("a pod has the address %s, which is not the add-on's", probe.IP)
	}
	// The pods from before the change, CoreDNS among them, move to the add-on's network by themselves.
	api.Expect(t, probe.Shell, "getent ahostsv4 kubernetes", "10.96.0.1 ")
	api.Expect(t, probes[0].Shell, "getent ahostsv4 kubernetes", "10.96.0.1 ")
}

// CoreDNS is ready only when it reaches the API's Service, and so when kube-proxy has
// reached the endpoint.
func TestAddOnsWithOtherEndpoints(t *testing.T) {
	for name, test := range map[string]struct{ endpoint, neighbour, apiService string }{
		"mDNS": {"shop.local", "192.168.77.20", "10.96.0.1"},
		"IPv6": {"[fd77::10]", "fd77::20", "fd00:10:96::1"},
	} {
		t.Run(name, func(t *testing.T) {
			lan, dir := newLAN(t), need.Cluster(t, test.endpoint)
			node := nsnode.Start(t, lan, nsnode.Build(t, "controlplane", "--cluster", dir, "--name", "cp"), nsnode.Options{})
			// The test itself can reach neither endpoint, so all goes through the node's shell.
			wait := &kube.Client{Timeout: 2 * time.Minute}
			wait.Expect(t, node.Shell, "ip address replace fd77::2/64 dev eth0 nodad", "")
			wait.Expect(t, node.Shell, kube.Kubectl+"-n kube-system get deployment coredns", "2/2")
			wait.Expect(t, node.Shell, "timeout 5 bash -c ': </dev/tcp/"+test.apiService+"/443'", "")
			wait.Expect(t, node.Shell, "nft list table inet imgbuild-pods", "masquerade")
			neighbour := `{"apiVersion":"v1","kind":"Node","metadata":{"name":"neighbour"},` +
				`"status":{"addresses":[{"type":"InternalIP","address":"` + test.neighbour + `"}]}}`
			wait.Expect(t, node.Shell, "echo '"+neighbour+"' | "+kube.Kubectl+"create -f -", "created")
			wait.Expect(t, node.Shell, "ip route show table all proto 73", "via "+test.neighbour)
		})
	}
}
