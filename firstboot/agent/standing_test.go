package agent

import (
	"strings"
	"testing"

	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/enrol"
)

func revokedNode(t *testing.T) (*testNode, *nodetest.Cluster) {
	cluster := controlledCluster(t, registry())
	n := fleetNode(t, cluster, `"name":"till"`)
	n.boot()
	n.awaitReady()
	cluster.With(func(d *nodetest.Data) {
		d.Controller.NodesRevoked, d.Controller.Decide = true, always(enrol.Answer{Outcome: enrol.Refused, Reason: "its key is shut out"})
		clear(d.Nodes)
	})
	n.awaitStatus(status.Waiting, "till is revoked: 'imgbuild nodes readmit till'")
	return n, cluster
}

func TestRevokedNodeSaysSoAndComesBack(t *testing.T) {
	for _, outcome := range []enrol.Outcome{enrol.Admitted, enrol.Waiting} {
		t.Run(string(outcome), func(t *testing.T) {
			nodetest.Simulate(t, func(t *testing.T) {
				n, cluster := revokedNode(t)
				old := n.Read(kubelet.CurrentCertPath)
				control(cluster, func(c *nodetest.Controller) {
					c.NodesRevoked, c.Decide = false, always(enrol.Answer{Outcome: outcome, Name: "till"})
				})
				n.awaitStatus(status.Ready, "till")
				if renewed := n.Read(kubelet.CurrentCertPath) != old; renewed != (outcome == enrol.Admitted) {
					t.Errorf("a new certificate: %t", renewed)
				}
			})
		})
	}
}

func TestRevokedNodeLeavesItsNameToNewHardware(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		n, cluster := revokedNode(t)
		control(cluster, func(c *nodetest.Controller) { c.NodesRevoked = false })
		n.await("till is refused: its key is shut out")
		n.boot()
		n.await("till is refused: its key is shut out")
		n.powerOff()
		if n.starts != 0 {
			t.Error("the kubelet has started")
		}
	})
}

func TestMissingNodeRegistersAgain(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		n, name := joinedNode(t, cluster)
		exists := func() (found bool) {
			cluster.With(func(d *nodetest.Data) { found = d.Nodes[name] != nil })
			return found
		}
		cluster.With(func(d *nodetest.Data) { clear(d.Nodes) })
		n.until("the Node", exists)

		// An agent that has restarted meanwhile has never seen the Node.
		n.powerOff()
		cluster.With(func(d *nodetest.Data) { clear(d.Nodes) })
		n.startAgent()
		n.until("the Node", exists)
	})
}

func TestDeletedNodeOfAStockClusterComesBackAfterAWhile(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := nodetest.NewCluster(t)
		n := newNode(t, cluster)
		n.Write(addOnConfig, "{}")
		n.PlugStick("sdb", files{"kubeconfig": cluster.Kubeconfig(token)})
		n.boot()
		n.awaitReady()
		cluster.With(func(d *nodetest.Data) { clear(d.Nodes) })
		n.await("was deleted from the cluster")
		n.until("the Node", func() (back bool) {
			cluster.With(func(d *nodetest.Data) { back = len(d.Nodes) == 1 })
			return back
		})
		n.powerOff()
		if n.starts < 2 || n.kubeletConfig().ServerTLSBootstrap {
			t.Errorf("%d kubelet starts, with %+v", n.starts, n.kubeletConfig())
		}
	})
}

func TestNodeOfTheLastReleaseMeetsTheController(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, always(enrol.Answer{Outcome: enrol.Admitted, Name: "till"}))
		n := newNode(t, cluster)
		n.Write(state.Path, `{"version":1,"machine":{"uuid":"`+uuidA+`"},"name":"till","nameFixed":true,
		"stick":{"name":"till","labels":{"rack":"r1"}},"caPins":["`+cluster.Pin+`"]}`)
		n.Write(kubelet.KubeconfigPath, cluster.Kubeconfig(""))
		n.Write(kubelet.CurrentCertPath, cluster.Issue("system:node:till"))
		n.boot()
		n.awaitReady()
		if !n.kubeletConfig().ServerTLSBootstrap || labelsOf(cluster, "till")["rack"] != "r1" || !strings.Contains(n.Read(state.Path), cluster.Endpoint()) {
			t.Errorf("%+v, with %s", n.kubeletConfig(), n.Read(state.Path))
		}
	})
}
