package address

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"imgbuild/internal/osimage/netconf"
)

// Set holds further addresses while a site is renumbered. The zero value holds none.
type Set struct{ stops map[netip.Addr]func() }

// Hold keeps exactly the wanted addresses until the next Hold, on the link that has own unless another is on their
// network. Of those that are no longer wanted, it leaves own and spared on the machine.
func (s *Set) Hold(ctx context.Context, wanted []netip.Prefix, pods netip.Prefix, own, spared netip.Addr) (err error) {
	for held, stop := range s.stops {
		if slices.ContainsFunc(wanted, func(p netip.Prefix) bool { return p.Addr() == held }) {
			continue
		}
		stop()
		delete(s.stops, held)
		if held != own && held != spared {
			err = errors.Join(err, Abandon(held))
		}
	}
	// Those that know the size of their network go first, and tell it to the others.
	for _, prefix := range slices.SortedStableFunc(slices.Values(wanted), func(a, b netip.Prefix) int { return a.Bits() - b.Bits() }) {
		if s.stops[prefix.Addr()] == nil {
			err = errors.Join(err, s.add(ctx, prefix, pods, own))
		}
	}
	return err
}

func (s *Set) add(ctx context.Context, wanted, pods netip.Prefix, own netip.Addr) error {
	links, err := usableLinks(wanted.Addr(), pods)
	if err != nil {
		return err
	}
	place, sure := choosePlacement(links, wanted)
	hasOwn := func(l link) bool {
		return slices.ContainsFunc(l.addresses, func(p netip.Prefix) bool { return p.Addr() == own })
	}
	if i := slices.IndexFunc(links, hasOwn); !sure && i >= 0 {
		place, _ = choosePlacement([]link{{Link: links[i].Link}}, wanted)
	}
	if err := place.Claim(ctx); err != nil {
		return err
	}
	if s.stops == nil {
		s.stops = map[netip.Addr]func(){}
	}
	s.stops[wanted.Addr()] = place.keepInBackground(ctx)
	return nil
}

// Abandon is Release for an address that may be a lease, or in the network's files. Those stay.
func Abandon(address netip.Addr) error {
	all, err := netlink.AddrList(nil, family(address))
	isFixed := func(held netlink.Addr) bool {
		return held.IP.Equal(address.AsSlice()) && held.Flags&unix.IFA_F_PERMANENT != 0
	}
	if err != nil || !slices.ContainsFunc(all, isFixed) || netconf.FileWithAddress("/", address) != "" {
		return err
	}
	return Release(address)
}
