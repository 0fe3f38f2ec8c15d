package hardware

import (
	"os"
	"path/filepath"
	"strings"

	"imgbuild/firstboot/internal/host/nodefile"
)

// Removable reports whether a whole disk, given as its folder in /sys/class/block, is USB,
// SD or optical. The kernel's own flag means that the medium leaves the drive, so many USB
// disks and SD slots do not set it.
func Removable(root, disk string) bool {
	if strings.HasPrefix(filepath.Base(disk), "fd") {
		return false // Virtual machines have a floppy drive that answers slowly and is empty.
	}
	target, _ := os.Readlink(disk)
	return nodefile.Text(disk, "removable") == "1" || nodefile.Text(disk, "device/type") == "SD" ||
		strings.Contains(strings.TrimPrefix(target, root), "/usb")
}

// fixedDisks counts the disks that are built in.
func fixedDisks(root string) int {
	disks, _ := filepath.Glob(filepath.Join(root, "sys/class/block/*"))
	count := 0
	for _, disk := range disks {
		name := filepath.Base(disk)
		// An eMMC shows its boot areas as disks, and a multipath NVMe drive its paths.
		hidden := strings.Contains(name, "boot") || strings.HasPrefix(name, "fd") || nodefile.Text(disk, "hidden") == "1"
		if nodefile.Exists(disk, "device") && !hidden && !Removable(root, disk) && nodefile.Text(disk, "size") != "0" {
			count++
		}
	}
	return count
}
