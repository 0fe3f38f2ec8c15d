package preflight

import (
	"context"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"imgbuild/internal/sys/netns"
)

// network has the machine's address on its loopback, and nothing else. So the programs keep their flags, and
// reach neither the real cluster nor its peers.
type network struct{ *netns.Namespace }

func newNetwork(own netip.Addr) (network, error) {
	namespace, err := netns.New()
	if err != nil {
		return network{}, err
	}
	err = namespace.Do(func() error {
		loopback, err := netlink.LinkByName("lo")
		if err != nil {
			return err
		}
		return netlink.AddrAdd(loopback, &netlink.Addr{IPNet: netlink.NewIPNet(own.AsSlice()), Flags: unix.IFA_F_NODAD})
	})
	if err != nil {
		namespace.Close()
	}
	return network{namespace}, err
}

func (n network) dial(ctx context.Context, kind, address string) (connection net.Conn, err error) {
	err = n.Do(func() error {
		connection, err = new(net.Dialer).DialContext(ctx, kind, address)
		return err
	})
	return connection, err
}
