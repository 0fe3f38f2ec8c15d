//go:build integration

// Package testnet gives a test a LAN of its own, which has no route out and cannot outlive
// the test program.
package testnet

import (
	"context"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/sys/netns"
	"imgbuild/internal/testutil/testneed"
)

// Every test LAN has the same addresses. DHCP leases .100 to .250; the rest are free.
const (
	// Host is the test's own address, on the bridge.
	Host = "192.168.77.1"
	// PrefixLength completes an address of the LAN to CIDR notation.
	PrefixLength = "/24"
)

// Net is one LAN.
type Net struct {
	*Namespace
	LAN *netns.LAN
}

// Namespace is a network namespace.
type Namespace struct{ *netns.Namespace }

// New makes a LAN that goes with the test.
func New(t testing.TB) *Net {
	t.Helper()
	need.Root(t)
	testneed.Programs(t, "nsenter")
	ns, err := netns.New()
	if err != nil {
		testneed.Missing(t, "cannot make a network namespace: %v", err)
	}
	t.Cleanup(ns.Close)
	lan, err := netns.OpenLAN(ns)
	if err == nil {
		err = lan.SetAddress(netip.MustParsePrefix(Host + PrefixLength))
	}
	testneed.Must(t, err)
	return &Net{&Namespace{ns}, lan}
}

// Tap adds a port for a VM and returns its name. Start QEMU with Command and
// "-netdev tap,id=ID,ifname=NAME,script=no,downscript=no".
func (n *Net) Tap(t testing.TB) string {
	t.Helper()
	name, err := n.LAN.Tap()
	testneed.Must(t, err)
	return name
}

// Attach makes another namespace with an eth0, still down, that is plugged into the LAN.
func (n *Net) Attach(t testing.TB, mac net.HardwareAddr) *Namespace {
	t.Helper()
	other, err := n.LAN.Attach(mac)
	testneed.Must(t, err)
	t.Cleanup(other.Close)
	return &Namespace{other}
}

// Command is exec.CommandContext inside the namespace. The process dies with the test program.
func (ns *Namespace) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, "nsenter", slices.Concat([]string{"--net=" + ns.Path(), "--", name}, args)...)
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// A proxy is outside, and so out of reach.
	command.Env = append(os.Environ(), "no_proxy=*", "NO_PROXY=*")
	return command
}
