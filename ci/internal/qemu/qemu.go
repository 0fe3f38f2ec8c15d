//go:build integration

// Package qemu boots images on a test LAN. Guests are always emulated, so that the tests
// behave alike on machines with and without a working KVM.
package qemu

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/testnet"
)

// Patience bounds any one wait for a guest. It only matters to a test that is failing.
const Patience = 12 * time.Minute

// The hardware that every guest reports.
const (
	Vendor = "Example"
	Model  = "EdgeBox-7"
)

// Debian's UEFI firmware, and its variables with Microsoft's keys enrolled.
const (
	secureFirmware  = "/usr/share/OVMF/OVMF_CODE_4M.secboot.fd"
	secureVariables = "/usr/share/OVMF/OVMF_VARS_4M.ms.fd"
)

// Machine is a guest's hardware. It boots from the first of CDROM, Stick and Disk.
type Machine struct {
	// SecureBoot picks UEFI with Secure Boot enforcing, in place of BIOS.
	SecureBoot bool
	// CDROM and Stick are read-only. Disk is raw or qcow2, by its name.
	CDROM, Stick, Disk string
	// VMware gives it the disk controller and the network card of an OVA.
	VMware bool
	// ConfigDrive is a second CD-ROM.
	ConfigDrive string
	// FirmwareConfig is a file to offer as the Ignition config in fw_cfg.
	FirmwareConfig  string
	CPUs, MemoryMiB int
}

// VM is a guest that can be switched off and on.
type VM struct {
	lan  *testnet.Net
	args []string
	dir  string

	boots     int
	poweredOn time.Time
	process   *exec.Cmd
	exited    chan struct{}
	monitor   io.Writer
	sticks    int
}

// Start switches a new guest on. It is off again when the test ends.
func Start(t testing.TB, lan *testnet.Net, machine Machine) *VM {
	t.Helper()
	need.Programs(t, "qemu-system-x86_64")
	vm := &VM{lan: lan, dir: t.TempDir()}
	mac := fmt.Sprintf("52:54:00:%02x:%02x:%02x", rand.IntN(256), rand.IntN(256), rand.IntN(256))
	card, disk := "virtio-net-pci", "virtio-blk-pci"
	if machine.VMware {
		card, disk = "vmxnet3", "scsi-hd"
	}
	vm.args = []string{
		"-nodefaults", "-display", "none", "-vga", "std", "-monitor", "stdio",
		"-machine", "q35,smm=on", "-accel", "tcg,thread=multi", "-cpu", "qemu64", "-smp", strconv.Itoa(cmp.Or(machine.CPUs, 2)),
		"-m", strconv.Itoa(cmp.Or(machine.MemoryMiB, 1536)),
		"-uuid", uuid.NewString(), "-smbios", "type=1,manufacturer=" + Vendor + ",product=" + Model,
		"-netdev", "tap,id=lan,script=no,downscript=no,ifname=" + lan.Tap(t), "-device", card + ",netdev=lan,romfile=,mac=" + mac,
		"-device", "qemu-xhci", "-device", "virtio-rng-pci",
	}
	if machine.VMware {
		vm.args = append(vm.args, "-device", "pvscsi")
	}
	for index, drive := range []struct{ file, device, options string }{
		{machine.CDROM, "ide-cd,bus=ide.0", "readonly=on"},
		{machine.Stick, "usb-storage,removable=on", "readonly=on"},
		{machine.Disk, disk, "cache=unsafe"},
		{machine.ConfigDrive, "ide-cd,bus=ide.1", "readonly=on"},
	} {
		if drive.file != "" {
			id := fmt.Sprint("drive", index)
			vm.args = append(vm.args, "-drive", driveSpec(id, drive.file)+","+drive.options,
				"-device", fmt.Sprintf("%s,drive=%s,bootindex=%d", drive.device, id, index))
		}
	}
	if machine.FirmwareConfig != "" {
		vm.args = append(vm.args, "-fw_cfg", "name=opt/com.coreos/config,file="+escape(machine.FirmwareConfig))
	}
	if machine.SecureBoot {
		vm.args = append(vm.args, secureBootArgs(t, vm.dir)...)
	}
	t.Cleanup(func() {
		vm.PowerOff()
		if t.Failed() {
			need.Keep(t, "console-"+mac+".log", vm.Console())
			t.Logf("the end of the console:\n%s", tail(vm.Console(), 30))
		}
	})
	vm.PowerOn(t)
	return vm
}

func secureBootArgs(t testing.TB, dir string) []string {
	t.Helper()
	variables, err := os.ReadFile(secureVariables)
	if err != nil {
		need.Missing(t, "the package ovmf is not installed: %v", err)
	}
	own := filepath.Join(dir, "variables.fd")
	if err := os.WriteFile(own, variables, 0o600); err != nil {
		t.Fatal(err)
	}
	return []string{
		"-global", "driver=cfi.pflash01,property=secure,value=on",
		"-drive", "if=pflash,format=raw,readonly=on,file=" + secureFirmware,
		"-drive", "if=pflash,format=raw,file=" + escape(own),
	}
}

func driveSpec(id, file string) string {
	format := "raw"
	if filepath.Ext(file) == ".qcow2" {
		format = "qcow2"
	}
	return fmt.Sprintf("if=none,id=%s,format=%s,file=%s", id, format, escape(file))
}

func escape(value string) string { return strings.ReplaceAll(value, ",", ",,") }

// PowerOn starts the same hardware again, with an empty console.
func (vm *VM) PowerOn(t testing.TB) {
	t.Helper()
	vm.boots++
	process := vm.lan.Command(t.Context(), "qemu-system-x86_64", append(vm.args, "-serial", "file:"+vm.consoleFile())...)
	process.Stderr = t.Output()
	monitor, err := process.StdinPipe()
	if err == nil {
		err = process.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	exited := make(chan struct{})
	go func() {
		_ = process.Wait()
		close(exited)
	}()
	vm.process, vm.monitor, vm.exited, vm.poweredOn = process, monitor, exited, time.Now()
}

// PowerOff cuts the power.
func (vm *VM) PowerOff() {
	if vm.process != nil {
		_ = vm.process.Process.Kill()
		<-vm.exited
	}
}

// Uptime is the time since the power came on.
func (vm *VM) Uptime() time.Duration { return time.Since(vm.poweredOn).Round(time.Second) }

// Plug plugs a USB stick into the running guest. It is writable, so that a test can tell
// whether the guest wrote to it.
func (vm *VM) Plug(t testing.TB, image string) {
	t.Helper()
	vm.sticks++
	id := fmt.Sprint("stick", vm.sticks)
	_, err := fmt.Fprintf(vm.monitor, "drive_add 0 %q\ndevice_add usb-storage,removable=on,drive=%s\n", driveSpec(id, image), id)
	if err != nil {
		t.Fatal(err)
	}
}
