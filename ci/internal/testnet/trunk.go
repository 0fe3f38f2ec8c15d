//go:build integration

package testnet

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"imgbuild/internal/testutil/testneed"
)

// Trunk adds a port on which the LAN is a VLAN, and returns its other end for QEMU's
// "-netdev socket,fd=".
func (n *Net) Trunk(t testing.TB, vlan int) *os.File {
	t.Helper()
	const tagAt = 12
	tag := []byte{0x81, 0x00, byte(vlan >> 8), byte(vlan)}
	cable, err := n.LAN.Cable(func(frame []byte) []byte { return slices.Insert(frame, tagAt, tag...) }, func(frame []byte) []byte {
		if !bytes.HasPrefix(frame[tagAt:], tag) {
			return nil
		}
		return slices.Delete(frame, tagAt, tagAt+len(tag))
	})
	testneed.Must(t, err)
	t.Cleanup(cable.Close)
	return cable.End
}
