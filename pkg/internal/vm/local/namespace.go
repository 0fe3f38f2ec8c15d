package local

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"imgbuild/internal/sys/netns"
	"imgbuild/internal/sys/nsnode"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/internal/vm"
)

const (
	// lanName is in the tag of the process that keeps the LAN. No node can have it.
	lanName = "_lan"
	// nodeMemoryMiB is about what an idle node takes, averaged over the roles. None has a limit.
	nodeMemoryMiB = 512
)

// namespaces runs nodes on a LAN that only this host can reach.
type namespaces struct{ owner vm.Owner }

// Namespaces returns a host of nodes in namespaces, which are kept in dir.
func Namespaces(owner vm.Owner, dir string) *Host {
	return &Host{owner, dir, namespaces{owner}}
}

func (namespaces) check() error {
	if err := nsnode.CheckHost(); err != nil {
		return problem.Errorf("%w", err).WithRemedy("run this with sudo on a Linux host, or use --provider=qemu")
	}
	return nil
}

func (namespaces) footprint(vm.Size) vm.Size              { return vm.Size{MemoryMiB: nodeMemoryMiB} }
func (namespaces) reach(at netip.AddrPort) netip.AddrPort { return at }
func (n namespaces) uplinkName() string                   { return "imglab" + n.owner.ID }

// lanKeeper returns the ID of the process that keeps the LAN, or 0.
func lanKeeper(owner vm.Owner) int {
	processes := findProcesses(owner)
	if i := slices.IndexFunc(processes, func(p process) bool { return p.Name == lanName }); i >= 0 {
		return processes[i].pid
	}
	return 0
}

func (n namespaces) connect(subnet netip.Prefix) error {
	if lanKeeper(n.owner) == 0 {
		// Nodes that have outlived their LAN's keeper are on a bridge that nothing can find again.
		err := errors.Join(endProcesses(context.Background(), n.owner, func(string) bool { return true }), n.disconnect())
		if err == nil {
			err = startKeeper(n.owner.Tag(vm.Machine{Name: lanName}), duty{})
		}
		if err != nil {
			return err
		}
	}
	lan, err := openLAN(lanKeeper(n.owner))
	if err != nil {
		return err
	}
	defer lan.Close()
	return lan.Uplink(n.uplinkName(), netip.PrefixFrom(vm.Host(subnet, 1), subnet.Bits()))
}

func openLAN(keeper int) (*netns.LAN, error) {
	ns, err := netns.OfProcess(keeper)
	if err != nil {
		return nil, err
	}
	return netns.OpenLAN(ns)
}

func (n namespaces) disconnect() error {
	nsnode.Tidy()
	if link, err := netlink.LinkByName(n.uplinkName()); err == nil {
		return netlink.LinkDel(link)
	}
	return nil
}

// install merges the two configs, which on a real machine the initramfs does.
func (namespaces) install(_ context.Context, dir string, r record, outside []byte) error {
	_, embedded, readErr := image.Read(r.Image.Path)
	below, belowErr := ignition.Decode(embedded)
	above, aboveErr := ignition.Decode(outside)
	merged, err := ignition.Encode(ignition.Merge(below, above))
	if err := errors.Join(readErr, belowErr, aboveErr, err); err != nil {
		return err
	}
	return nsnode.Machine{Dir: dir}.Wipe(merged)
}

func (n namespaces) start(_ context.Context, dir string, r record, tag string) error {
	mac, err := net.ParseMAC(r.MAC)
	if err != nil {
		return err
	}
	return startKeeper(tag, duty{LANKeeper: lanKeeper(n.owner), ISO: r.Image.Path,
		Machine: nsnode.Machine{Dir: dir, Hardware: nsnode.Hardware{MAC: mac, DMI: r.DMI}}})
}
