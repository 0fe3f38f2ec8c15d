package netns

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Cable is a port of a LAN whose frames pass through this program. Not every kernel can drop or tag them.
type Cable struct {
	// End is for QEMU's "-netdev socket,fd=".
	End       *os.File
	tap, ours *os.File
}

// Tamper returns what becomes of a frame, or nil to drop it.
type Tamper func(frame []byte) []byte

// Cable adds such a port.
func (l *LAN) Cable(toGuest, fromGuest Tamper) (*Cable, error) {
	name, err := l.Tap()
	if err != nil {
		return nil, err
	}
	c := &Cable{}
	err = l.Do(func() error {
		request, err := unix.NewIfreq(name)
		if err != nil {
			return err
		}
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
		err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
		c.tap = os.NewFile(uintptr(fd), name)
		return err
	})
	pair, pairErr := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if pairErr == nil {
		c.ours, c.End = os.NewFile(uintptr(pair[0]), "switch"), os.NewFile(uintptr(pair[1]), "guest")
	}
	if err := errors.Join(err, pairErr); err != nil {
		c.Close()
		return nil, err
	}
	go forward(c.tap, c.ours, toGuest)
	go forward(c.ours, c.tap, fromGuest)
	return c, nil
}

// Close pulls the cable.
func (c *Cable) Close() { _, _, _ = c.tap.Close(), c.ours.Close(), c.End.Close() }

func forward(from, to *os.File, tamper Tamper) {
	const header = 14
	for frame := make([]byte, 1<<16); ; {
		size, err := from.Read(frame)
		if err != nil {
			return
		}
		if changed := tamper(frame[:max(size, header)]); changed != nil {
			_, _ = to.Write(changed) // A wire may lose it.
		}
	}
}
