// Package cpuarch is all that the builder and the nodes need to know about the architectures' differences.
package cpuarch

import (
	"debug/elf"
	"runtime"
	"strings"

	"imgbuild/internal/text/problem"
)

// The architectures, by the names that Go, Debian and container images share.
const (
	AMD64 = "amd64"
	ARM64 = "arm64"
)

// Host is the architecture of this program.
const Host = runtime.GOARCH

// Names lists the architectures.
var Names = []string{AMD64, ARM64}

// Facts are the properties of an architecture.
type Facts struct {
	// Machine is its name for the kernel, QEMU and osbuild.
	Machine string
	ELF     elf.Machine
	// EFI ends the names of its UEFI programs, as in grubx64.efi.
	EFI string
	// BIOS says that its machines may boot without UEFI.
	BIOS bool
	// SerialConsole is the device of the first serial port.
	SerialConsole string
}

// Of returns the facts of an architecture. Any other name is taken for amd64.
func Of(name string) Facts {
	if name == ARM64 {
		return Facts{Machine: "aarch64", ELF: elf.EM_AARCH64, EFI: "aa64", SerialConsole: "ttyAMA0"}
	}
	return Facts{Machine: "x86_64", ELF: elf.EM_X86_64, EFI: "x64", BIOS: true, SerialConsole: "ttyS0"}
}

// Other returns the architecture that is not this one.
func Other(name string) string {
	if name == ARM64 {
		return AMD64
	}
	return ARM64
}

// Parse reads an architecture as a user writes it.
func Parse(text string) (string, error) {
	word := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(text)), "-", "_")
	for _, name := range Names {
		if word == name || word == Of(name).Machine {
			return name, nil
		}
	}
	return "", problem.Errorf("%.100q is not an architecture that imgbuild builds", text).WithRemedy("use amd64 (x86_64) or arm64 (aarch64)")
}

// OfELF names the architecture that a program is for.
func OfELF(machine elf.Machine) string {
	for _, name := range Names {
		if Of(name).ELF == machine {
			return name
		}
	}
	return strings.TrimPrefix(machine.String(), "EM_")
}
