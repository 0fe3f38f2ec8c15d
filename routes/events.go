package routes

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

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
