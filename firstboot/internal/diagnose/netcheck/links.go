package netcheck

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"imgbuild/firstboot/internal/host/address"
	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/osimage/netconf"
)

// uplinks lists the interfaces that may lead to other machines.
func uplinks() []netlink.Link {
	links, _ := netlink.LinkList() // A list that changed meanwhile is good enough.
	return slices.DeleteFunc(slices.Clone(links), func(link netlink.Link) bool {
		attrs := link.Attrs()
		// A node in a container has a veth for a card. A pod's has another name.
		isCard := slices.Contains([]string{"device", "bond", "vlan"}, link.Type()) || strings.HasPrefix(attrs.Name, "eth")
		isUsersBridge := link.Type() == "bridge" && slices.ContainsFunc(links, func(port netlink.Link) bool {
			return port.Attrs().MasterIndex == attrs.Index && port.Type() != "veth"
		})
		return attrs.Flags&net.FlagLoopback != 0 || !isCard && !isUsersBridge || netconf.IsPassedOver(link)
	})
}

// Addresses returns the machine's own, without those of the pod network.
func Addresses() (own []netip.Addr) {
	for _, link := range uplinks() {
		held, _ := netlink.AddrList(link, netlink.FAMILY_ALL)
		for _, entry := range held {
			if address, _ := netip.AddrFromSlice(entry.IP); address.Unmap().IsGlobalUnicast() {
				own = append(own, address.Unmap())
			}
		}
	}
	return own
}

func checkLinks() diagnosis.Diagnosis { return diagnoseLinks(uplinks(), len(Addresses()) > 0) }

func diagnoseLinks(links []netlink.Link, hasAddress bool) diagnosis.Diagnosis {
	var plugged []string
	for _, link := range links {
		if address.HasCarrier(link) {
			plugged = append(plugged, link.Attrs().Name)
		}
	}
	switch {
	case len(links) == 0:
		return diagnosis.New(diagnosis.NoLink, "add the card's driver or firmware to the blueprint", "this machine has no network interface")
	case len(plugged) == 0:
		return address.WhyNoLink(links...)
	case !hasAddress:
		return diagnosis.New(diagnosis.NoAddress, "check the DHCP server and the port's VLAN, or give a static address",
			"there is a link on %s and no address", strings.Join(plugged, ", "))
	}
	return diagnosis.Diagnosis{}
}

// mtuRoute marks the route of LimitMTU, as in 'ip route show proto 75'. Package hostnet has the others.
const mtuRoute = 75

// LimitMTU keeps packets to and from one peer within a size, since TCP tells the other end what a
// route takes. With an MTU of 0 it takes that back, and reports whether there was any.
func LimitMTU(peer netip.Addr, mtu int) (changed bool, err error) {
	old, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Protocol: mtuRoute}, netlink.RT_FILTER_PROTOCOL)
	for _, route := range old {
		err = errors.Join(err, netlink.RouteDel(&route))
	}
	if err != nil || mtu == 0 {
		return len(old) > 0, err
	}
	ways, err := netlink.RouteGet(peer.AsSlice())
	if err == nil && len(ways) > 0 {
		route := netlink.Route{Dst: netlink.NewIPNet(peer.AsSlice()), Gw: ways[0].Gw, LinkIndex: ways[0].LinkIndex, MTU: mtu, Protocol: mtuRoute}
		if route.Gw == nil {
			route.Scope = netlink.SCOPE_LINK
		}
		err = netlink.RouteAdd(&route)
	}
	if err != nil {
		return false, fmt.Errorf("cannot add a route to %s with an MTU of %d: %w", peer, mtu, err)
	}
	return true, nil
}
