// Package nsnode boots an image in namespaces, for labs and for the tests. A node runs the
// image's own systemd, agent, containerd and kubelet, and is up in seconds where an emulated
// machine takes minutes. It needs root.
//
// It has no initramfs, so --address has no effect. It keeps /etc and /var like an installed
// machine. It has no disks and no resource limits, and is no barrier to what runs in it.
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
	"strings"
	"syscall"
	"time"

	"github.com/google/uuid"

	"imgbuild/internal/sys/netns"
)

// What a node's firmware says that it is.
const (
	Vendor = "Acme"
	Model  = "Namespace"
)

// Path is the PATH of a node's programs.
const Path = "/usr/sbin:/usr/bin"

// cgroupTimeout bounds the wait for a killed node's processes to be gone.
const cgroupTimeout = time.Minute

// Machine is a node that is off.
type Machine struct {
	// Dir is its disk.
	Dir string
	// Device is a loop device on an ISO's root file system.
	Device   string
	Hardware Hardware
	// KernelArguments is what the node reads in /proc/cmdline.
	KernelArguments string
	// Masked names units that must not start.
	Masked []string
}

// Hardware tells one machine from another.
type Hardware struct {
	MAC net.HardwareAddr
	DMI map[string]string
}

// NewHardware returns the hardware IDs of a machine like no other.
func NewHardware() Hardware {
	mac := make(net.HardwareAddr, 6)
	_, _ = rand.Read(mac)
	mac[0] = 0x02
	return Hardware{mac, map[string]string{
		"sys_vendor": Vendor, "product_name": Model, "product_uuid": uuid.NewString(), "product_serial": rand.Text()[:12],
	}}
}

// CheckHost says why this machine cannot run nodes.
func CheckHost() error {
	if os.Geteuid() != 0 {
		return errors.New("nodes in namespaces need root")
	}
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		return errors.New("nodes in namespaces need loop devices, and /dev/loop-control is missing")
	}
	_, err := ownCgroup()
	return err
}

// Wipe empties the disk, and leaves an Ignition config for the next boot.
func (m Machine) Wipe(ignition []byte) error {
	if err := os.RemoveAll(filepath.Join(m.Dir, upperDir)); err != nil {
		return err
	}
	if err := os.RemoveAll(filepath.Join(m.Dir, varDir)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(m.Dir, ignitionFile), ignition, 0o600)
}

// Disk returns where a path of the node is kept. Of /etc, only the files that differ from
// the image's are there.
func (m Machine) Disk(path string) string {
	if strings.HasPrefix(path+"/", "/var/") {
		return filepath.Join(m.Dir, path)
	}
	return filepath.Join(m.Dir, upperDir, path)
}

// ConsolePath is the file with what the machine in dir has shown since it was switched on.
func ConsolePath(dir string) string { return filepath.Join(dir, consoleFile) }

// Boot is a node that runs. It dies with the program that switched it on.
type Boot struct {
	Network *netns.Namespace
	// Ended is closed once the node has stopped.
	Ended <-chan struct{}

	init   *exec.Cmd
	cgroup string
}

// PowerOn boots the machine, and closes network when its power is cut.
func (m Machine) PowerOn(network *netns.Namespace) (*Boot, error) {
	b := &Boot{Network: network}
	var err error
	if b.cgroup, err = newCgroup(); err != nil {
		err = fmt.Errorf("cannot make a cgroup: %w", err)
	} else if err = b.start(m); err != nil {
		err = errors.Join(err, removeCgroup(b.cgroup))
	}
	if err != nil {
		network.Close()
		return nil, err
	}
	return b, nil
}

func (b *Boot) start(m Machine) error {
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	console, err := os.OpenFile(ConsolePath(m.Dir), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer console.Close()
	cgroup, err := os.Open(b.cgroup)
	if err != nil {
		return err
	}
	defer cgroup.Close()

	b.init = exec.Command("/proc/self/exe")
	b.init.Env = []string{bootVariable + "=" + string(text)}
	b.init.Stdout, b.init.Stderr = console, console
	b.init.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC | syscall.CLONE_NEWCGROUP,
		UseCgroupFD: true,
		CgroupFD:    int(cgroup.Fd()),
		Setsid:      true,
		Pdeathsig:   syscall.SIGKILL,
	}
	if err := b.Network.Do(b.init.Start); err != nil {
		return err
	}
	ended := make(chan struct{})
	b.Ended = ended
	go func() {
		_ = b.init.Wait() // it always ends by a signal
		close(ended)
	}()
	return nil
}

// PID is the ID of the node's first process, as the host sees it.
func (b *Boot) PID() int { return b.init.Process.Pid }

// AskedForReboot knows the signal by which reboot(2) ends a PID namespace. The node must have ended.
func (b *Boot) AskedForReboot() bool {
	return b.init.ProcessState.Sys().(syscall.WaitStatus).Signal() == syscall.SIGHUP
}

// PowerCut kills all of a node's processes at once. Unlike a real cut it loses no write.
func (b *Boot) PowerCut() error {
	_ = b.init.Process.Kill() // the kernel kills the rest of its PID namespace
	<-b.Ended
	b.Network.Close()
	for start := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		if err := removeCgroup(b.cgroup); err == nil || time.Since(start) > cgroupTimeout {
			return err
		}
	}
}
