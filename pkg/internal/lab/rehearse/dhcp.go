package rehearse

import (
	"net"
	"net/netip"

	"github.com/insomniacslk/dhcp/dhcpv4/server4"

	"imgbuild/internal/sys/netns"
	"imgbuild/pkg/internal/netboot/pxe"
	"imgbuild/pkg/internal/vm"
)

const firstLease, lastLease = 100, 199

// serveDHCP names no router, as there is nowhere to go.
func (s *stage) serveDHCP() error {
	leases := &pxe.Leases{Subnet: subnet, First: vm.Host(subnet, firstLease), Last: vm.Host(subnet, lastLease),
		Save: func(netip.Addr, pxe.Lease) error { return nil }}
	leases.Restore(map[netip.Addr]pxe.Lease{})
	server := pxe.DHCP{Own: hostIP, Leases: leases, LeasesOnly: true}
	return s.lan.Do(func() error {
		conn, err := server4.NewIPv4UDPConn(netns.BridgeName, &net.UDPAddr{Port: pxe.DHCPPort})
		if err != nil {
			return err
		}
		go func() { _ = server.Serve(conn, pxe.DHCPPort) }() // It ends when conn is closed.
		s.closers = append(s.closers, conn.Close)
		return nil
	})
}
