package libvirt

import (
	"context"
	"errors"
	"net"
	"net/netip"

	golibvirt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/vm"
)

// The addresses that a lab's network leases to other machines, such as those of a pool.
const firstGuest, lastGuest = 100, 250

func (h *Host) checkNetwork() error {
	if h.settings.Network == "" {
		return nil
	}
	network, err := h.daemon.NetworkLookupByName(h.settings.Network)
	if err != nil {
		return problem.Errorf("libvirt has no network %q (%w)", h.settings.Network, err).WithRemedy("name one from 'virsh net-list'")
	}
	active, err := h.daemon.NetworkIsActive(network)
	if err == nil && active == 0 {
		err = problem.Errorf("libvirt's network %q is not active", network.Name).WithRemedy("run 'virsh net-start' on it")
	}
	return err
}

// Subnets returns the subnets of all networks, active or not.
func (h *Host) Subnets() (subnets []netip.Prefix, err error) {
	networks, _, err := h.daemon.ConnectListAllNetworks(1, 0)
	for _, network := range networks {
		var description libvirtxml.Network
		if text, err := h.daemon.NetworkGetXMLDesc(network, 0); err != nil || description.Unmarshal(text) != nil {
			continue // It has just been removed.
		}
		for _, ip := range description.IPs {
			bits := int(ip.Prefix)
			if ip.Netmask != "" {
				bits, _ = net.IPMask(net.ParseIP(ip.Netmask).To4()).Size()
			}
			if address, err := netip.ParseAddr(ip.Address); err == nil && bits > 0 {
				subnets = append(subnets, netip.PrefixFrom(address, bits))
			}
		}
	}
	return subnets, err
}

// Connect makes and starts the owner's own network: a /24 behind NAT, with a fixed lease for each spec.
func (h *Host) Connect(_ context.Context, subnet netip.Prefix, machines []vm.Spec) error {
	network, err := h.daemon.NetworkLookupByName(h.owner.String())
	if is(err, golibvirt.ErrNoNetwork) {
		host := func(number byte) string { return vm.Host(subnet, number).String() }
		leases := &libvirtxml.NetworkDHCP{Ranges: []libvirtxml.NetworkDHCPRange{{Start: host(firstGuest), End: host(lastGuest)}}}
		for _, spec := range machines {
			leases.Hosts = append(leases.Hosts, libvirtxml.NetworkDHCPHost{MAC: spec.MAC, IP: spec.Address.String()})
		}
		network, err = define(&libvirtxml.Network{
			Name:    h.owner.String(),
			Forward: &libvirtxml.NetworkForward{Mode: "nat"},
			Bridge:  &libvirtxml.NetworkBridge{Name: "imglab" + h.owner.ID, STP: "off"},
			IPs:     []libvirtxml.NetworkIP{{Address: host(1), Netmask: "255.255.255.0", DHCP: leases}},
		}, h.daemon.NetworkDefineXML)
	}
	if err != nil {
		return err
	}
	if active, err := h.daemon.NetworkIsActive(network); err != nil || active == 1 {
		return err
	}
	if err := h.daemon.NetworkCreate(network); err != nil {
		return problem.Errorf("libvirt cannot start the lab's network (%w)", err).WithRemedy("see that dnsmasq and iptables are installed on its host")
	}
	return nil
}

// Reach returns where this host finds a port of a machine.
func (*Host) Reach(at netip.AddrPort) netip.AddrPort { return at }

func (h *Host) destroyNetwork() error {
	network, err := h.daemon.NetworkLookupByName(h.owner.String())
	if err != nil {
		return unlessSo(err)
	}
	return errors.Join(unlessSo(h.daemon.NetworkDestroy(network)), unlessSo(h.daemon.NetworkUndefine(network)))
}
