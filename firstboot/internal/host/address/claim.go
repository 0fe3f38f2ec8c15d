// Package address gives this machine a fixed address beside any that DHCP gives it.
package address

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/text/problem"
)

const (
	// probeTime lets the kernel ask twice who has an address.
	probeTime = 1500 * time.Millisecond
	// holdInterval is how soon a lost address is noticed.
	holdInterval = 2 * time.Second
)

// TakenError means that another machine answers for an address.
type TakenError struct {
	Address netip.Addr
	Owner   net.HardwareAddr
}

func (e *TakenError) Error() string {
	return fmt.Sprintf("another machine (%s) already has the address %s: switch it off, or keep that address out of the DHCP pool", e.Owner, e.Address)
}

// Placement is an address on one link.
type Placement struct {
	link    netlink.Link
	address netip.Prefix
}

// Link returns the interface's name.
func (p Placement) Link() string { return p.link.Attrs().Name }

// Hold gives this machine an address, unless another one has it, and returns. Until ctx ends
// it adds the address again whenever it is lost: a network manager drops the addresses that
// it did not add each time that it configures a link. The address stays after that.
//
// A single-address prefix means that the size of the network is unknown. Links with an
// address among pods are passed over; pods may be the zero prefix.
func Hold(ctx context.Context, address, pods netip.Prefix) error {
	place, err := Place(ctx, address, pods)
	if err == nil {
		err = place.Claim(ctx)
	}
	if err == nil {
		go place.Keep(ctx)
	}
	return err
}

// Place chooses the link for an address. It gives DHCP a little time to show the right one.
func Place(ctx context.Context, address, pods netip.Prefix) (Placement, error) {
	var place Placement
	errGuess := errors.New("no link is on the address's network")
	err := backoff.Poll(ctx, leaseTimeout, func() error {
		links, err := usableLinks(address.Addr(), pods)
		if err != nil {
			return err
		}
		var sure bool
		place, sure = choosePlacement(links, address)
		if !sure {
			return errGuess
		}
		return nil
	})
	if err != nil && !errors.Is(err, errGuess) {
		return Placement{}, err
	}
	return place, nil
}

// choosePlacement picks among one or more links. It is sure when a link is on the
// address's network; otherwise a DHCP lease may yet bring a better choice.
func choosePlacement(links []link, wanted netip.Prefix) (place Placement, sure bool) {
	address := wanted.Addr()
	// An address without a network adds no route, and does not go when the lease goes.
	alone := netip.PrefixFrom(address, address.BitLen())
	for _, l := range links {
		if i := slices.IndexFunc(l.addresses, func(p netip.Prefix) bool { return p.Addr() == address }); i >= 0 {
			return Placement{l.Link, l.addresses[i]}, true
		}
	}
	for _, l := range links {
		if slices.ContainsFunc(l.addresses, func(p netip.Prefix) bool { return p.Contains(address) }) {
			return Placement{l.Link, alone}, true
		}
	}

	// Where nothing tells the size of the network, take the usual one.
	sized := netip.PrefixFrom(address, 24)
	if address.Is6() {
		sized = netip.PrefixFrom(address, 64)
	}
	if !wanted.IsSingleIP() {
		sized, alone = wanted, wanted
	}
	if i := slices.IndexFunc(links, func(l link) bool { return len(l.addresses) == 0 }); i >= 0 {
		return Placement{links[i].Link, sized}, false
	}
	if i := slices.IndexFunc(links, func(l link) bool { return l.defaultRoute }); i >= 0 {
		return Placement{links[i].Link, alone}, false
	}
	return Placement{links[0].Link, sized}, false
}

// Keep claims the address whenever it is lost, and returns when ctx ends.
func (p Placement) Keep(ctx context.Context) {
	var reported string
	for backoff.Sleep(ctx, holdInterval) {
		if err := p.Claim(ctx); err == nil {
			reported = ""
		} else if ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			slog.Warn("lost an address", "address", p.address.Addr(), "cause", err)
		}
	}
}

// keepInBackground outlasts ctx.
func (p Placement) keepInBackground(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var keeping sync.WaitGroup
	keeping.Go(func() { p.Keep(ctx) })
	return func() { cancel(); keeping.Wait() }
}

// Claim adds the address unless this machine has it, or another one does.
func (p Placement) Claim(ctx context.Context) error {
	ip := net.IP(p.address.Addr().AsSlice())
	if IsLocal(p.address.Addr()) {
		return nil
	}
	name := p.Link()
	device, err := netlink.LinkByName(name) // a link that was made anew has another index
	if err != nil {
		return problem.Errorf("the network interface %s is gone (%w)", name, err).WithRemedy("see 'journalctl -k'")
	}
	if !HasCarrier(device) {
		return errNoLink(device)
	}
	owner, err := probe(ctx, device, ip)
	if err != nil {
		return fmt.Errorf("cannot ask who has %s on %s: %w", ip, name, err)
	}
	if owner != nil {
		return &TakenError{p.address.Addr(), owner}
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
