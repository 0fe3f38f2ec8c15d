package pxe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"imgbuild/internal/text/problem"
)

// Link is the one interface that is served.
type Link struct {
	Name    string
	Address netip.Prefix
}

// FindLink takes the first IPv4 address of the interface.
func FindLink(name string) (Link, error) {
	device, err := net.InterfaceByName(name)
	if err != nil {
		var names []string
		all, _ := net.Interfaces()
		for _, other := range all {
			names = append(names, other.Name)
		}
		return Link{}, fmt.Errorf("there is no interface %.100q: this machine has %s", name, strings.Join(names, ", "))
	}
	addresses, err := device.Addrs()
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().Is4() {
			return Link{name, prefix}, nil
		}
	}
	return Link{}, errors.Join(problem.Errorf("%s has no IPv4 address", name).WithRemedy("give it one in the machines' network"), err)
}

// config ties a socket to the interface. shared lets it stand beside this machine's own DHCP server.
func (l Link) config(shared bool) *net.ListenConfig {
	return &net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var err error
		controlErr := raw.Control(func(fd uintptr) {
			err = unix.BindToDevice(int(fd), l.Name)
			if shared {
				err = errors.Join(err, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
			}
		})
		return errors.Join(controlErr, err)
	}}
}

// ListenUDP opens one of this package's ports.
func (l Link) ListenUDP(ctx context.Context, port int) (net.PacketConn, error) {
	address := l.Address.Addr()
	if port == DHCPPort {
		address = netip.IPv4Unspecified() // A machine without an address can only broadcast.
	}
	conn, err := l.config(port == DHCPPort).ListenPacket(ctx, "udp4", netip.AddrPortFrom(address, uint16(port)).String())
	if err != nil {
		return nil, l.explain(err, fmt.Sprint("UDP port ", port), "stop the other boot server there")
	}
	_ = conn.(*net.UDPConn).SetReadBuffer(4 << 20) // A rack that is switched on asks all at once.
	return conn, nil
}

// maxUnsent is how many bytes a connection may queue beyond those on their way.
const maxUnsent = 512 << 10

// ListenTCP opens the port of the HTTP server.
func (l Link) ListenTCP(ctx context.Context, port uint16) (net.Listener, error) {
	// With a rack's downloads queued in full, the kernel runs out of TCP memory and drops packets.
	// Multipath sockets, which are Go's default and no firmware's, come to that sooner.
	config := l.config(false)
	config.SetMultipathTCP(false)
	listener, err := config.Listen(ctx, "tcp4", netip.AddrPortFrom(l.Address.Addr(), port).String())
	if err != nil {
		return nil, l.explain(err, fmt.Sprint("TCP port ", port), "choose another with --http-port")
	}
	if raw, err := listener.(*net.TCPListener).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent) })
	}
	return listener, nil
}

func (l Link) explain(err error, port, remedy string) error {
	switch {
	case errors.Is(err, unix.EACCES), errors.Is(err, unix.EPERM):
		return problem.Errorf("you may not listen on %s of %s", port, l.Name).WithRemedy("run this with sudo, or with the capability CAP_NET_BIND_SERVICE")
	case errors.Is(err, unix.EADDRINUSE):
		return fmt.Errorf("%s of %s is in use: %s", port, l.Name, remedy)
	}
	return err
}
