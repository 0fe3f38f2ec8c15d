package netns

import (
	"crypto/rand"
	"errors"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
)

// BridgeName is the name of a LAN's bridge, in the LAN's own namespace.
const BridgeName = "lan"

// LAN is a bridge in a namespace that has no route out.
type LAN struct {
	*Namespace
	bridge netlink.Link
}

// OpenLAN returns the LAN in a namespace, and makes its bridge if that is missing.
func OpenLAN(ns *Namespace) (*LAN, error) {
	lan := &LAN{Namespace: ns}
	return lan, ns.Do(func() (err error) {
		if lan.bridge, err = netlink.LinkByName(BridgeName); err != nil {
			attrs := netlink.NewLinkAttrs()
			// Without an address of its own, a bridge changes it as ports come and go.
			attrs.Name, attrs.HardwareAddr = BridgeName, net.HardwareAddr{0x02, 0, 0, 0, 0, 1}
			lan.bridge = &netlink.Bridge{LinkAttrs: attrs}
			if err := netlink.LinkAdd(lan.bridge); err != nil {
				return err
			}
		}
		return netlink.LinkSetUp(lan.bridge)
	})
}

// SetAddress gives the LAN's own namespace an address on it.
func (l *LAN) SetAddress(address netip.Prefix) error {
	return l.Do(func() error { return bringUp(l.bridge, address) })
}

// Uplink joins the caller's namespace to the LAN, by an interface with that name and address.
func (l *LAN) Uplink(name string, address netip.Prefix) error {
	const portName = "uplink"
	link, err := netlink.LinkByName(name)
	if err != nil {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = name
		cable := netlink.NewVeth(attrs)
		cable.PeerName, cable.PeerNamespace = portName, netlink.NsFd(l.file.Fd())
		if link, err = cable, netlink.LinkAdd(cable); err != nil {
			return err
		}
	}
	return errors.Join(bringUp(link, address), l.Do(func() error {
		port, err := netlink.LinkByName(portName)
		if err != nil {
			return err
		}
		return errors.Join(netlink.LinkSetMaster(port, l.bridge), netlink.LinkSetUp(port))
	}))
}

func bringUp(link netlink.Link, address netip.Prefix) error {
	parsed, err := netlink.ParseAddr(address.String())
	if err != nil {
		return err
	}
	return errors.Join(netlink.AddrReplace(link, parsed), netlink.LinkSetUp(link))
}

// Tap adds a port for a VM that runs in the LAN's namespace, and returns its name.
func (l *LAN) Tap() (string, error) {
	tap := &netlink.Tuntap{LinkAttrs: l.newPort("tap"), Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI}
	return tap.Name, l.plug(tap)
}

// Attach makes another namespace with an eth0, still down, that is plugged into the LAN.
func (l *LAN) Attach(mac net.HardwareAddr) (*Namespace, error) {
	other, err := New()
	if err != nil {
		return nil, err
	}
	other.lan, other.port = l, &netlink.Veth{LinkAttrs: l.newPort("veth"), PeerName: "eth0", PeerHardwareAddr: mac, PeerNamespace: netlink.NsFd(other.file.Fd())}
	if err := l.plug(other.port); err != nil {
		other.Close()
		return nil, err
	}
	return other, nil
}

// SetCutOff parts an attached namespace from the LAN, or joins it again. Its link stays up,
// as when a switch further on fails.
func (l *LAN) SetCutOff(attached *Namespace, cutOff bool) error {
	return l.Do(func() error {
		if cutOff {
			return netlink.LinkSetNoMaster(attached.port)
		}
		return netlink.LinkSetMaster(attached.port, l.bridge)
	})
}

func (l *LAN) newPort(kind string) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MasterIndex = kind+rand.Text()[:10], l.bridge.Attrs().Index
	return attrs
}

func (l *LAN) plug(port netlink.Link) error {
	return l.Do(func() error {
		if err := netlink.LinkAdd(port); err != nil {
			return err
		}
		return netlink.LinkSetUp(port)
	})
}
