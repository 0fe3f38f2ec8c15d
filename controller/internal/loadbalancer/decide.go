package loadbalancer

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
)

// maxNodeAddresses bounds a Service's addresses, for each of which every node has rules.
const maxNodeAddresses = 32

// state is all that a decision goes by, so every replica makes the same one.
type state struct {
	spec     clusterspec.Spec
	services []*corev1.Service
	nodes    []*corev1.Node
	// backends has the nodes with a ready pod, by the name of each Service.
	backends      map[string][]string
	otherProvider bool
}

type decision struct {
	outcomes map[*corev1.Service]outcome
	// standby is by the name of each node.
	standby map[string]clusterstate.Standby
}

func decide(from state) decision {
	d := decision{map[*corev1.Service]outcome{}, map[string]clusterstate.Standby{}}
	var own []*corev1.Service
	taken := map[netip.Addr][]*corev1.Service{}
	for _, service := range slices.SortedFunc(slices.Values(from.services), byAge) {
		d.outcomes[service] = outcome{}
		if service.Spec.LoadBalancerClass == nil && !isOthers(service) {
			own = append(own, service)
			continue
		}
		from.otherProvider = from.otherProvider || service.Spec.LoadBalancerClass == nil
		for _, address := range addressesOf(service) {
			taken[address] = append(taken[address], service)
		}
	}
	switch {
	case from.spec.AddOns.NoLoadBalancer:
	case len(from.spec.ServiceAddresses) > 0:
		// A list in cluster.toml asks for this load balancer, even beside another.
		d.giveListedAddresses(from, own, taken)
	case !from.otherProvider:
		d.giveNodeAddresses(from, own)
	}
	return d
}

// servingNodes returns the Ready nodes that can take a Service's traffic, by name.
func (s state) servingNodes(service *corev1.Service) []*corev1.Node {
	nodes := slices.DeleteFunc(slices.Clone(s.nodes), func(node *corev1.Node) bool {
		return !kubeclient.IsReady(*node) || isLocal(service) && !slices.Contains(s.backends[nameOf(service)], node.Name)
	})
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

func (d decision) giveNodeAddresses(from state, services []*corev1.Service) {
	const remedy = "change its port, or list addresses under [services] in cluster.toml"
	var served []*corev1.Service
	for _, service := range services {
		if port, reserved := nodePortOf(service, from.spec); reserved {
			d.outcomes[service] = outcome{problem: fmt.Sprintf("the nodes need port %d themselves: %s", port, remedy)}
		} else if other, port := findClash(service, served); other != nil {
			d.outcomes[service] = outcome{problem: fmt.Sprintf("the Service %s has port %d on the nodes' addresses: %s", nameOf(other), port, remedy)}
		} else {
			served, d.outcomes[service] = append(served, service), from.nodeAddresses(service)
		}
	}
}

func (s state) nodeAddresses(service *corev1.Service) outcome {
	var addresses []netip.Addr
	nodes := s.servingNodes(service)
	// The endpoint is the one fixed address of a lone machine that has a DHCP lease.
	if endpoint, ours := s.spec.VirtualIP(); ours && len(s.nodes) == 1 && len(nodes) == 1 {
		addresses = append(addresses, endpoint)
	}
	for _, node := range nodes {
		address, err := netip.ParseAddr(kubeclient.InternalIP(*node))
		if err == nil && address.IsGlobalUnicast() && len(addresses) < maxNodeAddresses && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	switch {
	case len(addresses) > 0:
		return outcome{addresses: addresses}
	case len(addressesOf(service)) > 0: // A node that restarts its only pod should not lose the Service's rules too.
		return outcome{addresses: addressesOf(service)}
	case isLocal(service):
		return outcome{problem: "its externalTrafficPolicy is Local, and no Ready node has a ready pod of it"}
	}
	return outcome{problem: "no node is Ready"}
}

// nodePortOf finds a port that would take traffic away from a node's own programs.
func nodePortOf(service *corev1.Service, spec clusterspec.Spec) (port int32, found bool) {
	for _, p := range service.Spec.Ports {
		isNodePort := p.Port >= 30000 && p.Port <= 32767
		if isNodePort || p.Protocol == corev1.ProtocolTCP && clusterstate.IsNodesOwnPort(spec, int(p.Port)) {
			return p.Port, true
		}
	}
	return 0, false
}

func findClash(service *corev1.Service, others []*corev1.Service) (other *corev1.Service, port int32) {
	for _, other := range others {
		for _, p := range service.Spec.Ports {
			if slices.ContainsFunc(other.Spec.Ports, func(q corev1.ServicePort) bool { return q.Port == p.Port && q.Protocol == p.Protocol }) {
				return other, p.Port
			}
		}
	}
	return nil, 0
}
