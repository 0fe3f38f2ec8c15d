//go:build integration

// Package nsnode runs nodes in namespaces for as long as a test, on its LAN.
package nsnode

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/sys/nsnode"
	"imgbuild/internal/testutil/testneed"
)

// What a node's firmware says that it is.
const (
	Vendor = nsnode.Vendor
	Model  = nsnode.Model
)

// timeout bounds each wait for a node.
const timeout = 3 * time.Minute

// Options are a node's settings beside its image.
type Options struct {
	// KernelArguments is what the node reads in /proc/cmdline.
	KernelArguments string
	// Masked names units that must not start.
	Masked []string
	// Serial is the firmware's serial number, which is otherwise random.
	Serial string
}

// Node is a machine, on or off. It is switched off when its test ends.
type Node struct {
	lan     *testnet.Net
	machine nsnode.Machine
	cutOff  bool
	// boot is nil when the node is off.
	boot *nsnode.Boot
}

// Start switches on a new machine, and returns once its systemd runs.
func Start(t testing.TB, lan *testnet.Net, image Image, options Options) *Node {
	t.Helper()
	if err := nsnode.CheckHost(); err != nil {
		testneed.Missing(t, "%v", err)
	}
	n := newNode(t, lan, nsnode.Machine{
		KernelArguments: options.KernelArguments,
		Masked:          options.Masked,
	})
	if options.Serial != "" {
		n.machine.Hardware.DMI["product_serial"] = options.Serial
	}
	n.Reimage(t, image)
	n.PowerOn(t)
	return n
}

// Reimage switches the machine off and replaces all that is on its disk.
func (n *Node) Reimage(t testing.TB, image Image) {
	t.Helper()
	n.PowerCut(t)
	n.machine.Device = image.device
	testneed.Must(t, n.machine.Wipe(image.ignition))
}

// SwapOS switches the machine off and gives it another image's OS. As in an upgrade, /var and the files in /etc
// that were changed stay, and all others follow the image.
func (n *Node) SwapOS(t testing.TB, image Image) {
	t.Helper()
	n.PowerCut(t)
	n.machine.Device = image.device
}

// SetCutOff parts the machine from the LAN, or joins it again. It lasts over a power cut.
func (n *Node) SetCutOff(t testing.TB, cutOff bool) {
	t.Helper()
	n.cutOff = cutOff
	if n.boot != nil {
		testneed.Must(t, n.lan.LAN.SetCutOff(n.boot.Network, cutOff))
	}
}

func newNode(t testing.TB, lan *testnet.Net, machine nsnode.Machine) *Node {
	machine.Dir, machine.Hardware = t.TempDir(), nsnode.NewHardware()
	n := &Node{lan: lan, machine: machine}
	t.Cleanup(func() {
		if t.Failed() {
			n.gather(t)
		}
		n.PowerCut(t)
	})
	return n
}

// Clone returns another machine, switched off, with a copy of the disk of this one,
// which must be off.
func (n *Node) Clone(t testing.TB) *Node {
	t.Helper()
	clone := newNode(t, n.lan, n.machine)
	need.Output(t, exec.Command("cp", "--archive", "--reflink=auto", n.Disk("/"), n.Disk("/var"), clone.machine.Dir))
	return clone
}

// Disk returns where a path of the node is kept, for use while the node is off.
func (n *Node) Disk(path string) string { return n.machine.Disk(path) }

// PowerOn boots a node that is off, and returns once its systemd runs.
func (n *Node) PowerOn(t testing.TB) {
	t.Helper()
	network, err := n.lan.LAN.Attach(n.machine.Hardware.MAC)
	testneed.Must(t, err)
	testneed.Must(t, n.lan.LAN.SetCutOff(network, n.cutOff))
	n.boot, err = n.machine.PowerOn(network)
	testneed.Must(t, err)
	need.Eventually(t, timeout, "systemd", func() error {
		select {
		case <-n.boot.Ended:
			if !n.boot.AskedForReboot() {
				t.Fatal("the node stopped")
			}
			return nil
		default:
		}
		// Until the root has changed, this path is the host's.
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", n.boot.PID())); string(name) != "systemd\n" {
			return fmt.Errorf("process 1 is %q", name)
		}
		_, err := os.Stat(n.Path("/run/systemd/private"))
		return err
	})
}

// PowerCut kills all of a node's processes at once. Unlike a real cut it loses no write.
func (n *Node) PowerCut(t testing.TB) {
	t.Helper()
	if boot := n.boot; boot != nil {
		n.boot = nil
		testneed.Must(t, boot.PowerCut())
	}
}

// AwaitPowerOff waits until the node switches itself off.
func (n *Node) AwaitPowerOff(t testing.TB) {
	t.Helper()
	n.awaitEnd(t, false)
}

// AwaitReboot waits until the node restarts of its own accord, and boots it again.
func (n *Node) AwaitReboot(t testing.TB) {
	t.Helper()
	n.awaitEnd(t, true)
	n.PowerOn(t)
}

func (n *Node) awaitEnd(t testing.TB, byReboot bool) {
	t.Helper()
	select {
	case <-n.boot.Ended:
	case <-time.After(timeout):
		t.Fatal("the node still runs")
	}
	if n.boot.AskedForReboot() != byReboot {
		t.Fatalf("the node has asked for a reboot: %t", !byReboot)
	}
	n.PowerCut(t)
}
