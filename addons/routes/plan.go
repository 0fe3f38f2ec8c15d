package routes

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"imgbuild/internal/sys/hostnet"
)

// plan is what one node should do about the others.
type plan struct {
	routes []hostnet.Route
	// distant are the nodes that only a router reaches.
	distant []node
}

// makePlan routes each range of the nodes by way of its node's address. foreign are the
// routes that the host has from elsewhere, and uplink is the link with self's address.
func makePlan(podSubnet netip.Prefix, self node, nodes []node, foreign []hostnet.Route, uplink int) plan {
	// A route that somebody else keeps for a range stands in for ours.
	routed := map[netip.Prefix]bool{}
	for _, route := range foreign {
		routed[route.To] = true
	}
	foreign = slices.DeleteFunc(slices.Clone(foreign), func(r hostnet.Route) bool { return within(r.To, podSubnet) })
	slices.SortFunc(foreign, byPreference(uplink))

	var p plan
	claimed := []netip.Prefix{self.pods}
	// A Node can name its own range when it registers, so the older claim wins.
	for _, peer := range slices.SortedFunc(slices.Values(nodes), byAge) {
		if peer.name == self.name || !peer.address.IsValid() || peer.address == self.address ||
			!within(peer.pods, podSubnet) || slices.ContainsFunc(claimed, peer.pods.Overlaps) {
			continue
		}
		claimed = append(claimed, peer.pods)
		if routed[peer.pods] {
			continue
		}
		// The routes tell what is on the link. The node's own prefix does not: it may be a
		// single address beside one from DHCP.
		i := slices.IndexFunc(foreign, func(r hostnet.Route) bool { return r.To.Contains(peer.address) })
		if i < 0 || foreign[i].Via.IsValid() {
			p.distant = append(p.distant, peer)
			continue
		}
		p.routes = append(p.routes, hostnet.Route{To: peer.pods, Via: peer.address, Link: foreign[i].Link})
	}
	// A node that has lost its own network knows nothing of where the others are.
	if !slices.ContainsFunc(foreign, func(r hostnet.Route) bool {
		return r.Link == uplink && r.To.Addr().Is4() == self.address.Is4() && !r.To.Addr().IsLinkLocalUnicast()
	}) {
		p.distant = nil
	}
	return p
}

// problem is the sentence for the operator, or "".
func (p plan) problem() string {
	if len(p.distant) == 0 {
		return ""
	}
	who := fmt.Sprintf("node %s (%s) is", p.distant[0].name, p.distant[0].address)
	if len(p.distant) > 1 {
		who = fmt.Sprintf("node %s (%s) and %d more are", p.distant[0].name, p.distant[0].address, len(p.distant)-1)
	}
	return who + ` not on this node's L2 network, so pods there are out of reach: set network.plugin = "none" in cluster.toml and bring a CNI plugin`
}

func within(inner, outer netip.Prefix) bool {
	return inner.Bits() >= outer.Bits() && outer.Contains(inner.Addr())
}

func byAge(a, b node) int {
	return cmp.Or(cmp.Compare(a.created, b.created), cmp.Compare(a.name, b.name))
}

// byPreference puts the longest prefix first, as the kernel does. Among equals it prefers
// a direct route, and then the uplink.
func byPreference(uplink int) func(a, b hostnet.Route) int {
	rank := func(r hostnet.Route) int {
		switch {
		case r.Via.IsValid():
			return 2
		case r.Link != uplink:
			return 1
		}
		return 0
	}
	return func(a, b hostnet.Route) int {
		return cmp.Or(cmp.Compare(b.To.Bits(), a.To.Bits()), cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Link, b.Link))
	}
}
