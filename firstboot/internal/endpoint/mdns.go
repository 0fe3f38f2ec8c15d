package endpoint

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/pion/mdns/v2"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// answerFor publishes name with own. systemd-resolved shares the port, but publishes only
// the host name.
func (k *Keeper) answerFor(name string, own netip.Addr) error {
	if k.responder != nil && k.answer == own {
		return nil
	}
	if err := k.stopAnswering(); err != nil {
		return err
	}
	responder, err := respond(name, own)
	if err != nil {
		return fmt.Errorf("cannot answer for %s by mDNS (%w): use an IP address as the endpoint", name, err)
	}
	k.responder, k.answer = responder, own
	return nil
}

func (k *Keeper) stopAnswering() error {
	if k.responder == nil {
		return nil
	}
	responder := k.responder
	k.responder = nil
	return responder.Close()
}

func respond(name string, own netip.Addr) (*mdns.Conn, error) {
	network, group := "udp4", mdns.DefaultAddressIPv4
	if own.Is6() {
		network, group = "udp6", mdns.DefaultAddressIPv6
	}
	socket, err := net.ListenPacket(network, group) // Go shares the port of a multicast address.
	if err != nil {
		return nil, err
	}
	config := &mdns.Config{LocalNames: []string{name}, LocalAddress: own.AsSlice()}
	var responder *mdns.Conn
	if own.Is6() {
		responder, err = mdns.Server(nil, ipv6.NewPacketConn(socket), config)
	} else {
		responder, err = mdns.Server(ipv4.NewPacketConn(socket), nil, config)
	}
	if err != nil {
		_ = socket.Close()
	}
	return responder, err
}
