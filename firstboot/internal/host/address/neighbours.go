package address

import (
	"context"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Answers reports whether another machine on one of this one's networks has the address now.
func Answers(ctx context.Context, address netip.Addr) bool {
	routes, err := netlink.RouteGet(address.AsSlice())
	if address.IsLinkLocalUnicast() { // Only the route through it tells its link.
		routes, err = netlink.RouteListFiltered(family(address), &netlink.Route{Gw: address.AsSlice()}, netlink.RT_FILTER_GW)
	} else if len(routes) > 0 && (routes[0].Gw != nil || routes[0].Type == unix.RTN_LOCAL) {
		return false
	}
	if err != nil || len(routes) == 0 {
		return false
	}
	owner, _ := probe(ctx, &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: routes[0].LinkIndex}}, address.AsSlice())
	return owner != nil
}

// Neighbours returns a few machines outside pods that this one has lately heard from.
func Neighbours(pods netip.Prefix) (found []netip.Addr) {
	const few = 3
	entries, _ := netlink.NeighList(0, family(pods.Addr())) // Then there are none to go by.
	for _, entry := range entries {
		address, _ := netip.AddrFromSlice(entry.IP)
		if address = address.Unmap(); entry.State&netlink.NUD_REACHABLE != 0 && address.IsGlobalUnicast() && !pods.Contains(address) {
			found = append(found, address)
		}
	}
	return found[:min(len(found), few)]
}
