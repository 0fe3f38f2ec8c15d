package bootlayout

import (
	"strings"

	"imgbuild/internal/osimage/cpuarch"
)

// Where a plain system has shim, GRUB and MokManager.
const (
	// LoaderDir is on the ESP. Firmware boots from there without an entry.
	LoaderDir = "EFI/BOOT"
	// LoadersInOS has the same files, from which a node updates its ESP.
	LoadersInOS = "/usr/lib/imgbuild/efi"
	// LoaderDateFile is in both folders, and has the time of the lock that the loaders are from.
	LoaderDateFile = "BUILT.TXT"
)

// ShimFile returns the name in LoaderDir that firmware starts.
func ShimFile(arch string) string { return "BOOT" + strings.ToUpper(cpuarch.Of(arch).EFI) + ".EFI" }
