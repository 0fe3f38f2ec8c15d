package agent

import (
	"regexp"
	"strings"
	"testing"

	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
)

const firstFounding, secondFounding = "11111111-1111-1111-1111-111111111111", "22222222-2222-2222-2222-222222222222"

// awaitFounding waits until the kubelet can reach that founding only, or with "" any.
func (n *testNode) awaitFounding(id string) {
	n.t.Helper()
	n.until("the kubelet to be kept to the founding "+id, func() bool {
		flag := regexp.MustCompile(`--kubeconfig=([^ "]*)`).FindStringSubmatch(n.Read(kubelet.FlagsPath))
		if flag == nil {
			return id == ""
		}
		return id != "" && strings.Contains(n.Read(flag[1]), "tls-server-name: "+clusterstate.FoundingHost(id))
	})
	n.awaitStatus(status.Ready, "")
}

func foundedNode(t *testing.T, ids ...string) (*testNode, *nodetest.Cluster) {
	cluster := controlledCluster(t, registry())
	cluster.NameFoundings(ids...)
	n := fleetNode(t, cluster, `"name":"till"`)
	n.boot()
	n.awaitReady()
	return n, cluster
}

// foundAgain leaves the kubelet running, and the agent without a connection.
func foundAgain(n *testNode, cluster *nodetest.Cluster, decide decision, ids ...string) {
	n.powerOff()
	cluster.NameFoundings(ids...)
	cluster.With(func(d *nodetest.Data) {
		clear(d.Nodes)
		d.Controller.Decide = decide
	})
	n.startAgent()
}

func TestNodeJoinsOneFoundingWithOneStartOfItsKubelet(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		n, _ := foundedNode(t, firstFounding)
		n.awaitFounding(firstFounding)
		n.powerOff()
		if n.starts != 1 || strings.Contains(n.Read(kubelet.KubeconfigPath), firstFounding) {
			t.Errorf("%d starts, with the kubeconfig\n%s", n.starts, n.Read(kubelet.KubeconfigPath))
		}
	})
}

func TestNodeFollowsItsControlPlaneThroughAnUpgradeAndBack(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		n, cluster := foundedNode(t)
		n.awaitFounding("")
		cluster.NameFoundings(firstFounding)
		n.awaitFounding(firstFounding)
		cluster.NameFoundings()
		n.awaitFounding("")
	})
}

func TestNodeWaitsForAnOperatorAtAnotherFounding(t *testing.T) {
	for name, served := range map[string][]string{"of this release": {secondFounding}, "of an earlier release": nil} {
		t.Run(name, func(t *testing.T) {
			nodetest.Simulate(t, func(t *testing.T) {
				n, cluster := foundedNode(t, firstFounding)
				foundAgain(n, cluster, always(enrol.Answer{Outcome: enrol.Waiting, Reason: "approve it"}), served...)
				n.awaitStatus(status.Waiting, "[other-founding]")
				n.awaitStatus(status.Waiting, "approve it")
				seen := enrolments(cluster)
				if !strings.Contains(n.Read(state.Path), firstFounding) || seen[len(seen)-1].Founding != firstFounding {
					t.Errorf("it has asked with %+v, and has the state %s", seen[len(seen)-1].Facts, n.Read(state.Path))
				}
				control(cluster, func(c *nodetest.Controller) { c.Decide = always(enrol.Answer{Outcome: enrol.Admitted, Name: "till"}) })
				n.awaitFounding(strings.Join(served, ""))
			})
		})
	}
}

func TestATokenOfAnotherFoundingMovesNoNode(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		n, cluster := foundedNode(t, firstFounding)
		n.PlugStick("sdb", files{"kubeconfig": cluster.Kubeconfig(token)})
		control(cluster, func(c *nodetest.Controller) { c.Unreachable = true })
		foundAgain(n, cluster, registry(), secondFounding)
		n.await("it leads to another founding")
		if !strings.Contains(n.Read(state.Path), firstFounding) {
			t.Errorf("its state is %s", n.Read(state.Path))
		}
	})
}

func TestNodeFollowsARestoreOverItsFounding(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		n, cluster := foundedNode(t, secondFounding)
		foundAgain(n, cluster, registry(), firstFounding, secondFounding)
		n.awaitFounding(firstFounding)
	})
}

func TestRevokedNodeStaysAwayFromAnotherFounding(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		n, cluster := foundedNode(t, firstFounding)
		cluster.With(func(d *nodetest.Data) {
			d.Controller.NodesRevoked, d.Controller.Decide = true, always(enrol.Answer{Outcome: enrol.Refused, Reason: "its key is shut out"})
			clear(d.Nodes)
		})
		n.awaitStatus(status.Waiting, "till is revoked")
		n.powerOff()
		control(cluster, func(c *nodetest.Controller) { c.NodesRevoked = false })
		foundAgain(n, cluster, always(enrol.Answer{Outcome: enrol.Waiting}), secondFounding)
		n.awaitStatus(status.Waiting, "and this node is revoked")
	})
}
