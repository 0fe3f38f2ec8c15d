package waves

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/pkg/nodeconfig"
)

// node is what decides on one node's turn.
type node struct {
	name                string
	controlPlane, ready bool
	wanted              clusterstate.Setup
	standing            clusterstate.Standing
	// change is that of its order.
	change string
	// isNew says that it has no order yet, or a release that takes none.
	isNew bool
}

func describe(object *corev1.Node, role nodeconfig.Role, wanted clusterstate.Setup) node {
	order, id := clusterstate.OrderIn(object.Annotations)
	return node{
		name: object.Name, controlPlane: role == nodeconfig.ControlPlane, ready: kubeclient.IsReady(*object),
		wanted: wanted, standing: clusterstate.StandingIn(object.Annotations, wanted), change: order.Change,
		isNew: id == "" || !clusterstate.ReportIn(object.Annotations).TakesOrders,
	}
}

// nextOrders returns the orders that are due, by node. change is the digest of the Spec.
func nextOrders(nodes []node, change string, move clusterspec.MoveStep) map[string]clusterstate.SettingsOrder {
	orders := map[string]clusterstate.SettingsOrder{}
	var waiting []node
	proven := map[string]int{}
	halted := move == clusterspec.MoveAnnounced || move == clusterspec.MoveSwitching
	for _, n := range nodes {
		switch {
		case n.standing == clusterstate.SetupWaiting && n.isNew:
			orders[n.name] = clusterstate.SettingsOrder{Setup: n.wanted}
		case n.standing == clusterstate.SetupWaiting && n.ready:
			waiting = append(waiting, n)
		case n.standing == clusterstate.SetupWaiting, n.change == "":
		case n.standing != clusterstate.SetupCurrent:
			halted = true
		case n.change == change:
			proven[n.wanted.Pool]++
		}
	}
	if halted {
		return orders
	}
	for _, n := range nextWave(waiting, proven, max(4, len(nodes)/5)) {
		orders[n.name] = clusterstate.SettingsOrder{Setup: n.wanted, Change: change}
	}
	return orders
}

// nextWave takes workers first, of each pool as many as have proven the change. Control planes go one at a time.
func nextWave(waiting []node, proven map[string]int, limit int) (wave []node) {
	slices.SortFunc(waiting, func(a, b node) int { return cmp.Compare(a.name, b.name) })
	if len(proven) == 0 {
		limit = 1
	}
	taken := map[string]int{}
	for _, n := range waiting {
		if pool := n.wanted.Pool; !n.controlPlane && len(wave) < limit && taken[pool] <= proven[pool] {
			wave = append(wave, n)
			taken[pool]++
		}
	}
	if len(wave) == 0 {
		return waiting[:min(len(waiting), 1)]
	}
	return wave
}
