package csrapprover

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/controller/internal/admission"
	"imgbuild/internal/api/clusterspec"
)

// neighbour is a node whose status lists an address.
type neighbour struct {
	node   *corev1.Node
	holder admission.Holder
}

// decideServing answers a request for a serving certificate. node may be nil. listing returns
// the nodes whose status has an address.
func decideServing(policy admission.Policy, r request, holder admission.Holder, node *corev1.Node, listing func(netip.Addr) []neighbour) verdict {
	v := decideOwn(policy, r, holder, "own-addresses")
	if v.outcome != approved {
		return v
	}
	for _, name := range r.dnsNames {
		if name != r.name {
			return deny("foreign-name", "%.100q is not the name of the node %s", name, r.name)
		}
		if admission.IsReservedName(policy.Spec, name) && !policy.IsControlPlane(r.name, holder) {
			return deny("reserved-name", "the name %s stands for the API server, a Service or an address: give the machine another name", name)
		}
	}
	for _, address := range r.addresses {
		if whose := owner(policy, r.name, holder, address, listing(address)); whose != "" {
			return deny("foreign-address", "%s asks for the address %s, which is %s: correct the node's address, or the inventory", r.name, address, whose)
		}
	}
	for _, address := range r.addresses {
		if !slices.Contains(addressesOf(node), address) {
			v = deny("unlisted-address", "the status of the Node %s does not list the address %s", r.name, address)
			v.outcome = pending
			return v
		}
	}
	if v.record != nil {
		record := *v.record
		record.Addresses = r.addresses
		v.record = &record
	}
	return v
}

// owner says whose an address is, or returns "" if it may be that of the node called name.
// A node writes its own status, so that is the weakest evidence.
func owner(policy admission.Policy, name string, holder admission.Holder, address netip.Addr, listing []neighbour) string {
	isControlPlane := policy.IsControlPlane(name, holder)
	if whose := reservedFor(policy.Spec, address, isControlPlane); whose != "" {
		return whose
	}
	if i := slices.IndexFunc(policy.Spec.Inventory, func(row clusterspec.Row) bool { return row.Address.Addr() == address }); i >= 0 {
		row := policy.Spec.Inventory[i]
		if row.Name == name || holder.Record != nil && isRenamed(row, holder, listing) {
			return ""
		}
		return "that of " + row.Name + " in the inventory"
	}
	if isControlPlane {
		return "" // It holds the CA key, and could sign this itself.
	}
	listing = slices.DeleteFunc(slices.Clone(listing), func(n neighbour) bool { return n.node.Name == name })
	first := func(counts func(neighbour) bool) string {
		if i := slices.IndexFunc(listing, counts); i >= 0 {
			return "that of the node " + listing[i].node.Name
		}
		return ""
	}
	if whose := first(func(n neighbour) bool { return policy.IsControlPlane(n.node.Name, n.holder) }); whose != "" || isCertified(holder, address) {
		return whose
	}
	if holder.Record != nil && holder.Record.From == address { // It has answered on this address.
		return first(func(n neighbour) bool { return isUp(n.node) && isCertified(n.holder, address) })
	}
	return first(func(n neighbour) bool { return isUp(n.node) })
}

// isRenamed reports whether a row is for the holder's hardware under a name that it does not
// have, and no node of that name claims the address.
func isRenamed(row clusterspec.Row, holder admission.Holder, listing []neighbour) bool {
	_, matches := clusterspec.Inventory{row}.Match(holder.Record.Hardware, "")
	return matches && row.Role == holder.Record.Role && !slices.ContainsFunc(listing, func(n neighbour) bool { return n.node.Name == row.Name })
}

func reservedFor(spec clusterspec.Spec, address netip.Addr, isControlPlane bool) string {
	within := func(text string) bool {
		prefix, err := netip.ParsePrefix(text)
		return err == nil && prefix.Contains(address)
	}
	is := func(text string) bool {
		other, err := netip.ParseAddr(text)
		return err == nil && other.Unmap() == address
	}
	switch {
	case address.IsLoopback() || address.IsUnspecified() || address.IsMulticast():
		return "no machine's own"
	case within(spec.Cluster.ServiceSubnet):
		return "in the range of Services"
	case within(spec.Cluster.PodSubnet):
		return "in the range of pods"
	case !isControlPlane && (is(spec.EndpointHost()) || slices.ContainsFunc(spec.SANs, is)):
		return "the API server's"
	}
	return ""
}

func isCertified(holder admission.Holder, address netip.Addr) bool {
	return holder.Record != nil && slices.Contains(holder.Record.Addresses, address)
}

// isUp is false once the controller manager has missed the node's heartbeats.
func isUp(node *corev1.Node) bool {
	return !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeUnreachable })
}

// addressesOf returns the addresses in the status of a Node, which may be nil.
func addressesOf(node *corev1.Node) (found []netip.Addr) {
	if node == nil {
		return nil
	}
	for _, entry := range node.Status.Addresses {
		if address, err := netip.ParseAddr(entry.Address); err == nil {
			found = append(found, address.Unmap())
		}
	}
	return found
}
