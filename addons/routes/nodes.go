package routes

import (
	"errors"
	"io"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

// node is all that routing needs of a Node, in the pod subnet's family.
type node struct {
	name    string
	created int64
	address netip.Addr
	pods    netip.Prefix
}

func reduce(whole *corev1.Node, podSubnet netip.Prefix) node {
	n := node{name: whole.Name, created: whole.CreationTimestamp.Unix()}
	ipv4 := podSubnet.Addr().Is4()
	for _, text := range whole.Spec.PodCIDRs {
		if pods, err := netip.ParsePrefix(text); err == nil && pods.Addr().Is4() == ipv4 {
			n.pods = pods.Masked()
		}
	}
	for _, entry := range whole.Status.Addresses {
		address, err := netip.ParseAddr(entry.Address)
		if err == nil && entry.Type == corev1.NodeInternalIP && address.Is4() == ipv4 && address.IsGlobalUnicast() {
			n.address = address.WithZone("")
			break
		}
	}
	return n
}

// watchKernel calls changed after each change of a link, an address or a route, until it
// is closed. Links count because IPv4 routes go with theirs unannounced.
//
// What changed does not matter, so nothing is parsed. The library's subscriptions would
// also end at the first overrun, which a thousand new routes cause.
func watchKernel(changed func()) (io.Closer, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(fd), "netlink")
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	go func() {
		header := make([]byte, unix.SizeofNlMsghdr)
		for {
			if _, err := socket.Read(header); err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			changed()
		}
	}()
	return socket, nil
}
