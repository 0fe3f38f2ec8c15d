package address

import (
	"cmp"
	"context"
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Holder keeps one address at a time, which may change. The zero value holds none.
type Holder struct {
	wanted netip.Prefix
	// added is false for an address that the machine already had, as from DHCP.
	added bool
	stop  func()
}

// Hold is the function of that name, but keeps the address until Drop or the next Hold of
// another one, whatever becomes of ctx. After an error the earlier address is still held.
func (h *Holder) Hold(ctx context.Context, address, pods netip.Prefix) error {
	if h.stop != nil && h.wanted.Addr() == address.Addr() {
		return nil
	}
	place, err := Place(ctx, address, pods)
	if err != nil {
		return err
	}
	added := !IsLocal(address.Addr())
	if err := place.Claim(ctx); err != nil {
		return err
	}
	if err := h.Drop(); err != nil {
		return err
	}
	*h = Holder{address, added, place.keepInBackground(ctx)}
	return nil
}

// Drop stops keeping the address, and removes it if Hold added it.
func (h *Holder) Drop() error {
	former := *h
	*h = Holder{}
	if former.stop != nil {
		former.stop()
	}
	if former.added {
		return Release(former.wanted.Addr())
	}
	return nil
}

// IsLocal reports whether this machine has the address now.
func IsLocal(address netip.Addr) bool {
	routes, err := netlink.RouteGet(address.AsSlice())
	return err == nil && len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
}

// Release takes an address off whichever link has it. Nothing may be keeping it. If it was
// the link's only way to its network, another address of that network takes over the size.
func Release(address netip.Addr) error {
	all, err := netlink.AddrList(nil, family(address))
	for _, held := range all {
		if !held.IP.Equal(address.AsSlice()) {
			continue
		}
		device := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: held.LinkIndex}}
		err = errors.Join(err, netlink.AddrDel(device, &netlink.Addr{IPNet: held.IPNet}))
		if heir, found := heirOf(held, all); found {
			heir.Mask = held.Mask
			err = errors.Join(err, netlink.AddrReplace(device, &netlink.Addr{IPNet: heir.IPNet, Flags: unix.IFA_F_NODAD}))
		}
	}
	return err
}

// heirOf finds an address that reaches its network only through the one that goes.
func heirOf(gone netlink.Addr, all []netlink.Addr) (heir netlink.Addr, found bool) {
	for _, other := range all {
		if other.LinkIndex != gone.LinkIndex || other.IP.Equal(gone.IP) || !gone.Contains(other.IP) {
			continue
		}
		if ones, bits := other.Mask.Size(); ones < bits {
			return netlink.Addr{}, false
		}
		heir, found = other, true
	}
	return heir, found
}

// MainLink follows the machine's main address. The link is chosen once, so that a loose cable
// does not move a control plane. A new lease does.
type MainLink struct {
	address netip.Addr
	index   int
}

// MainAddress returns the link's address. The arguments are those of Main.
func (m *MainLink) MainAddress(ctx context.Context, pods, within netip.Prefix) (_ netip.Addr, err error) {
	if m.address.IsValid() {
		if !IsLocal(m.address) {
			m.address = cmp.Or(OnLink(m.index, pods, within), m.address)
		}
		return m.address, nil
	}
	if m.address, err = Main(ctx, pods, within); err != nil {
		return m.address, err
	}
	if link, err := LinkWith(m.address); err == nil {
		m.index = link.Index
	}
	return m.address, nil
}
