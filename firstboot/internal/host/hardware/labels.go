package hardware

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"imgbuild/internal/kube/label"
	"imgbuild/internal/sys/fileio"
)

// Labels describes the machine whose /sys and /proc are under root. What is unknown is
// left out.
func Labels(root string) map[string]string {
	cpuinfo := fileio.Text(root, "proc/cpuinfo")
	facts := map[string]string{
		"vendor":         cmp.Or(dmi(root, "sys_vendor"), dmi(root, "board_vendor")),
		"model":          cmp.Or(dmi(root, "product_name"), dmi(root, "board_name")),
		"cpu":            cpuNoise.ReplaceAllString(firstValue(cpuinfo, "model name"), ""),
		"memory":         memory(root),
		"disks":          strconv.Itoa(fixedDisks(root)),
		"virtualization": virtualization(root, cpuinfo),
		"gpu":            gpu(root),
		"tpm":            tpm(root),
	}
	if cpus := len(processorLine.FindAllString(cpuinfo, -1)); cpus > 0 {
		facts["cpus"] = strconv.Itoa(cpus)
	}
	labels := map[string]string{}
	for name, fact := range facts {
		if value := LabelValue(fact); value != "" {
			labels[label.HardwarePrefix+name] = value
		}
	}
	return labels
}

var (
	processorLine = regexp.MustCompile(`(?m)^processor\s*:`)
	cpuNoise      = regexp.MustCompile(`(?i)\((R|TM)\)| CPU\b| Processor\b| @.*`)
	notInLabel    = regexp.MustCompile(`[^A-Za-z0-9_.]+`)
)

// LabelValue makes any text a valid label value.
func LabelValue(text string) string {
	value := strings.Trim(notInLabel.ReplaceAllString(text, "-"), "-_.")
	return strings.TrimRight(value[:min(len(value), 63)], "-_.")
}

// firstValue reads a file of "key : value" lines.
func firstValue(text, key string) string {
	for line := range strings.Lines(text) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == key {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// memory rounds up to whole GiB, since the kernel leaves out what it and the firmware keep.
func memory(root string) string {
	kib, err := strconv.Atoi(strings.TrimSuffix(firstValue(fileio.Text(root, "proc/meminfo"), "MemTotal"), " kB"))
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%dGi", (kib+1<<20-1)>>20)
}

func virtualization(root, cpuinfo string) string {
	if !slices.Contains(strings.Fields(firstValue(cpuinfo, "flags")), "hypervisor") {
		return "none"
	}
	firmware := strings.ToLower(dmi(root, "sys_vendor") + " " + dmi(root, "product_name"))
	for _, name := range []string{"vmware", "virtualbox", "microsoft", "xen", "amazon", "google", "openstack", "parallels", "kvm", "qemu"} {
		if strings.Contains(firmware, name) {
			return name
		}
	}
	return "other"
}

// gpu names the maker of the strongest graphics device. The display adapters of servers
// and virtual machines do not count.
func gpu(root string) string {
	var vendors []string
	devices, _ := filepath.Glob(filepath.Join(root, "sys/bus/pci/devices/*"))
	for _, device := range devices {
		if strings.HasPrefix(fileio.Text(device, "class"), "0x03") {
			vendors = append(vendors, fileio.Text(device, "vendor"))
		}
	}
	for _, maker := range []struct{ id, name string }{{"0x10de", "nvidia"}, {"0x1002", "amd"}, {"0x8086", "intel"}} {
		if slices.Contains(vendors, maker.id) {
			return maker.name
		}
	}
	return "none"
}

func tpm(root string) string {
	switch fileio.Text(root, "sys/class/tpm/tpm0/tpm_version_major") {
	case "2":
		return "2.0"
	case "1":
		return "1.2"
	}
	return "none"
}

// Removable reports whether a whole disk, given as its folder in /sys/class/block, is USB,
// SD or optical. The kernel's own flag means that the medium leaves the drive, so many USB
// disks and SD slots do not set it.
func Removable(root, disk string) bool {
	if strings.HasPrefix(filepath.Base(disk), "fd") {
		return false // Virtual machines have a floppy drive that answers slowly and is empty.
	}
	target, _ := os.Readlink(disk)
	return fileio.Text(disk, "removable") == "1" || fileio.Text(disk, "device/type") == "SD" ||
		strings.Contains(strings.TrimPrefix(target, root), "/usb")
}

// fixedDisks counts the disks that are built in.
func fixedDisks(root string) int {
	disks, _ := filepath.Glob(filepath.Join(root, "sys/class/block/*"))
	count := 0
	for _, disk := range disks {
		name := filepath.Base(disk)
		// An eMMC shows its boot areas as disks, and a multipath NVMe drive its paths.
		hidden := strings.Contains(name, "boot") || strings.HasPrefix(name, "fd") || fileio.Text(disk, "hidden") == "1"
		if fileio.Exists(disk, "device") && !hidden && !Removable(root, disk) && fileio.Text(disk, "size") != "0" {
			count++
		}
	}
	return count
}
