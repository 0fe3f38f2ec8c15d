package agent

import (
	"crypto/tls"
	"slices"
	"strings"
	"testing"

	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/kubelet/manager"
	"imgbuild/firstboot/internal/nodesync/cni"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

// joinedNode is Ready, with the labels site=a and old=x of its config and rack=r1 of a
// stick that has been unplugged.
func joinedNode(t *testing.T, cluster *nodetest.Cluster) (*testNode, string) {
	n := newNode(t, cluster)
	n.configure(`"labels":{"site":"a","old":"x"}`)
	n.PlugStick("sdb", files{"kubeconfig": cluster.Kubeconfig(token), "node.toml": "[labels]\nrack = 'r1'"})
	n.boot()
	name := n.awaitReady()
	n.Unplug("sdb")
	return n, name
}

func TestLaterBootChangesOnlyItsOwnLabels(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := imgbuildCluster(t)
		n, name := joinedNode(t, cluster)
		n.powerOff()
		cluster.With(func(d *nodetest.Data) { d.Nodes[name].Metadata.Labels["theirs"] = "kept" })
		n.configure(`"name":"too-late","labels":{"site":"b","new":""}`)
		n.AddNIC("eno2", "pci", "00:00:5e:00:53:01")
		n.boot()
		if again := n.awaitReady(); again != name {
			t.Errorf("%s came back as %s", name, again)
		}
		labels := labelsOf(cluster, name)
		_, hasOld := labels["old"]
		_, hasNew := labels["new"]
		if hasOld || !hasNew || labels["site"] != "b" || labels["rack"] != "r1" || labels["theirs"] != "kept" {
			t.Errorf("got %v", labels)
		}
	})
}

func TestStickRelabelsAJoinedNodeUnlessItIsForAnother(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster, other := imgbuildCluster(t), imgbuildCluster(t)
		n, name := joinedNode(t, cluster)
		n.PlugStick("sdb", files{"kubeconfig": other.Kubeconfig(token), "node.toml": "[labels]\nrack = 'other-cluster'"})
		n.PlugStick("sdc", files{"node.toml": "name = 'neighbour'\n[labels]\nrack = 'other-node'"})
		n.await("it is for neighbour")
		if rack := labelsOf(cluster, name)["rack"]; rack != "r1" {
			t.Errorf("rack is %s", rack)
		}
		n.PlugStick("sdc", files{"node.toml": "[labels]\nrack = 'r2'"})
		n.until("the new label", func() bool { return labelsOf(cluster, name)["rack"] == "r2" })
		n.powerOff()
		if n.starts != 1 {
			t.Errorf("the kubelet started %d times", n.starts)
		}
	})
}

func TestJoinedNodeRunsWhileItsAPIIsDownAndNeverChangesCluster(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster, other := imgbuildCluster(t), imgbuildCluster(t)
		n, name := joinedNode(t, cluster)
		n.powerOff()
		cluster.With(func(d *nodetest.Data) { d.Down = true })
		n.PlugStick("sdb", files{"kubeconfig": other.Kubeconfig(token)})
		n.boot()
		n.await("Joined: " + name + ": " + cluster.URL + " answers")
		if active, _ := n.ActiveState(t.Context(), kubelet.Unit); active != "active" || len(n.kubeletConfig().Servers) != 1 {
			t.Errorf("the kubelet is %s, with %+v", active, n.kubeletConfig())
		}

		pair := []byte(n.Read(kubelet.CurrentCertPath))
		cert, err := tls.X509KeyPair(pair, pair)
		testneed.Must(t, err)
		cluster.With(func(d *nodetest.Data) { d.Down, d.Revoked = false, cert.Leaf.SerialNumber.String() })
		n.await("has a certificate that its cluster rejects")
		n.await("it is for another cluster")

		n.PlugStick("sdb", files{"kubeconfig": cluster.Kubeconfig(token), "node.toml": "name = 'too-late'"})
		if again := n.awaitReady(); again != name || n.Has(kubelet.BootstrapPath) {
			t.Errorf("%s came back as %s", name, again)
		}
	})
}

func TestRestartedAgentLeavesTheKubeletAlone(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		n, name := joinedNode(t, imgbuildCluster(t))
		n.powerOff()
		n.log.Reset()
		n.startAgent()
		again := n.awaitReady()
		n.powerOff()
		if again != name || n.starts != 1 {
			t.Errorf("%s, with %d kubelet starts", again, n.starts)
		}
	})
}

