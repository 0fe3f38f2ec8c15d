package admin

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/pkg/nodeconfig"
)

// disruptions has a sentence for each way in which the edit interrupts running pods.
func (e edit) disruptions() []string {
	sentences := e.addOnDisruptions()
	old, next := e.old.Network, e.next.Network
	if next.NoPlugin && !old.NoPlugin {
		sentences = append(sentences, "With network.plugin = \"none\", every pod loses its network at once, cluster DNS included. "+
			"Nodes are not Ready until a network add-on runs, and then the pods restart.")
	}
	if next.NoKubeProxy && !old.NoKubeProxy {
		sentences = append(sentences, "Without kube-proxy, Services and cluster DNS stop working as pods move, until an add-on replaces it.")
	}
	var evicted []string
	for _, name := range e.listing.names() {
		machine := e.listing.machines[name]
		was, is := e.listing.rowOf(e.old.Inventory, machine), e.listing.rowOf(e.next.Inventory, machine)
		evicts := func(taint nodeconfig.Taint) bool {
			return taint.Effect == string(corev1.TaintEffectNoExecute) && !slices.Contains(was.Taints, taint)
		}
		if slices.ContainsFunc(is.Taints, evicts) && !e.listing.revoked(name) {
			evicted = append(evicted, name)
		}
	}
	if len(evicted) > 0 {
		sentences = append(sentences, fmt.Sprintf("A new NoExecute taint evicts every pod on %s that does not tolerate it, "+
			"whatever its disruption budget.", some(evicted)))
	}
	return plainAll(sentences)
}

// movedNodes names the Nodes that the edit gives another address.
func (e edit) movedNodes() []string {
	var names []string
	for _, name := range unionOfKeys(e.listing.nodes, nil) {
		machine := e.listing.machines[name]
		was, is := e.listing.rowOf(e.old.Inventory, machine), e.listing.rowOf(e.next.Inventory, machine)
		if addressIn(was) != addressIn(is) && addressIn(is) != addressOf(e.listing.nodes[name]) {
			names = append(names, name)
		}
	}
	return names
}
