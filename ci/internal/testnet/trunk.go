//go:build integration

package testnet

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// Trunk adds a port on which the LAN is a VLAN, and returns its other end for QEMU's
// "-netdev socket,fd=". It tags the frames itself, as not every host's kernel can.
func (n *Net) Trunk(t testing.TB, vlan int) *os.File {
	t.Helper()
	const tagAt = 12
	tag, name := []byte{0x81, 0x00, byte(vlan >> 8), byte(vlan)}, n.Tap(t)
	var tap *os.File
	must(t, "open the tap", n.Do(func() error {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		request, nameErr := unix.NewIfreq(name)
		if err := errors.Join(err, nameErr); err != nil {
			return err
		}
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
		err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
		tap = os.NewFile(uintptr(fd), name)
		return err
	}))
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	must(t, "make a socket pair", err)
	ours, theirs := os.NewFile(uintptr(pair[0]), "switch"), os.NewFile(uintptr(pair[1]), "guest")
	t.Cleanup(func() { _, _, _ = tap.Close(), ours.Close(), theirs.Close() })
	forward := func(from, to *os.File, change func([]byte) []byte) {
		for frame := make([]byte, 1<<16); ; {
			size, err := from.Read(frame)
			if err != nil {
				return
			}
			if changed := change(frame[:max(size, tagAt)]); changed != nil {
				_, _ = to.Write(changed)
			}
		}
	}
	go forward(tap, ours, func(frame []byte) []byte { return slices.Insert(frame, tagAt, tag...) })
	go forward(ours, tap, func(frame []byte) []byte {
		if !bytes.HasPrefix(frame[tagAt:], tag) {
			return nil
		}
		return slices.Delete(frame, tagAt, tagAt+len(tag))
	})
	return theirs
}
