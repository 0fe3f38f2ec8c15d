package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"imgbuild/firstboot/internal/backoff"
)

const (
	// probeTime lets the kernel ask twice who has an address.
	probeTime = 1500 * time.Millisecond
	// holdInterval is how soon a lost address is noticed.
	holdInterval = 2 * time.Second
)

// placement is the endpoint as an address of one link.
type placement struct {
	link    netlink.Link
	address netip.Prefix
}

// claimAndHold gives this machine the endpoint's address, and gives it back whenever it
// is lost until ctx ends: a network manager drops the addresses that it did not add each
// time that it configures a link.
func claimAndHold(ctx context.Context, s site) error {
	var place placement
	errGuess := errors.New("no link is on the endpoint's network")
	err := retry(ctx, leasePatience, func() error {
		links, err := usableLinks(s)
		if err != nil {
			return err
		}
		var sure bool
		if place, sure = choosePlacement(links, s.endpoint); !sure {
			return errGuess
		}
		return nil
	})
	if err != nil && !errors.Is(err, errGuess) {
		return err
	}
	if err := place.claim(ctx); err != nil {
		return err
	}
	go place.hold(ctx)
	return nil
}

// choosePlacement picks among one or more links. It is sure when a link is on the
// endpoint's network; otherwise a DHCP lease may yet bring a better choice.
func choosePlacement(links []link, endpoint netip.Addr) (place placement, sure bool) {
	// An address without a network adds no route, and does not go when the lease goes.
	alone := netip.PrefixFrom(endpoint, endpoint.BitLen())
	for _, l := range links {
		if i := slices.IndexFunc(l.addresses, func(p netip.Prefix) bool { return p.Addr() == endpoint }); i >= 0 {
			return placement{l.Link, l.addresses[i]}, true
		}
	}
	for _, l := range links {
		if slices.ContainsFunc(l.addresses, func(p netip.Prefix) bool { return p.Contains(endpoint) }) {
			return placement{l.Link, alone}, true
		}
	}

	// Nothing tells the size of the endpoint's network, so take the usual one.
	usual := netip.PrefixFrom(endpoint, 24)
	if endpoint.Is6() {
		usual = netip.PrefixFrom(endpoint, 64)
	}
	if i := slices.IndexFunc(links, func(l link) bool { return len(l.addresses) == 0 }); i >= 0 {
		return placement{links[i].Link, usual}, false
	}
	if i := slices.IndexFunc(links, func(l link) bool { return l.defaultRoute }); i >= 0 {
		return placement{links[i].Link, alone}, false
	}
	return placement{links[0].Link, usual}, false
}

func (p placement) hold(ctx context.Context) {
	var reported string
	for backoff.Sleep(ctx, holdInterval) {
		if err := p.claim(ctx); err == nil {
			reported = ""
		} else if ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			slog.Warn("lost the cluster's endpoint", "cause", err)
		}
	}
}

// claim adds the address unless this machine has it, or another one does.
func (p placement) claim(ctx context.Context) error {
	ip := net.IP(p.address.Addr().AsSlice())
	if routes, err := netlink.RouteGet(ip); err == nil && len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL {
		return nil
	}
	name := p.link.Attrs().Name
	device, err := netlink.LinkByName(name) // a link that was made anew has another index
	if err != nil || device.Attrs().Flags&net.FlagRunning == 0 {
		return fmt.Errorf("%s has no link: check the cable", name)
	}
	owner, err := probe(ctx, device, ip)
	if err != nil {
		return fmt.Errorf("cannot ask who has %s on %s: %w", ip, name, err)
	}
	if owner != nil {
		return fmt.Errorf("another machine (%s) already has the cluster's endpoint %s: switch it off, or keep that address out of the DHCP pool", owner, ip)
	}
	address := &netlink.Addr{IPNet: &net.IPNet{IP: ip, Mask: net.CIDRMask(p.address.Bits(), len(ip)*8)}, Flags: unix.IFA_F_NODAD}
	if err := netlink.AddrAdd(device, address); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("cannot add the address %s to %s: %w", p.address, name, err)
	}
	return nil
}

// probe has the kernel look for ip, by ARP or neighbour discovery, and returns the
// hardware address that answered, if any.
func probe(ctx context.Context, device netlink.Link, ip net.IP) (net.HardwareAddr, error) {
	entry := netlink.Neigh{LinkIndex: device.Attrs().Index, IP: ip}
	_ = netlink.NeighDel(&entry) // an old answer proves nothing, and usually there is none
	question := entry
	question.Flags = netlink.NTF_USE
	if err := netlink.NeighSet(&question); err != nil {
		return nil, err
	}
	if !backoff.Sleep(ctx, probeTime) {
		return nil, ctx.Err()
	}
	neighbours, err := netlink.NeighList(entry.LinkIndex, netlink.FAMILY_ALL)
	if err != nil {
		return nil, err
	}
	for _, neighbour := range neighbours {
		if neighbour.IP.Equal(ip) && neighbour.State&(netlink.NUD_REACHABLE|netlink.NUD_STALE|netlink.NUD_DELAY|netlink.NUD_PROBE) != 0 {
			return neighbour.HardwareAddr, nil
		}
	}
	return nil, nil
}