func TestLostStateIsRebuiltFromTheCertificate(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := imgbuildCluster(t)
		n, name := joinedNode(t, cluster)
		n.powerOff()
		n.Write(state.Path, "{")
		n.configure(`"name":"too-late"`)
		n.boot()
		n.await("/var/lib/imgbuild/state.json is damaged")
		n.Remove(state.Path)
		if again := n.awaitReady(); again != name || !strings.Contains(n.Read(state.Path), cluster.Pin) {
			t.Errorf("%s, with %s", again, n.Read(state.Path))
		}
	})
}

func TestLiveWorkerComesBackToItsNode(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := imgbuildCluster(t)
		before, name := joinedNode(t, cluster)
		before.powerOff()

		n := newNode(t, cluster)
		n.PlugStick("sdb", files{"kubeconfig": cluster.Kubeconfig(token), "node.toml": "[labels]\nrow = '7'"})
		n.boot()
		// The certificate arrives, and the kubelet has yet to report.
		nodetest.Eventually(t, "the attempt", func() bool { return strings.Contains(n.said(), "approve its request") })
		n.Write(kubelet.KubeconfigPath, cluster.Kubeconfig(""))
		n.Write(kubelet.CurrentCertPath, cluster.Issue("system:node:"+n.flag("hostname-override")))
		nodetest.Eventually(t, "the wait", func() bool { return strings.Contains(n.said(), "waits for the kubelet to report") })
		if strings.Contains(n.said(), "Ready: ") {
			t.Error("it took the last boot's Ready for its own")
		}
		again := n.awaitReady()
		if labels := labelsOf(cluster, name); again != name || labels["row"] != "7" || labels["rack"] != "" {
			t.Errorf("%s came back as %s, with %v", name, again, labels)
		}
		cluster.With(func(d *nodetest.Data) { d.Nodes[name].Spec.PodCIDRs = []string{"10.244.9.0/24"} })
		n.until("the new range", func() bool { return strings.Contains(n.Read(cni.BridgePath), "10.244.9.0/24") })
	})
}

func newControlPlane(t *testing.T, cluster *nodetest.Cluster) *testNode {
	n := newNode(t, cluster)
	n.setRole(nodeconfig.ControlPlane)
	n.configure(`"name":"cp","cluster":{"serviceSubnet":"10.96.0.0/12","dnsDomain":"cluster.local"}`)
	return n
}

func TestControlPlane(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		n := newControlPlane(t, imgbuildCluster(t))
		n.Write(nodeconfig.LiveMarkerPath, "")
		n.boot()
		n.awaitReady()
		n.await("loses its cluster at power-off")
		if config := n.kubeletConfig(); !slices.Equal(config.Servers, []string{"10.96.0.10"}) ||
			!slices.Contains(config.Taints, manager.ControlPlaneTaint) || !config.ServerTLSBootstrap {
			t.Errorf("got %+v", config)
		}
	})
}

func TestControlPlaneImageWithoutACluster(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		n := newNode(t)
		n.setRole(nodeconfig.ControlPlane)
		n.boot()
		n.await("Failed: this controlplane image has no cluster: run 'imgbuild cluster init DIR'")
	})
}

func TestCopiedControlPlaneFoundsNothingAndCanBeRestored(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster, other := imgbuildCluster(t), imgbuildCluster(t)
		n := newControlPlane(t, cluster)
		n.boot()
		n.awaitReady()
		n.powerOff()

		n.SetDMI("product_uuid", uuidB)
		n.boot()
		n.until("the reboot", func() (asked bool) {
			n.locked(func() { asked = n.reboots > 0 })
			return asked
		})
		n.PlugStick("sdb", files{"kubeconfig": other.Kubeconfig(token)})
		n.boot()
		n.await("it was cp on other hardware")
		n.await("it is for another cluster")
		n.PlugStick("sdb", files{"kubeconfig": cluster.Kubeconfig(token)})
		name := n.awaitReady()
		n.powerOff()
		if name == "cp" || n.ensured != 1 || n.reboots != 1 || n.Has(kubelet.ManifestDir+"/etcd.yaml") || len(n.kubeletConfig().Taints) > 0 {
			t.Errorf("named %s; control plane brought up %d times; %d reboots", name, n.ensured, n.reboots)
		}

		if code, out := n.command("restore-identity"); code != 0 || !strings.Contains(out, "is cp again") {
			t.Fatalf("%d: %s", code, out)
		}
		n.boot()
		if name := n.awaitReady(); name != "cp" || !n.Has(kubelet.ManifestDir+"/etcd.yaml") {
			t.Errorf("restored as %s", name)
		}
	})
}
