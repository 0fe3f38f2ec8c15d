package agent

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
)

// runTaskCommand is 'ctr tasks' on a machine with one container, which ignores SIGTERM.
func (n *testNode) runTaskCommand(args []string) (output string) {
	n.locked(func() {
		if signal, kills := strings.CutPrefix(args[len(args)-2], "--signal="); kills {
			n.signals = append(n.signals, signal)
		} else if !slices.Contains(n.signals, "SIGKILL") {
			output = "app\n"
		}
	})
	return output
}

func denyAll(cluster *nodetest.Cluster, reason string) {
	cluster.With(func(d *nodetest.Data) {
		d.DeniesNode = func(string) string { return reason }
		d.Controller.Decide = always(enrol.Answer{Outcome: enrol.Refused, Reason: "its key is shut out"})
	})
}

func TestNodeThatIsDeniedEverythingSaysWhyAndStopsItsPods(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, registry())
		n := fleetNode(t, cluster, `"name":"till"`)
		n.boot()
		n.awaitReady()
		denyAll(cluster, clusterstate.RevokedNodeReason)
		n.awaitStatus(status.Waiting, "till is revoked: 'imgbuild nodes readmit till'")
		n.until("the kubelet and the container to stop", func() (stopped bool) {
			n.locked(func() { stopped = !n.running && slices.Equal(n.signals, []string{"SIGTERM", "SIGKILL"}) })
			return stopped
		})

		denyAll(cluster, clusterstate.ReplacedNodeReason)
		n.await("till is refused: its key is shut out")
	})
}

func TestCertificateThatARestoreHasForgottenIsReplaced(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := controlledCluster(t, always(enrol.Answer{Outcome: enrol.Admitted, Name: "till"}))
		n := fleetNode(t, cluster, `"name":"till"`)
		n.boot()
		n.awaitReady()
		old := n.Read(kubelet.CurrentCertPath)
		var forgotten string
		cluster.With(func(d *nodetest.Data) {
			d.DeniesNode = func(serial string) string {
				forgotten = cmp.Or(forgotten, serial)
				if serial == forgotten {
					return clusterstate.ReplacedNodeReason
				}
				return ""
			}
		})
		n.until("a new certificate", func() bool { return n.Read(kubelet.CurrentCertPath) != old })
		n.awaitStatus(status.Ready, "till")
	})
}
