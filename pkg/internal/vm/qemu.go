package vm

import (
	"cmp"
	"os/exec"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

// arm64Firmware is UEFI that keeps no variables.
const arm64Firmware = "/usr/share/qemu-efi-aarch64/QEMU_EFI.fd"

// QEMU is the emulator for the guests of one architecture.
type QEMU struct {
	Arch string
	// KVM says that it works on this host. A guest of another architecture is emulated anyway.
	KVM bool
}

// Program returns the name of the emulator's program.
func (q QEMU) Program() string { return "qemu-system-" + cpuarch.Of(q.Arch).Machine }

// IsEmulated holds for a guest that runs without KVM.
func (q QEMU) IsEmulated() bool { return !q.KVM || cmp.Or(q.Arch, cpuarch.AMD64) != cpuarch.Host }

// Check names what the host lacks.
func (q QEMU) Check() error {
	_, err := exec.LookPath(q.Program())
	switch {
	case q.Arch == cpuarch.ARM64 && (err != nil || !fileio.Exists(arm64Firmware)):
		return problem.Errorf("%s or its firmware is not installed", q.Program()).WithRemedy("install the packages qemu-system-arm and qemu-efi-aarch64")
	case err != nil:
		return problem.Errorf("%s is not installed", q.Program()).WithRemedy("install the package qemu-system-x86")
	}
	return nil
}

// Board returns the arguments for the machine, its firmware and its processor.
func (q QEMU) Board() []string {
	// On an Intel of that age Linux switches page tables at each system call, which makes an emulated boot a third longer.
	board, cpu := []string{"-machine", "q35", "-vga", "std"}, EmulatedCPU+",vendor=AuthenticAMD"
	if q.Arch == cpuarch.ARM64 {
		board, cpu = []string{"-machine", "virt,gic-version=max", "-bios", arm64Firmware}, EmulatedARM64CPU
	}
	if q.IsEmulated() {
		return append(board, "-accel", "tcg,thread=multi", "-cpu", cpu)
	}
	return append(board, "-accel", "kvm", "-cpu", "host")
}
