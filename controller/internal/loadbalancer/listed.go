package loadbalancer

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
)

// standbyNodes is how many nodes stand by for one address. Each asks the network for it about once a second.
const standbyNodes = 3

// pool is the cluster's list of addresses.
type pool struct {
	ranges []clusterspec.AddressRange
	taken  map[netip.Addr][]*corev1.Service
}

func (p pool) contains(address netip.Addr) bool {
	return slices.ContainsFunc(p.ranges, func(r clusterspec.AddressRange) bool { return r.Contains(address) })
}

// giveListedAddresses first serves the Services that have or name an address, and then the rest.
func (d decision) giveListedAddresses(from state, services []*corev1.Service, taken map[netip.Addr][]*corev1.Service) {
	p := pool{from.spec.ServiceAddresses, taken}
	give := func(service *corev1.Service, address netip.Addr) {
		d.outcomes[service], p.taken[address] = outcome{addresses: []netip.Addr{address}}, append(p.taken[address], service)
		for rank, node := range standbyFor(address, from.servingNodes(service)) {
			if d.standby[node.Name] == nil {
				d.standby[node.Name] = clusterstate.Standby{}
			}
			d.standby[node.Name][address] = rank
		}
	}
	var naming, rest []*corev1.Service
	for _, service := range services {
		held, named := addressesOf(service), service.Spec.LoadBalancerIP
		switch {
		case len(held) == 1 && (named == "" || named == held[0].String()) && p.refusal(service, held[0]) == "":
			give(service, held[0])
		case named != "":
			naming = append(naming, service)
		default:
			rest = append(rest, service)
		}
	}
	for _, service := range naming {
		address, _ := netip.ParseAddr(service.Spec.LoadBalancerIP) // No range contains the zero address.
		if why := p.refusal(service, address); why != "" {
			d.outcomes[service] = outcome{problem: why}
		} else {
			give(service, address)
		}
	}
	for _, service := range rest {
		if address, found := p.firstFree(); found {
			give(service, address)
		} else {
			d.outcomes[service] = outcome{problem: "all addresses under [services] in cluster.toml are in use: add one, or share one through loadBalancerIP"}
		}
	}
}

// refusal says why a Service cannot have an address. Services share one if all of them name it.
func (p pool) refusal(service *corev1.Service, address netip.Addr) string {
	if !p.contains(address) {
		return fmt.Sprintf("its loadBalancerIP %.60q is not among the addresses under [services] in cluster.toml", service.Spec.LoadBalancerIP)
	}
	for _, other := range p.taken[address] {
		bothName := service.Spec.LoadBalancerIP != "" && other.Spec.LoadBalancerIP == service.Spec.LoadBalancerIP
		if clashing, _ := findClash(service, []*corev1.Service{other}); !bothName || clashing != nil || isLocal(service) || isLocal(other) {
			return fmt.Sprintf("the Service %s has %s: to share it, both need it as their loadBalancerIP, "+
				"different ports, and the externalTrafficPolicy Cluster", nameOf(other), address)
		}
	}
	return ""
}

func (p pool) firstFree() (netip.Addr, bool) {
	for _, r := range p.ranges {
		for address := r.First; r.Contains(address); address = address.Next() {
			if len(p.taken[address]) == 0 {
				return address, true
			}
		}
	}
	return netip.Addr{}, false
}

// standbyFor ranks nodes for an address. Its holder keeps it. Of two holders, as after a partition, the second is left
// out until it has let go. The hash spreads addresses over the nodes.
func standbyFor(address netip.Addr, nodes []*corev1.Node) []*corev1.Node {
	nodes = slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return node.Labels[clusterstate.AddOnsLabel] != "true" })
	isCordoned := func(node *corev1.Node) bool { return node.Spec.Unschedulable }
	if open := slices.DeleteFunc(slices.Clone(nodes), isCordoned); len(open) > 0 {
		nodes = open
	}
	holds := func(node *corev1.Node) bool {
		return slices.Contains(strings.Split(node.Annotations[clusterstate.HeldAnnotation], ","), address.String())
	}
	tier := func(node *corev1.Node) int {
		_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers] // Control planes have this label.
		switch {
		case holds(node):
			return 0
		case excluded:
			return 2
		}
		return 1
	}
	hash := func(node *corev1.Node) []byte {
		return new(sha256.Sum256([]byte(address.String() + " " + node.Name)))[:]
	}
	slices.SortFunc(nodes, func(a, b *corev1.Node) int {
		return cmp.Or(cmp.Compare(tier(a), tier(b)), bytes.Compare(hash(a), hash(b)))
	})
	// A new address goes to whichever node hears of it first, so control planes join in later if two workers stand by.
	if len(nodes) > 2 && tier(nodes[0]) == 1 && tier(nodes[1]) == 1 {
		nodes = slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return tier(node) == 2 })
	}
	if len(nodes) > 1 {
		nodes = append(nodes[:1:1], slices.DeleteFunc(nodes[1:], holds)...)
	}
	return nodes[:min(len(nodes), standbyNodes)]
}
