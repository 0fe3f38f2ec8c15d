package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/vishvananda/netlink"

	"imgbuild/pkg/nodeconfig"
)

// leasePatience is how long to wait for DHCP before deciding that there is none.
const leasePatience = 15 * time.Second

// site is the cluster's addressing.
type site struct {
	// endpoint is the zero address when the endpoint is a name.
	endpoint netip.Addr
	port     uint16
	pods     netip.Prefix
}

func parseSite(cluster nodeconfig.Cluster) (site, error) {
	host, portText, splitErr := net.SplitHostPort(cluster.Endpoint)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	pods, podsErr := netip.ParsePrefix(cluster.PodSubnet)
	endpoint, _ := netip.ParseAddr(host)
	return site{endpoint, uint16(port), pods}, errors.Join(splitErr, portErr, podsErr)
}

func (s site) family() int {
	if s.pods.Addr().Is4() {
		return netlink.FAMILY_V4
	}
	return netlink.FAMILY_V6
}

// link is a network interface that leads to other machines.
type link struct {
	netlink.Link
	addresses    []netip.Prefix
	defaultRoute bool
}

// usableLinks returns the links that have a carrier, without those of pods.
func usableLinks(s site) ([]link, error) {
	all, err := netlink.LinkList()
	if err != nil {
		return nil, fmt.Errorf("cannot list the network interfaces: %w", err)
	}
	var links []link
	for _, device := range all {
		attrs := device.Attrs()
		if attrs.Flags&net.FlagRunning == 0 || attrs.Flags&net.FlagLoopback != 0 || attrs.MasterIndex != 0 {
			continue
		}
		addresses, addressErr := netlink.AddrList(device, s.family())
		routes, routeErr := netlink.RouteList(device, s.family())
		if err := errors.Join(addressErr, routeErr); err != nil {
			return nil, fmt.Errorf("cannot read the addresses of %s: %w", attrs.Name, err)
		}
		usable := link{Link: device, defaultRoute: slices.ContainsFunc(routes, isDefaultRoute)}
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.IPNet.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
				usable.addresses = append(usable.addresses, prefix)
			}
		}
		if !slices.ContainsFunc(usable.addresses, func(p netip.Prefix) bool { return s.pods.Contains(p.Addr()) }) {
			links = append(links, usable)
		}
	}
	if len(links) == 0 {
		return nil, fmt.Errorf("no network interface has a link and is outside the pod subnet %s: check the cable", s.pods)
	}
	return links, nil
}

func isDefaultRoute(route netlink.Route) bool {
	return route.Dst == nil || route.Dst.IP.IsUnspecified()
}

// ownAddress returns the address to serve on when the endpoint is not ours to claim.
func ownAddress(ctx context.Context, s site) (netip.Addr, error) {
	var address netip.Addr
	err := retry(ctx, leasePatience, func() error {
		links, err := usableLinks(s)
		if err != nil {
			return err
		}
		if address = mainAddress(links); !address.IsValid() {
			return errors.New("this machine has no network address: check DHCP, or build the image with --address")
		}
		return nil
	})
	return address, err
}

func mainAddress(links []link) netip.Addr {
	var first netip.Addr
	for _, l := range links {
		switch {
		case len(l.addresses) == 0:
		case l.defaultRoute:
			return l.addresses[0].Addr()
		case !first.IsValid():
			first = l.addresses[0].Addr()
		}
	}
	return first
}
