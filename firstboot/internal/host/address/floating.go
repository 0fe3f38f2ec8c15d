package address

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/text/problem"
)

const (
	// floatingLifetime has the kernel drop the address of an agent that has stopped, and outlasts a restart.
	floatingLifetime = 60
	// announceInterval is for neighbours that have missed the move, as across a partition.
	announceInterval = 10 * time.Second
)

// Floating is an address that several machines stand by for, and one holds.
type Floating struct {
	Address netip.Addr
	// Pods is as for Hold.
	Pods netip.Prefix

	silences  int
	announced time.Time
}

// Step takes a moment, and reports whether this machine holds the address. It takes the address after rank + 2 questions
// in a row that nobody has answered, so two machines of different ranks do not take it at once.
func (f *Floating) Step(ctx context.Context, rank int) (held bool, err error) {
	silences := f.silences
	f.silences = 0
	links, err := usableLinks(f.Address, f.Pods)
	if err != nil {
		return false, err
	}
	place, _ := choosePlacement(links, netip.PrefixFrom(f.Address, f.Address.BitLen()))
	ip := net.IP(f.Address.AsSlice())
	if _, held = f.find(); held {
		defer backoff.Sleep(ctx, probeTime)
	} else {
		if IsLocal(f.Address) {
			return false, problem.Errorf("%s is this machine's own address", f.Address).WithRemedy("take it off the list under [services] in cluster.toml")
		}
		owner, err := probe(ctx, place.link, ip)
		if err != nil || owner != nil {
			return false, err
		}
		if silences <= rank {
			f.silences = silences + 1
			return false, nil
		}
		f.announced = time.Time{}
	}
	// An address that is not preferred is never the source of this machine's own traffic.
	entry := &netlink.Addr{IPNet: netlink.NewIPNet(ip), Flags: unix.IFA_F_NODAD, ValidLft: floatingLifetime, PreferedLft: 0}
	if err := netlink.AddrReplace(place.link, entry); err != nil {
		return false, fmt.Errorf("cannot add the address %s to %s: %w", f.Address, place.Link(), err)
	}
	if time.Since(f.announced) < announceInterval {
		return true, nil
	}
	f.announced = time.Now()
	return true, announce(place.link.Attrs(), f.Address)
}

// Release gives the address up, if Step has taken it.
func (f *Floating) Release() error {
	entry, held := f.find()
	if !held {
		return nil
	}
	return netlink.AddrDel(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: entry.LinkIndex}}, &netlink.Addr{IPNet: entry.IPNet})
}

func (f *Floating) find() (netlink.Addr, bool) {
	all, _ := netlink.AddrList(nil, family(f.Address)) // A list that changed meanwhile is good enough.
	if i := slices.IndexFunc(all, func(a netlink.Addr) bool { return a.IP.Equal(f.Address.AsSlice()) && isFloating(a) }); i >= 0 {
		return all[i], true
	}
	return netlink.Addr{}, false
}

// isFloating tells an address that Step has added.
func isFloating(a netlink.Addr) bool {
	ones, bits := a.Mask.Size()
	return ones == bits && a.Flags&unix.IFA_F_DEPRECATED != 0 && a.ValidLft <= floatingLifetime
}
