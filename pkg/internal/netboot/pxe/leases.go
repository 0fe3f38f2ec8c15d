package pxe

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"imgbuild/internal/text/problem"
)

const (
	leaseTime = 12 * time.Hour
	offerTime = time.Minute
	maxRange  = 1 << 16
)

// Lease is an address that a machine has, or had last.
type Lease struct {
	// MAC is empty for an address that a stranger is using.
	MAC   string    `json:"mac"`
	Until time.Time `json:"until"`
}

// Leases hands out the addresses of one range.
type Leases struct {
	Subnet      netip.Prefix
	First, Last netip.Addr
	Gateway     netip.Addr
	DNS         []netip.Addr
	// Save must keep a lease before the machine hears of it.
	Save func(netip.Addr, Lease) error

	mutex sync.Mutex
	held  map[netip.Addr]Lease
	byMAC map[string]netip.Addr
	// fixed addresses go only to their own MAC, or with "" to none.
	fixed map[netip.Addr]string
	own   map[string]netip.Addr
}

// ParseRange reads FIRST-LAST, which must lie in subnet.
func ParseRange(text string, subnet netip.Prefix) (first, last netip.Addr, err error) {
	from, to, _ := strings.Cut(strings.ReplaceAll(text, ",", "-"), "-")
	first, firstErr := netip.ParseAddr(strings.TrimSpace(from))
	last, lastErr := netip.ParseAddr(strings.TrimSpace(to))
	if firstErr != nil || lastErr != nil || last.Less(first) {
		return first, last, problem.New(fmt.Sprintf("%.100q is not a range of addresses", text), "write it as 192.168.1.100-192.168.1.200")
	}
	if !subnet.Contains(first.Prev()) || !subnet.Contains(last.Next()) {
		return first, last, problem.New(fmt.Sprintf("%s-%s is not among the machines' addresses of %s", first, last, subnet.Masked()),
			"give a range in the interface's network")
	}
	for address, count := first, 0; address != last; address, count = address.Next(), count+1 {
		if count == maxRange {
			return first, last, problem.New(fmt.Sprintf("the range is past the limit of %d addresses", maxRange), "give a smaller one")
		}
	}
	return first, last, nil
}

// Restore takes the leases of an earlier run.
func (l *Leases) Restore(held map[netip.Addr]Lease) {
	l.held, l.byMAC = held, map[string]netip.Addr{}
	for address, lease := range held {
		if other := l.byMAC[lease.MAC]; held[other].Until.Before(lease.Until) {
			l.byMAC[lease.MAC] = address
		}
	}
}

// Fix keeps addresses for their MACs.
func (l *Leases) Fix(fixed map[netip.Addr]string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.fixed, l.own = fixed, map[string]netip.Addr{}
	for address, mac := range fixed {
		if l.Subnet.Contains(address) {
			l.own[mac] = address
		}
	}
}

// answer fills reply, and reports whether it is to be sent.
func (l *Leases) answer(request, reply *dhcpv4.DHCPv4, server netip.Addr) bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	mac, now := request.ClientHWAddr.String(), time.Now()
	wanted, chosen := addressOf(request.RequestedIPAddress()), addressOf(request.ServerIdentifier())
	if !wanted.IsValid() {
		wanted = addressOf(request.ClientIPAddr)
	}
	if relay := addressOf(request.GatewayIPAddr); relay.IsValid() && !l.Subnet.Contains(relay) || chosen.IsValid() && chosen != server {
		return false
	}
	address, kind := wanted, dhcpv4.MessageTypeAck
	switch theirs := l.held[wanted].MAC == mac; request.MessageType() {
	case dhcpv4.MessageTypeDiscover:
		address, kind = l.choose(mac, now), dhcpv4.MessageTypeOffer
		if !address.IsValid() {
			return false
		}
		if lease := l.held[address]; lease.MAC != mac || lease.Until.Before(now) {
			l.hold(address, Lease{mac, now.Add(offerTime)})
		}
	case dhcpv4.MessageTypeRequest:
		if !l.isOpen(wanted, mac, now) {
			reply.UpdateOption(dhcpv4.OptMessageType(dhcpv4.MessageTypeNak))
			return true
		}
		l.hold(wanted, Lease{mac, now.Add(leaseTime)})
		if l.Save(wanted, l.held[wanted]) != nil {
			return false
		}
	case dhcpv4.MessageTypeDecline:
		if theirs {
			l.hold(wanted, Lease{Until: now.Add(leaseTime)})
		}
		return false
	case dhcpv4.MessageTypeRelease:
		if theirs {
			l.hold(wanted, Lease{mac, now})
		}
		return false
	default:
		return false
	}
	l.describe(reply, kind, address)
	return true
}

func (l *Leases) describe(reply *dhcpv4.DHCPv4, kind dhcpv4.MessageType, address netip.Addr) {
	reply.YourIPAddr = address.AsSlice()
	reply.UpdateOption(dhcpv4.OptMessageType(kind))
	reply.UpdateOption(dhcpv4.OptIPAddressLeaseTime(leaseTime))
	reply.UpdateOption(dhcpv4.OptSubnetMask(net.CIDRMask(l.Subnet.Bits(), 32)))
	if l.Gateway.IsValid() {
		reply.UpdateOption(dhcpv4.OptRouter(l.Gateway.AsSlice()))
	}
	var servers []net.IP
	for _, server := range l.DNS {
		servers = append(servers, server.AsSlice())
	}
	if servers != nil {
		reply.UpdateOption(dhcpv4.OptDNS(servers...))
	}
}

func (l *Leases) hold(address netip.Addr, lease Lease) {
	if earlier := l.held[address].MAC; l.byMAC[earlier] == address {
		delete(l.byMAC, earlier)
	}
	l.held[address], l.byMAC[lease.MAC] = lease, address
}

func (l *Leases) isOpen(address netip.Addr, mac string, now time.Time) bool {
	if lease := l.held[address]; lease.MAC != mac && lease.Until.After(now) {
		return false
	}
	if owner, fixed := l.fixed[address]; fixed {
		return owner == mac && l.Subnet.Contains(address)
	}
	return address.IsValid() && !address.Less(l.First) && !l.Last.Less(address) && address != l.Gateway
}

// choose keeps an address that was never used before one whose machine may come back.
func (l *Leases) choose(mac string, now time.Time) (oldest netip.Addr) {
	for _, address := range []netip.Addr{l.own[mac], l.byMAC[mac]} {
		if l.isOpen(address, mac, now) {
			return address
		}
	}
	for address := l.First; !l.Last.Less(address); address = address.Next() {
		lease, used := l.held[address]
		switch {
		case !l.isOpen(address, mac, now):
		case !used:
			return address
		case !oldest.IsValid() || lease.Until.Before(l.held[oldest].Until):
			oldest = address
		}
	}
	return oldest
}

// addressOf returns the zero address for 0.0.0.0 too.
func addressOf(ip net.IP) netip.Addr {
	if address, _ := netip.AddrFromSlice(ip.To4()); !address.IsUnspecified() {
		return address
	}
	return netip.Addr{}
}
