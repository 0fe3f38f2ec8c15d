package agent

import (
	"strings"
	"testing"

	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/firstboot/internal/status"
	"imgbuild/pkg/nodeconfig"
)

func TestTokenAtBootGoesBeforeTheFleetKey(t *testing.T) {
	for name, deliver := range map[string]func(*testNode, string){
		"till-3": func(n *testNode, credential string) {
			n.PlugStick("sdb", files{"kubeconfig": credential, "node.toml": "name = 'till-3'"})
		},
		"configured": func(n *testNode, credential string) { n.Write(nodeconfig.BootstrapKubeconfigPath, credential) },
	} {
		t.Run(name, func(t *testing.T) {
			nodetest.Simulate(t, func(t *testing.T) {
				cluster := controlledCluster(t, registry())
				n := fleetNode(t, cluster, `"name":"configured"`)
				deliver(n, cluster.Kubeconfig(token))
				n.unapproved = n.clusters
				n.boot()
				n.until("the attempt", func() bool { return n.Has(kubelet.BootstrapPath) })
				if strings.Contains(n.Read(kubelet.BootstrapPath), token) {
					t.Error("the kubelet has the stick's token, and not the controller's")
				}
				n.unapproved = nil
				if joined, seen := n.awaitReady(), enrolments(cluster); joined != name || seen[0].Token != token {
					t.Errorf("joined as %s, after %+v", joined, seen)
				}
			})
		})
	}
}

func TestExpiredStickStillNamesAMachineWithTheFleetKey(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		n := fleetNode(t, cluster)
		n.PlugStick("sdb", files{"kubeconfig": cluster.Kubeconfig(nodetest.ExpiredToken), "node.toml": "name = 'till-3'\n[labels]\nrack = 'r1'"})
		n.boot()
		if name := n.awaitReady(); name != "till-3" || labelsOf(cluster, name)["rack"] != "r1" {
			t.Errorf("named %s", name)
		}
	})
}

func TestFaultyProfileHoldsBackTheFleetKey(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		n := fleetNode(t, cluster)
		n.PlugStick("sdb", files{"node.toml": "nodename = 'till-3'"})
		n.boot()
		n.awaitStatus(status.Waiting, "nodename")
		n.Unplug("sdb")
		n.until("the notice go", func() bool { return !strings.Contains(n.Read(status.Path), "nodename") })
		n.awaitStatus(status.Waiting, "plug in a corrected one")
		if seen := enrolments(cluster); len(seen) > 0 {
			t.Errorf("the controller saw %+v", seen)
		}
		n.PlugStick("sdb", files{"node.toml": "name = 'till-3'"})
		if name := n.awaitReady(); name != "till-3" {
			t.Errorf("named %s", name)
		}
	})
}

func TestRefusedTokenIsNotTriedOnTheAPI(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		_, name := joinedNode(t, cluster)
		n := newNode(t, cluster)
		n.PlugStick("sdb", files{"kubeconfig": cluster.Kubeconfig(token)})
		n.boot()
		n.await("Waiting: " + name + " is refused: another machine has the name")
		n.until("more tries", func() bool { return len(enrolments(cluster)) > 5 })
		if n.Has(kubelet.BootstrapPath) {
			t.Error("the kubelet was given the token")
		}
	})
}

func TestTokenGoesStraightToTheAPIWithoutTheJoinPort(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		control(cluster, func(c *nodetest.Controller) {
			c.Unreachable = true
			c.Denials = []nodetest.Denial{{Node: "till", Token: token, Reason: "the name is taken"},
				{Node: "till", Token: nodetest.ExpiredToken, Reason: "of another"}}
		})
		n := newNode(t, cluster)
		n.unapproved = n.clusters
		n.PlugStick("sdb", files{"kubeconfig": cluster.Kubeconfig(token), "node.toml": "name = 'till'"})
		n.boot()
		n.await("Waiting: till is refused: its certificate request was denied: the name is taken")
		n.unapproved = nil
		n.awaitReady()
		n.powerOff()
		if !n.kubeletConfig().ServerTLSBootstrap || n.starts != 1 {
			t.Errorf("%d kubelet starts, with %+v", n.starts, n.kubeletConfig())
		}
	})
}
