// Package hostnet is what the agent and the cluster's add-ons share of a node's network:
// its uplink, the routes that imgbuild owns, and the files that pass between them.
package hostnet

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

// Files of the node that add-ons mount, each with its folder.
const (
	// ProblemPath holds a sentence while pods on another node are out of reach.
	ProblemPath = "/run/imgbuild/network/problem"
	// UpstreamPath is the part of CoreDNS's config that names the node's name servers.
	UpstreamPath = "/run/imgbuild/dns/forward.conf"
)

// Bridge is the link of the built-in pod network.
const Bridge = "cni0"

// Uplink returns the link that holds the node's address, or nil while none does.
func Uplink(kernel *netlink.Handle, own netip.Addr) (*netlink.LinkAttrs, error) {
	addresses, err := kernel.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("cannot list this node's addresses: %w", err)
	}
	i := slices.IndexFunc(addresses, func(a netlink.Addr) bool { return toAddr(a.IP) == own })
	if i < 0 {
		return nil, nil
	}
	link, err := kernel.LinkByIndex(addresses[i].LinkIndex)
	if err != nil {
		return nil, fmt.Errorf("cannot read the link of %s: %w", own, err)
	}
	return link.Attrs(), nil
}

func toAddr(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}
