package lab

import (
	"fmt"
	"io"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/vm"
	"imgbuild/pkg/internal/vm/libvirt"
	"imgbuild/pkg/nodeconfig"
)

// A lab is one of the networks 192.168.200.0/24 to 192.168.249.0/24. The host is .1 in it.
const (
	firstSubnet, subnets = 200, 50

	// endpointHost is also the address of a lone control plane.
	endpointHost = 10
	workerHosts  = 20
)

// machinePlan is a machine's fixed place in a lab.
type machinePlan struct {
	vm.Spec
	role nodeconfig.Role
}

func (l *Lab) machinePlan(role nodeconfig.Role, number int) machinePlan {
	name, host := fmt.Sprint("worker-", number), workerHosts+number
	if role == nodeconfig.ControlPlane {
		name, host = fmt.Sprint("cp-", number), endpointHost+number
		if l.state.ControlPlanes == 1 {
			host = endpointHost
		}
	}
	id := l.owner.ID
	return machinePlan{role: role, Spec: vm.Spec{
		Name: name, Size: l.state.sizeOf(role), Image: l.state.Copies[role],
		MAC: fmt.Sprintf("52:54:%s:%s:%s:%02x", id[0:2], id[2:4], id[4:6], host), Address: l.address(host),
	}}
}

func (l *Lab) address(host int) netip.Addr {
	if !l.state.Subnet.IsValid() {
		return netip.Addr{}
	}
	return vm.Host(l.state.Subnet, byte(host))
}

// plans lists the control planes, and then that many workers.
func (l *Lab) plans(workers int) (plans []machinePlan) {
	for i := range l.state.ControlPlanes {
		plans = append(plans, l.machinePlan(nodeconfig.ControlPlane, i+1))
	}
	for i := range workers {
		plans = append(plans, l.machinePlan(nodeconfig.Worker, i+1))
	}
	return plans
}

func (l *Lab) wanted() []machinePlan { return l.plans(l.state.Workers) }

// chooseSubnet stores the lab with one that no route of the host, no libvirt network and no other lab has.
func (l *Lab) chooseSubnet() error {
	home, err := Home()
	if err != nil {
		return err
	}
	unlock, err := lockHome(home)
	if err != nil {
		return err
	}
	defer unlock()
	taken, err := l.takenSubnets()
	if err != nil {
		return err
	}
	var start int // Other users' labs are unknown, and most likely start elsewhere.
	_, _ = fmt.Sscanf(l.owner.ID[:4], "%x", &start)
	for i := range subnets {
		subnet := netip.PrefixFrom(netip.AddrFrom4([4]byte{192, 168, byte(firstSubnet + (start+i)%subnets), 0}), 24)
		if !slices.ContainsFunc(taken, subnet.Overlaps) {
			l.state.Subnet = subnet
			return l.save()
		}
	}
	return problem.New("every network from 192.168.200.0/24 to 192.168.249.0/24 is in use or routed elsewhere", "take a lab down, or leave the VPN")
}

func (l *Lab) takenSubnets() (taken []netip.Prefix, err error) {
	if l.state.Provider == QEMU {
		return nil, nil // The host is not on its LAN.
	}
	if host, ok := l.provider.(*libvirt.Host); ok {
		taken, err = host.Subnets()
	}
	routes, _ := netlink.RouteList(nil, netlink.FAMILY_V4) // A list that changed meanwhile is good enough.
	for _, route := range routes {
		if prefix, err := netip.ParsePrefix(route.Dst.String()); err == nil && prefix.Bits() >= 16 {
			taken = append(taken, prefix)
		}
	}
	names, _ := Names()
	for _, name := range names {
		if other, err := Named(name, io.Discard); err == nil && other.load() == nil && other.state.Provider != QEMU {
			taken = append(taken, other.state.Subnet)
		}
	}
	return taken, err
}
