package hostnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Owner is the protocol number that marks a route, as in 'ip route show proto 73'.
type Owner netlink.RouteProtocol

// No well-known routing daemon or CNI plugin uses these numbers.
const (
	// PodRoutes lead to other nodes' pod ranges. imgbuild-routes keeps them.
	PodRoutes Owner = 73
	// ServiceRoute leads to the service range. The agent keeps it.
	ServiceRoute Owner = 74
)

// metric is behind the defaults of both families, so anybody else's route to the same
// range can be added, and wins.
const metric = 4096

// Route is a unicast route of the main table.
type Route struct {
	To netip.Prefix
	// Via is the zero value where To is on the link itself.
	Via  netip.Addr
	Link int
}

// Table is the main routing table at one moment, by owner.
type Table map[Owner][]Route

// ReadTable reads the routes of both families.
func ReadTable(kernel *netlink.Handle) (Table, error) {
	routes, err := kernel.RouteList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("cannot list this node's routes: %w", err)
	}
	table := Table{}
	for _, route := range routes {
		if route.Type != unix.RTN_UNICAST || route.Dst == nil {
			continue
		}
		if len(route.MultiPath) > 0 {
			route.Gw, route.LinkIndex = route.MultiPath[0].Gw, route.MultiPath[0].LinkIndex
		}
		bits, _ := route.Dst.Mask.Size()
		owner := Owner(route.Protocol)
		table[owner] = append(table[owner], Route{netip.PrefixFrom(toAddr(route.Dst.IP), bits), toAddr(route.Gw), route.LinkIndex})
	}
	return table, nil
}

// Foreign returns the routes that are not imgbuild's.
func (t Table) Foreign() (routes []Route) {
	for owner, owned := range t {
		if owner != PodRoutes && owner != ServiceRoute {
			routes = append(routes, owned...)
		}
	}
	return routes
}

// Keep makes wanted the owner's only routes, and returns what that took. One route that
// fails does not hold up the others.
func (t Table) Keep(kernel *netlink.Handle, owner Owner, wanted []Route) (added, removed []Route, err error) {
	missing := make(map[Route]bool, len(wanted))
	for _, route := range wanted {
		missing[route] = true
	}
	for _, route := range t[owner] {
		if missing[route] {
			delete(missing, route)
		} else if failure := kernel.RouteDel(route.request(owner)); failure == nil {
			removed = append(removed, route)
		} else if !errors.Is(failure, unix.ESRCH) {
			err = fmt.Errorf("cannot remove the route to %s: %w", route.To, failure)
		}
	}
	for _, route := range wanted {
		if !missing[route] {
			continue
		}
		// Never RouteReplace, which would take over a route of any owner.
		if failure := kernel.RouteAdd(route.request(owner)); failure == nil {
			added = append(added, route)
		} else {
			err = fmt.Errorf("cannot add the route to %s: %w", route.To, failure)
		}
	}
	return added, removed, err
}

func (r Route) request(owner Owner) *netlink.Route {
	route := &netlink.Route{
		Dst:       &net.IPNet{IP: r.To.Addr().AsSlice(), Mask: net.CIDRMask(r.To.Bits(), r.To.Addr().BitLen())},
		Gw:        r.Via.AsSlice(),
		LinkIndex: r.Link,
		Protocol:  netlink.RouteProtocol(owner),
		Priority:  metric,
	}
	if !r.Via.IsValid() {
		route.Scope = netlink.SCOPE_LINK
	}
	return route
}
