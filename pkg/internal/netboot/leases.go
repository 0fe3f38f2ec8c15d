package netboot

import (
	"fmt"
	"net/netip"

	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/netboot/installs"
	"imgbuild/pkg/internal/netboot/pxe"
)

// newLeases returns nil unless the options ask for leases.
func newLeases(options Options, link pxe.Link) (*pxe.Leases, error) {
	if options.LeaseRange == "" {
		return nil, nil
	}
	var problems problem.List
	report := func(flag string, err error) {
		if err != nil {
			problems.Add(problem.At("", 0, flag, err))
		}
	}
	ip := func(flag, text string) netip.Addr {
		normal, err := netconf.IP(text)
		address, _ := netip.ParseAddr(normal)
		if err == nil && !address.Is4() {
			err = problem.New(fmt.Sprintf("%s is no IPv4 address", address), "give one, as the leases are of IPv4")
		}
		report(flag, err)
		return address
	}
	leases := &pxe.Leases{Subnet: link.Address}
	var err error
	leases.First, leases.Last, err = pxe.ParseRange(options.LeaseRange, link.Address)
	report("--dhcp-range", err)
	if options.LeaseGateway != "" {
		leases.Gateway = ip("--dhcp-gateway", options.LeaseGateway)
		if leases.Gateway.Is4() && !link.Address.Contains(leases.Gateway) {
			report("--dhcp-gateway",
				problem.New(fmt.Sprintf("%s is outside %s", leases.Gateway, link.Address.Masked()), "give a router in the interface's network"))
		}
	}
	for _, text := range options.LeaseDNS {
		leases.DNS = append(leases.DNS, ip("--dhcp-dns", text))
	}
	return leases, problems.Err()
}

func (s *server) restoreLeases() error {
	if s.leases == nil {
		return nil
	}
	held, err := s.fleet.Leases()
	s.leases.Restore(held)
	s.leases.Save = s.fleet.SaveLease
	return err
}

// fixLeases gives a row's address to its MAC, and the server's and the endpoint to nobody.
func (s *server) fixLeases(entries []installs.Entry) {
	if s.leases == nil {
		return
	}
	fixed := map[netip.Addr]string{}
	for _, entry := range entries {
		if entry.Address.IsValid() {
			fixed[entry.Address.Addr()] = entry.MAC
		}
	}
	if endpoint, err := netip.ParseAddrPort(s.cluster.Join().Endpoint); err == nil && fixed[endpoint.Addr()] == "" {
		fixed[endpoint.Addr()] = ""
	}
	fixed[s.link.Address.Addr()] = ""
	s.leases.Fix(fixed)
}
