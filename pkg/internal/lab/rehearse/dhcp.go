package rehearse

import (
	"net"
	"sync"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/server4"

	"imgbuild/internal/sys/netns"
	"imgbuild/pkg/internal/vm"
)

const firstLease = 100

// serveDHCP names no router, as there is nowhere to go.
func (s *stage) serveDHCP() error {
	var mutex sync.Mutex
	leases := map[string]byte{}
	answer := func(conn net.PacketConn, _ net.Addr, request *dhcpv4.DHCPv4) {
		kind, known := map[dhcpv4.MessageType]dhcpv4.MessageType{
			dhcpv4.MessageTypeDiscover: dhcpv4.MessageTypeOffer, dhcpv4.MessageTypeRequest: dhcpv4.MessageTypeAck,
		}[request.MessageType()]
		mutex.Lock()
		defer mutex.Unlock()
		mac := request.ClientHWAddr.String()
		if leases[mac] == 0 {
			leases[mac] = byte(firstLease + len(leases))
		}
		reply, err := dhcpv4.NewReplyFromRequest(request, dhcpv4.WithMessageType(kind), dhcpv4.WithYourIP(vm.Host(subnet, leases[mac]).AsSlice()),
			dhcpv4.WithNetmask(net.CIDRMask(subnet.Bits(), 32)), dhcpv4.WithOption(dhcpv4.OptServerIdentifier(hostIP.AsSlice())),
			dhcpv4.WithOption(dhcpv4.OptIPAddressLeaseTime(24*time.Hour)))
		if known && err == nil {
			_, _ = conn.WriteTo(reply.ToBytes(), &net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ClientPort}) // The machine asks again.
		}
	}
	return s.lan.Do(func() error {
		server, err := server4.NewServer(netns.BridgeName, &net.UDPAddr{Port: dhcpv4.ServerPort}, answer)
		if err != nil {
			return err
		}
		go func() { _ = server.Serve() }() // It ends when it is closed.
		s.closers = append(s.closers, func() error { _ = server.Close(); return nil })
		return nil
	})
}
