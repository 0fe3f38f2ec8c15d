package address

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// announce tells the neighbours that an address is at this link now. They would go on sending to its last holder.
func announce(link *netlink.LinkAttrs, address netip.Addr) (err error) {
	if address.Is4() {
		err = announceByARP(link, address)
	} else {
		err = announceByNeighbourDiscovery(link, address)
	}
	if err != nil {
		return fmt.Errorf("cannot announce %s on %s: %w", address, link.Name, err)
	}
	return nil
}

// announceByARP sends the announcement of RFC 5227: a request whose sender and target are both the address.
func announceByARP(link *netlink.LinkAttrs, address netip.Addr) error {
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	ethernetIPv4Request := []byte{0, 1, 8, 0, 6, 4, 0, 1}
	packet := slices.Concat(ethernetIPv4Request, link.HardwareAddr, address.AsSlice(), make([]byte, 6), address.AsSlice())
	// The field has the network's byte order.
	protocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ARP))
	return unix.Sendto(socket, packet, 0, &unix.SockaddrLinklayer{Protocol: protocol, Ifindex: link.Index, Halen: 6, Addr: [8]byte(bytes.Repeat([]byte{0xff}, 8))})
}

// announceByNeighbourDiscovery sends the unsolicited advertisement of RFC 4861. The kernel adds the checksum.
func announceByNeighbourDiscovery(link *netlink.LinkAttrs, address netip.Addr) error {
	socket, err := unix.Socket(unix.AF_INET6, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMPV6)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	const advertisement, override, targetLinkAddress = 136, 0x20, 2
	packet := slices.Concat([]byte{advertisement, 0, 0, 0, override, 0, 0, 0}, address.AsSlice(), []byte{targetLinkAddress, 1}, link.HardwareAddr)
	allNodes := &unix.SockaddrInet6{Addr: netip.IPv6LinkLocalAllNodes().As16(), ZoneId: uint32(link.Index)}
	return errors.Join(unix.SetsockoptInt(socket, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, 255), unix.Sendto(socket, packet, 0, allNodes))
}
