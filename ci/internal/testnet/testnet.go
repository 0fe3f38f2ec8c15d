//go:build integration

// Package testnet gives a test a LAN of its own: a bridge in a network namespace that has
// no route out. The namespace has no name, so it cannot clash or outlive the test program.
package testnet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"imgbuild/ci/internal/need"
)

// Every test LAN has the same addresses. DHCP leases .100 to .250; the rest are free.
const (
	// Host is the test's own address, on the bridge.
	Host = "192.168.77.1"
	// PrefixLength completes an address of the LAN to CIDR notation.
	PrefixLength = "/24"
)

const bridgeName = "lan"

// Net is one LAN.
type Net struct {
	*Namespace
	bridge netlink.Link
	ports  atomic.Int32
}

// New makes a LAN that goes with the test.
func New(t testing.TB) *Net {
	t.Helper()
	n := &Net{Namespace: newNamespace(t)}
	t.Cleanup(n.Close)
	n.must(t, "make the bridge", func() error {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = bridgeName
		// Without an address of its own, a bridge changes it as ports come and go.
		attrs.HardwareAddr = net.HardwareAddr{0x02, 0, 0, 0, 0, 1}
		n.bridge = &netlink.Bridge{LinkAttrs: attrs}
		if err := netlink.LinkAdd(n.bridge); err != nil {
			return err
		}
		address, err := netlink.ParseAddr(Host + PrefixLength)
		if err != nil {
			return err
		}
		return errors.Join(netlink.AddrAdd(n.bridge, address), netlink.LinkSetUp(n.bridge))
	})
	return n
}

// Tap adds a port for a VM and returns its name. Start QEMU with Command and
// "-netdev tap,id=ID,ifname=NAME,script=no,downscript=no".
func (n *Net) Tap(t testing.TB) string {
	t.Helper()
	attrs := n.newPort("tap")
	n.must(t, "make a tap", func() error {
		tap := &netlink.Tuntap{LinkAttrs: attrs, Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI}
		if err := netlink.LinkAdd(tap); err != nil {
			return err
		}
		return netlink.LinkSetUp(tap)
	})
	return attrs.Name
}

// Attach makes another namespace with an eth0, still down, that is plugged into the LAN.
// It may outlast t, as a machine outlasts the subtest that reboots it, so the caller closes it.
func (n *Net) Attach(t testing.TB, mac net.HardwareAddr) *Namespace {
	t.Helper()
	other := newNamespace(t)
	cable := &netlink.Veth{LinkAttrs: n.newPort("veth"), PeerName: "eth0", PeerHardwareAddr: mac,
		PeerNamespace: netlink.NsFd(other.file.Fd())}
	n.must(t, "make a veth pair", func() error {
		if err := netlink.LinkAdd(cable); err != nil {
			return err
		}
		return netlink.LinkSetUp(cable)
	})
	other.port = cable
	other.unplug = func() { _ = n.Do(func() error { return netlink.LinkDel(cable) }) }
	return other
}

// SetCutOff parts an attached namespace from the LAN, or joins it again. Its link stays up,
// as when a switch further on fails.
func (n *Net) SetCutOff(t testing.TB, attached *Namespace, cutOff bool) {
	t.Helper()
	n.must(t, "move a port", func() error {
		if cutOff {
			return netlink.LinkSetNoMaster(attached.port)
		}
		return netlink.LinkSetMaster(attached.port, n.bridge)
	})
}

func (n *Net) newPort(kind string) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = fmt.Sprintf("%s%d", kind, n.ports.Add(1))
	attrs.MasterIndex = n.bridge.Attrs().Index
	return attrs
}

// Namespace is a network namespace.
type Namespace struct {
	file *os.File
	// port is the LAN's end of the cable.
	port   netlink.Link
	unplug func()
}

const threadNamespace = "/proc/thread-self/ns/net"

func newNamespace(t testing.TB) *Namespace {
	t.Helper()
	need.Root(t)
	need.Programs(t, "nsenter")
	ns := &Namespace{}
	err := onThread(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		if ns.file, err = os.Open(threadNamespace); err != nil {
			return err
		}
		return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}})
	})
	if err != nil {
		need.Missing(t, "cannot make a network namespace: %v", err)
	}
	return ns
}

// Close unplugs the namespace and lets go of it.
func (ns *Namespace) Close() {
	if ns.unplug != nil {
		ns.unplug()
		ns.unplug = nil
	}
	_ = ns.file.Close()
}

// Do calls work inside the namespace. Goroutines that work starts are outside it.
func (ns *Namespace) Do(work func() error) error {
	return onThread(func() error { return unix.Setns(int(ns.file.Fd()), unix.CLONE_NEWNET) }, work)
}

func (ns *Namespace) must(t testing.TB, what string, work func() error) {
	t.Helper()
	if err := ns.Do(work); err != nil {
		t.Fatalf("cannot %s: %v", what, err)
	}
}

// Command is exec.CommandContext inside the namespace. The process dies with the test program.
func (ns *Namespace) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	path := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.file.Fd())
	command := exec.CommandContext(ctx, "nsenter", slices.Concat([]string{"--net=" + path, "--", name}, args)...)
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// A proxy is outside, and so out of reach.
	command.Env = append(os.Environ(), "no_proxy=*", "NO_PROXY=*")
	return command
}

// onThread moves this thread to another namespace for the time of work.
func onThread(enter, work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		return err
	}
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(fmt.Sprintf("a thread is stuck in a test's network namespace: %v", err))
		}
	}()
	return work()
}
