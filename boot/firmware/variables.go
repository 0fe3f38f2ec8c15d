// Package firmware is what the initramfs reads from UEFI firmware, and changes in it.
package firmware

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"

	"imgbuild/internal/sys/fileio"
)

const variableDir = "/sys/firmware/efi/efivars"

// The vendors of variables.
const (
	global   = "8be4df61-93ca-11d2-aa0d-00e098032b8c"
	security = "d719b2cb-3d3a-4596-a3bc-dad00e67656f"
	systemd  = "4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
)

// The attributes of variables.
const (
	// persistent is non-volatile, and can be read at boot and at run time.
	persistent    = 0x07
	authenticated = 0x20
	appended      = 0x40
)

// immutableFlag is set by the kernel on variables that it does not know to be harmless.
const immutableFlag = 0x10

var utf16LE = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)

// IsUEFI does not hold on a machine that has booted by BIOS.
func IsUEFI() bool { return fileio.Exists(filepath.Dir(variableDir)) }

// Mount makes the variables readable.
func Mount() error {
	if fileio.Exists(path("SecureBoot", global)) {
		return nil
	}
	if err := unix.Mount("efivarfs", variableDir, "efivarfs", 0, ""); err != nil && !errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("cannot read the firmware's variables: %w", err)
	}
	return nil
}

func path(name, vendor string) string { return variableDir + "/" + name + "-" + vendor }

// read returns nil for a variable that is not set.
func read(name, vendor string) []byte {
	data, _ := os.ReadFile(path(name, vendor))
	return data[min(len(data), 4):] // The attributes come first.
}

func readText(name, vendor string) string {
	text, _ := utf16LE.NewDecoder().Bytes(read(name, vendor))
	return strings.TrimRight(string(text), "\x00")
}

func write(name, vendor string, attributes uint32, data []byte) error {
	if old, err := os.Open(path(name, vendor)); err == nil {
		flags, _ := unix.IoctlGetUint32(int(old.Fd()), unix.FS_IOC_GETFLAGS) // The write below reports any failure.
		_ = unix.IoctlSetPointerInt(int(old.Fd()), unix.FS_IOC_SETFLAGS, int(flags&^immutableFlag))
		_ = old.Close()
	}
	file, err := os.OpenFile(path(name, vendor), os.O_WRONLY|os.O_CREATE, 0o644)
	if err == nil {
		_, err = file.Write(slices.Concat(binary.LittleEndian.AppendUint32(nil, attributes), data))
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return fmt.Errorf("the firmware refuses its variable %s: %w", name, err)
	}
	return nil
}

// InSetupMode reports whether the firmware has no platform key, and so takes any.
func InSetupMode() bool { return bytes.Equal(read("SetupMode", global), []byte{1}) }

// HasSecureBoot reports whether the firmware has verified what it booted.
func HasSecureBoot() bool { return bytes.Equal(read("SecureBoot", global), []byte{1}) }

// WasMeasured reports whether the signed image found a TPM 2.0 to measure itself into.
func WasMeasured() bool { return len(read("StubPcrKernelImage", systemd)) > 0 }

// BootedESP returns the UUID of the partition that systemd-boot came from.
func BootedESP() string { return strings.ToLower(readText("LoaderDevicePartUUID", systemd)) }

// IsOnTrial reports whether systemd-boot has counted this boot.
func IsOnTrial() bool { return len(read("LoaderBootCountPath", systemd)) > 0 }
