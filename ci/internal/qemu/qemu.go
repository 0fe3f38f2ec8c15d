//go:build integration

// Package qemu boots images on a test LAN. Guests are always emulated, so that the tests
// behave alike on machines with and without a working KVM.
package qemu

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/testutil/testneed"
)

// Timeout bounds any one wait for a guest. It only matters to a test that is failing.
var Timeout = 25 * time.Minute

// The hardware that every guest reports.
const (
	Vendor = "Example"
	Model  = "EdgeBox-7"
)

// VM is a guest that can be switched off and on.
type VM struct {
	lan     *testnet.Net
	program string
	args    []string
	dir     string
	trunk   []*os.File
	board   *Board

	boots     int
	poweredOn time.Time
	process   *exec.Cmd
	exited    chan struct{}
	monitor   io.Writer
	serial    net.Conn
	sticks    int
}

// Start switches a new guest on. It is off again when the test ends.
func Start(t testing.TB, lan *testnet.Net, machine Machine) *VM {
	t.Helper()
	program := "qemu-system-" + cpuarch.Of(machine.Arch).Machine
	testneed.Programs(t, program)
	vm := &VM{lan: lan, program: program, dir: t.TempDir(), board: machine.Board}
	machine.MAC = cmp.Or(machine.MAC, fmt.Sprintf("52:54:00:%02x:%02x:%02x", rand.IntN(256), rand.IntN(256), rand.IntN(256)))
	network := "tap,id=lan,script=no,downscript=no,ifname="
	if machine.VLAN == 0 {
		network += lan.Tap(t)
	} else {
		network, vm.trunk = "socket,id=lan,fd=3", []*os.File{lan.Trunk(t, machine.VLAN)}
	}
	vm.args = append(machine.args(t, vm.dir), "-netdev", network)
	for i, card := range machine.MoreCards {
		id := fmt.Sprint("lan", i+2)
		vm.args = append(vm.args, "-netdev", "tap,id="+id+",script=no,downscript=no,ifname="+lan.Tap(t), "-device", card+",netdev="+id)
	}
	t.Cleanup(func() {
		vm.PowerOff()
		if t.Failed() {
			// Guests that stand for one machine share a MAC.
			need.Keep(t, "console-"+filepath.Base(vm.dir)+"-"+machine.MAC+".log", vm.Console())
			t.Logf("the end of the console:\n%s", tail(vm.Console(), 30))
		}
	})
	vm.PowerOn(t)
	return vm
}

// PowerOn starts the same hardware again, with an empty console.
func (vm *VM) PowerOn(t testing.TB) {
	t.Helper()
	vm.boots++
	serial := []string{"-serial", "file:" + vm.consoleFile()}
	if vm.board != nil {
		vm.board.powerOn(t)
		serial = []string{"-serial", "chardev:serial", "-chardev", "socket,id=serial,server=on,wait=off,path=" + vm.board.serialSocket() + ",logfile=" + escape(vm.consoleFile())}
	}
	process := vm.lan.Command(t.Context(), vm.program, append(vm.args, serial...)...)
	process.Stderr, process.ExtraFiles = t.Output(), vm.trunk
	monitor, err := process.StdinPipe()
	if err == nil {
		err = process.Start()
	}
	testneed.Must(t, err)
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
	if vm.board != nil && vm.process != nil {
		vm.board.powerOff()
	}
	vm.process = nil
}

// Command gives QEMU's monitor a line.
func (vm *VM) Command(t testing.TB, line string) {
	t.Helper()
	_, err := fmt.Fprintln(vm.monitor, line)
	testneed.Must(t, err)
}

// Uptime is the time since the power came on.
func (vm *VM) Uptime() time.Duration { return time.Since(vm.poweredOn).Round(time.Second) }

// Plug plugs a USB stick into the running guest. It is writable, so that a test can tell
// whether the guest wrote to it.
func (vm *VM) Plug(t testing.TB, image string) {
	t.Helper()
	vm.sticks++
	id := fmt.Sprint("stick", vm.sticks)
	vm.Command(t, fmt.Sprintf("drive_add 0 %q\ndevice_add usb-storage,removable=on,drive=%s", driveSpec(id, image), id))
}
