package address

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

// leaseTimeout is how long to wait for DHCP before deciding that there is none.
const leaseTimeout = 15 * time.Second

func family(address netip.Addr) int {
	if address.Is4() {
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

// usableLinks returns the links that have a carrier, without those of pods, and their
// addresses of the same family as like.
func usableLinks(like netip.Addr, pods netip.Prefix) ([]link, error) {
	all, err := netlink.LinkList()
	if err != nil {
		return nil, fmt.Errorf("cannot list the network interfaces: %w", err)
	}
	var links []link
	var unplugged []netlink.Link
	for _, device := range all {
		attrs := device.Attrs()
		if attrs.Flags&net.FlagLoopback != 0 || attrs.MasterIndex != 0 || netconf.IsPassedOver(device) {
			continue
		}
		if !HasCarrier(device) {
			unplugged = append(unplugged, device)
			continue
		}
		addresses, addressErr := netlink.AddrList(device, family(like))
		routes, routeErr := netlink.RouteList(device, family(like))
		if err := errors.Join(addressErr, routeErr); err != nil {
			return nil, fmt.Errorf("cannot read the addresses of %s: %w", attrs.Name, err)
		}
		usable := link{Link: device, defaultRoute: slices.ContainsFunc(routes, isDefaultRoute)}
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.IPNet.String()); err == nil && prefix.Addr().IsGlobalUnicast() && !isFloating(address) {
				usable.addresses = append(usable.addresses, prefix)
			}
		}
		if !slices.ContainsFunc(usable.addresses, func(p netip.Prefix) bool { return pods.Contains(p.Addr()) }) {
			links = append(links, usable)
		}
	}

	if len(links) == 0 && len(unplugged) > 0 {
		return nil, errNoLink(unplugged...)
	}
	if len(links) == 0 {
		return nil, problem.Errorf("no network interface is outside the pod subnet %s", pods).
			WithRemedy("check the card's driver, and the address that it got")
	}
	return links, nil
}

func isDefaultRoute(route netlink.Route) bool {
	return route.Dst == nil || route.Dst.IP.IsUnspecified()
}

// Main returns the machine's main address of the same family as pods, and within that range
// unless it is the zero prefix.
func Main(ctx context.Context, pods, within netip.Prefix) (netip.Addr, error) {
	var address netip.Addr
	err := backoff.Poll(ctx, leaseTimeout, func() error {
		links, err := usableLinks(pods.Addr(), pods)
		if err != nil {
			return err
		}
		if within.IsValid() {
			for i := range links {
				links[i].addresses = slices.DeleteFunc(links[i].addresses, func(p netip.Prefix) bool { return !within.Contains(p.Addr()) })
			}
		}
		address = mainAddress(links)
		if !address.IsValid() && within.IsValid() {
			return problem.Errorf("this machine has no address in %s, its node_cidr", within).WithRemedy("check that network's cable and DHCP server")
		} else if !address.IsValid() {
			return problem.New("this machine has no network address", "check DHCP, or build the image with --address")
		}
		return nil
	})
	return address, err
}

// OnLink is Main for the link with that index. It does not wait, and returns the zero value if there is none.
func OnLink(index int, pods, within netip.Prefix) netip.Addr {
	links, _ := usableLinks(pods.Addr(), pods)
	for _, l := range links {
		for _, held := range l.addresses {
			if l.Attrs().Index == index && (!within.IsValid() || within.Contains(held.Addr())) {
				return held.Addr()
			}
		}
	}
	return netip.Addr{}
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

// LinkWith returns the interface that has an address.
func LinkWith(address netip.Addr) (*net.Interface, error) {
	all, err := netlink.AddrList(nil, family(address))
	for _, held := range all {
		if held.IP.Equal(address.AsSlice()) {
			return net.InterfaceByIndex(held.LinkIndex)
		}
	}
	return nil, errors.Join(fmt.Errorf("no interface has %s", address), err)
}

// HasCarrier goes by the driver's word. The flag "running" follows it only when the kernel has had the time.
func HasCarrier(device netlink.Link) bool {
	return device.Attrs().RawFlags&(unix.IFF_LOWER_UP|unix.IFF_RUNNING) != 0
}

// WhyNoLink explains interfaces that have no carrier. Only one that is up can tell anything about its cable.
func WhyNoLink(devices ...netlink.Link) diagnosis.Diagnosis {
	var up, down []string
	for _, device := range devices {
		if attrs := device.Attrs(); attrs.Flags&net.FlagUp != 0 {
			up = append(up, attrs.Name)
		} else {
			down = append(down, attrs.Name)
		}
	}
	if slices.ContainsFunc(devices, netconf.IsWireless) && fileio.Exists(netconf.WiFiFile) {
		return diagnosis.New(diagnosis.NoLink, "check wifi_ssid, wifi_password and the signal, and see 'journalctl -t wpa_supplicant'", "this machine has not joined its wireless network")
	}
	if len(up) > 0 {
		return diagnosis.New(diagnosis.NoLink, "check the cable and the switch", "there is no link on %s", strings.Join(up, ", "))
	}
	const remedy = "wait if the machine is short of CPU, and otherwise check its network settings"
	return diagnosis.New(diagnosis.NoLink, remedy, "the system has not brought up %s yet", strings.Join(down, ", "))
}

func errNoLink(devices ...netlink.Link) error {
	why := WhyNoLink(devices...)
	return errors.New(why.Cause + ": " + why.Remedy)
}
