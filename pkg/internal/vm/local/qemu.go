package local

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/nsnode"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/vm"
)

const (
	diskFile   = "disk.qcow2"
	configFile = "config.iso"
	// portShift takes a forwarded port away from those that the host's own servers use.
	portShift = 20000
)

// forwarded are the ports of SSH and the API server.
var forwarded = []uint16{22, 6443}

// qemu needs no root. Each machine has two interfaces: the lab's LAN, which is a socket that only
// this user can reach, and QEMU's own NAT, through which the host reaches it.
type qemu struct {
	owner     vm.Owner
	id        []byte
	switchDir string
	kvm       bool
}

// QEMU returns a host of virtual machines, which are kept in dir.
func QEMU(owner vm.Owner, dir string, kvm bool) *Host {
	id, _ := hex.DecodeString(owner.ID) // It is four bytes of a digest.
	return &Host{owner, dir, qemu{owner, id, filepath.Join(dir, lanName), kvm}}
}

// KVMWorks runs a guest whose BIOS finds no disk and so ends it. Where KVM is there but broken, as
// in some nested machines, that guest stalls.
func KVMWorks(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, vm.ProbeTimeout)
	defer cancel()
	emulator := vm.QEMU{Arch: cpuarch.Host, KVM: true}
	args := append(emulator.Board(), "-m", "64", "-nodefaults", "-display", "none")
	if !cpuarch.Of(cpuarch.Host).BIOS { // UEFI never gives up, so there it is enough that the guest can be made.
		return command.Feed(ctx, "quit\n", emulator.Program(), append(args, "-S", "-monitor", "stdio")...) == nil
	}
	return command.Run(ctx, emulator.Program(), append(args, "-no-reboot", "-boot", "reboot-timeout=0")...) == nil
}

func (qemu) check() error {
	if _, err := exec.LookPath("qemu-img"); err != nil {
		return problem.New("qemu-img is not installed", "install the package qemu-utils")
	}
	return nil
}

func (qemu) footprint(size vm.Size) vm.Size { return size }
func (qemu) disconnect() error              { return nil }

func (q qemu) connect(netip.Prefix) error {
	if lanKeeper(q.owner) != 0 {
		return nil
	}
	// A machine cannot be plugged in while it runs, so one that has no switch has to start again.
	if err := endProcesses(context.Background(), q.owner, func(string) bool { return true }); err != nil {
		return err
	}
	return startKeeper(q.owner.Tag(vm.Machine{Name: lanName}), duty{SwitchDir: q.switchDir})
}

// reach gives each machine a loopback address of its own, so that no port has to be chosen.
func (q qemu) reach(at netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 1 + q.id[0]%254, q.id[1], at.Addr().As4()[3]}), at.Port()+portShift)
}

func (qemu) install(ctx context.Context, dir string, r record, ignition []byte) error {
	drive, driveErr := vm.ConfigDrive(ignition)
	size, sizeErr := image.DiskSize(r.Image.Path)
	if err := errors.Join(driveErr, sizeErr); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(filepath.Join(dir, configFile), drive, 0o600),
		command.Run(ctx, "qemu-img", "create", "-f", "qcow2", "-F", r.Image.Format, "-b", r.Image.Path,
			filepath.Join(dir, diskFile), strconv.FormatInt(r.Size.DiskBytes(size), 10)))
}

func (q qemu) start(ctx context.Context, dir string, r record, tag string) error {
	quoted := func(path string) string { return strings.ReplaceAll(path, ",", ",,") }
	nat := "user,id=nat,ipv6=off"
	for _, port := range forwarded {
		nat += fmt.Sprintf(",hostfwd=tcp:%s-:%d", q.reach(netip.AddrPortFrom(r.Address, port)), port)
	}
	cable, err := dialSwitch(q.switchDir)
	if err != nil {
		return problem.Errorf("the lab's switch does not answer (%w)", err).WithRemedy("run 'imgbuild lab up' again")
	}
	defer cable.Close()
	plug, err := cable.File()
	if err != nil {
		return err
	}
	defer plug.Close()
	emulator := vm.QEMU{Arch: r.Image.Arch, KVM: q.kvm}
	process := exec.CommandContext(ctx, emulator.Program(), slices.Concat(emulator.Board(), []string{
		"-name", r.Name, "-uuid", r.DMI["product_uuid"], "-daemonize", "-nodefaults", "-display", "none",
		"-smp", strconv.Itoa(r.Size.CPUs), "-m", strconv.Itoa(r.Size.MemoryMiB), "-device", "virtio-rng-pci",
		"-drive", "if=virtio,format=qcow2,file=" + quoted(filepath.Join(dir, diskFile)),
		"-drive", "if=virtio,format=raw,readonly=on,file=" + quoted(filepath.Join(dir, configFile)),
		"-chardev", "file,id=console,path=" + quoted(nsnode.ConsolePath(dir)), "-serial", "chardev:console",
		"-netdev", "socket,id=lan,fd=3", "-device", "virtio-net-pci,netdev=lan,romfile=,mac=" + r.MAC,
		"-netdev", nat, "-device", "virtio-net-pci,netdev=nat,romfile=,mac=56" + r.MAC[2:],
	})...)
	process.Env = append(os.Environ(), tagVariable+"="+tag)
	process.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	process.ExtraFiles = []*os.File{plug}
	_, err = command.Output(process)
	return err
}
