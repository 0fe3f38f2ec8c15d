//go:build integration

// Package nsnode boots an image in namespaces. A node runs the image's own systemd, agent,
// containerd and kubelet, and is up in seconds where an emulated machine takes minutes.
//
// It has no initramfs, so --address has no effect: it takes its address from DHCP. It
// keeps /etc and /var like an installed machine. It has no disks and no resource limits.
package nsnode

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/uuid"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/testnet"
)

// What a node's firmware says that it is.
const (
	Vendor = "Acme"
	Model  = "Namespace"
)

// patience bounds each wait for a node.
const patience = 3 * time.Minute

// Options are a node's settings beside its image.
type Options struct {
	// KernelArguments is what the node reads in /proc/cmdline.
	KernelArguments string
	// Masked names units that must not start.
	Masked []string
	// Serial is the firmware's serial number, which is otherwise random.
	Serial string
}

// hardware tells one machine from another.
type hardware struct {
	MAC net.HardwareAddr
	DMI map[string]string
}

func newHardware() hardware {
	mac := make(net.HardwareAddr, 6)
	_, _ = rand.Read(mac)
	mac[0] = 0x02
	return hardware{mac, map[string]string{
		"sys_vendor": Vendor, "product_name": Model, "product_uuid": uuid.NewString(), "product_serial": rand.Text()[:12],
	}}
}

// Node is a machine, on or off. It is switched off when its test ends.
type Node struct {
	lan    *testnet.Net
	spec   bootSpec
	cutOff bool
	// power is nil when the node is off.
	power *power
}

// power is one boot.
type power struct {
	init    *exec.Cmd
	ended   chan struct{}
	network *testnet.Namespace
	cgroup  string
}

// Start switches on a new machine, and returns once its systemd runs.
func Start(t testing.TB, lan *testnet.Net, image Image, options Options) *Node {
	t.Helper()
	n := newNode(t, lan, bootSpec{
		Device:          image.device,
		IgnitionProgram: need.Built(t, filepath.Join("lib/imgbuild", runtime.GOARCH, "ignition")),
		KernelArguments: options.KernelArguments,
		Masked:          options.Masked,
	})
	if options.Serial != "" {
		n.spec.Hardware.DMI["product_serial"] = options.Serial
	}
	n.Reimage(t, image)
	n.PowerOn(t)
	return n
}

// Reimage switches the machine off and replaces all that is on its disk.
func (n *Node) Reimage(t testing.TB, image Image) {
	t.Helper()
	n.PowerCut(t)
	n.spec.Device = image.device
	err := errors.Join(os.RemoveAll(filepath.Join(n.spec.Dir, upperDir)), os.RemoveAll(filepath.Join(n.spec.Dir, varDir)),
		os.WriteFile(filepath.Join(n.spec.Dir, ignitionFile), image.ignition, 0o600))
	if err != nil {
		t.Fatal(err)
	}
}

// SetCutOff parts the machine from the LAN, or joins it again. It lasts over a power cut.
func (n *Node) SetCutOff(t testing.TB, cutOff bool) {
	t.Helper()
	if n.cutOff = cutOff; n.power != nil {
		n.lan.SetCutOff(t, n.power.network, cutOff)
	}
}

func newNode(t testing.TB, lan *testnet.Net, spec bootSpec) *Node {
	spec.Dir, spec.Hardware = t.TempDir(), newHardware()
	n := &Node{lan: lan, spec: spec}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the end of the log of node %s:\n%s", n.spec.Hardware.MAC, n.recentLog())
		}
		n.PowerCut(t)
	})
	return n
}

// Clone returns another machine, switched off, with a copy of the disk of this one,
// which must be off.
func (n *Node) Clone(t testing.TB) *Node {
	t.Helper()
	clone := newNode(t, n.lan, n.spec)
	need.Output(t, exec.Command("cp", "--archive", "--reflink=auto",
		filepath.Join(n.spec.Dir, upperDir), filepath.Join(n.spec.Dir, varDir), clone.spec.Dir))
	return clone
}

// Disk returns where a path of the node is kept, for use while the node is off. Of /etc,
// only the files that differ from the image's are there.
func (n *Node) Disk(path string) string {
	if strings.HasPrefix(path, "/var/") {
		return filepath.Join(n.spec.Dir, path)
	}
	return filepath.Join(n.spec.Dir, upperDir, path)
}

// PowerOn boots a node that is off, and returns once its systemd runs.
func (n *Node) PowerOn(t testing.TB) {
	t.Helper()
	cgroup, err := newCgroup()
	if err != nil {
		need.Missing(t, "cannot make a cgroup: %v", err)
	}
	p := &power{ended: make(chan struct{}), network: n.lan.Attach(t, n.spec.Hardware.MAC), cgroup: cgroup}
	n.lan.SetCutOff(t, p.network, n.cutOff)
	if err := p.start(n.spec); err != nil {
		t.Fatalf("cannot start a node: %v (removing its cgroup: %v)", err, removeCgroup(cgroup))
	}
	n.power = p
	need.Eventually(t, patience, "systemd", func() error {
		select {
		case <-p.ended:
			if !p.askedForReboot() {
				t.Fatalf("the node stopped: %s", p.init.ProcessState)
			}
			return nil
		default:
		}
		// Until the root has changed, this path is the host's.
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", p.init.Process.Pid)); string(name) != "systemd\n" {
			return fmt.Errorf("process 1 is %q", name)
		}
		_, err := os.Stat(n.Path("/run/systemd/private"))
		return err
	})
}

func (p *power) start(spec bootSpec) error {
	text, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(spec.Dir, bootLog))
	if err != nil {
		return err
	}
	defer log.Close()
	cgroup, err := os.Open(p.cgroup)
	if err != nil {
		return err
	}
	defer cgroup.Close()

	p.init = exec.Command("/proc/self/exe")
	p.init.Env = []string{bootVariable + "=" + string(text)}
	p.init.Stdout, p.init.Stderr = log, log
	p.init.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC | syscall.CLONE_NEWCGROUP,
		UseCgroupFD: true,
		CgroupFD:    int(cgroup.Fd()),
		Setsid:      true,
		Pdeathsig:   syscall.SIGKILL,
	}
	if err := p.network.Do(p.init.Start); err != nil {
		return err
	}
	go func() {
		_ = p.init.Wait() // it always ends by a signal
		close(p.ended)
	}()
	return nil
}

// PowerCut kills all of a node's processes at once. Unlike a real cut it loses no write.
func (n *Node) PowerCut(t testing.TB) {
	t.Helper()
	p := n.power
	if p == nil {
		return
	}
	n.power = nil
	_ = p.init.Process.Kill() // the kernel kills the rest of its PID namespace
	<-p.ended
	p.network.Close()
	need.Eventually(t, patience, "the node's cgroups to empty", func() error { return removeCgroup(p.cgroup) })
}

// AwaitReboot waits until the node restarts of its own accord, and boots it again.
func (n *Node) AwaitReboot(t testing.TB) {
	t.Helper()
	select {
	case <-n.power.ended:
	case <-time.After(patience):
		t.Fatal("the node did not reboot")
	}
	if !n.power.askedForReboot() {
		t.Fatalf("the node stopped in place of rebooting: %s", n.power.init.ProcessState)
	}
	n.PowerCut(t)
	n.PowerOn(t)
}

// askedForReboot knows the signal by which reboot(2) ends a PID namespace.
func (p *power) askedForReboot() bool {
	return p.init.ProcessState.Sys().(syscall.WaitStatus).Signal() == syscall.SIGHUP
}
