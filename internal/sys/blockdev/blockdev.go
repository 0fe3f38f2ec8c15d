// Package blockdev reads a machine's disks out of sysfs, and picks one by a selector.
package blockdev

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/terminal"
)

// Buses are the values of Disk.Bus that a selector can ask for.
var Buses = []string{"nvme", "sata", "scsi", "virtio", "mmc", "usb"}

// Disk is a whole disk. Its text is printable.
type Disk struct {
	// Name is the kernel's name for the disk, which may differ at the next boot.
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	Model  string `json:"model,omitempty"`
	Serial string `json:"serial,omitempty"`
	// WWN is in lower-case hex digits, where the disk has a real one.
	WWN string `json:"wwn,omitempty"`
	// Bus is empty for what has no hardware, such as a loop device.
	Bus string `json:"bus,omitempty"`
	// Removable holds for USB disks and SD cards too, which the kernel's own flag leaves out.
	Removable  bool `json:"removable"`
	ReadOnly   bool `json:"readOnly,omitempty"`
	SectorSize int  `json:"sectorSize"`
	// Partitions are the kernel's names.
	Partitions []string `json:"-"`

	root string
}

// Path is the device node.
func (d Disk) Path() string { return "/dev/" + d.Name }

// String is what a person can tell the disk by.
func (d Disk) String() string {
	parts := []string{d.Model, Size(d.Size), d.Bus}
	if d.Serial != "" {
		parts = append(parts, "serial "+d.Serial)
	}
	return fmt.Sprintf("%s (%s)", d.Path(), strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", "))
}

// Size counts as the label on a disk does, in thousands.
func Size(bytes int64) string { return humanize.Bytes(uint64(max(bytes, 0))) }

// List returns the disks of the machine whose /sys is under root. It leaves out empty drives,
// optical drives, and devices that are made of others.
func List(root string) []Disk {
	var disks []Disk
	entries, _ := os.ReadDir(filepath.Join(root, "sys/block"))
	for _, entry := range entries {
		name := entry.Name()
		// An eMMC shows its boot areas as disks, and a multipath NVMe drive its paths.
		hidden := strings.Contains(name, "boot") || fileio.Text(root, "sys/block", name, "hidden") == "1"
		if disk := Read(root, name); disk.Bus != "" && disk.Size > 0 && !hidden && !strings.HasPrefix(name, "sr") && !strings.HasPrefix(name, "fd") {
			disks = append(disks, disk)
		}
	}
	return disks
}

// Read describes the disk of that name.
func Read(root, name string) Disk {
	dir := filepath.Join(root, "sys/block", name)
	udev := udevFacts(root, fileio.Text(dir, "dev"))
	d := Disk{
		Name: name, root: root, Size: number(dir, "size") * 512, Bus: busOf(root, dir), ReadOnly: fileio.Text(dir, "ro") == "1",
		SectorSize: int(number(dir, "queue/logical_block_size")),
		// SCSI cuts a SATA disk's model short, and udev has it whole.
		Model:  terminal.Words(cmp.Or(strings.ReplaceAll(udev["ID_MODEL"], "_", " "), fileio.Text(dir, "device/model"), fileio.Text(dir, "device/name"))),
		Serial: terminal.Words(cmp.Or(udev["ID_SERIAL_SHORT"], fileio.Text(dir, "serial"), fileio.Text(dir, "device/serial"), serialPage(dir))),
		WWN:    normalWWN(cmp.Or(udev["ID_WWN_WITH_EXTENSION"], udev["ID_WWN"], fileio.Text(dir, "wwid"), fileio.Text(dir, "device/wwid"))),
	}
	d.Removable = fileio.Text(dir, "removable") == "1" || d.Bus == "usb" || fileio.Text(dir, "device/type") == "SD"
	files, _ := filepath.Glob(filepath.Join(dir, "*", "partition"))
	for _, file := range files {
		d.Partitions = append(d.Partitions, filepath.Base(filepath.Dir(file)))
	}
	return d
}

// Partition returns the device node of the partition with that number, or "".
func (d Disk) Partition(wanted int) string {
	for _, name := range d.Partitions {
		if number(d.root, "sys/block", d.Name, name, "partition") == int64(wanted) {
			return "/dev/" + name
		}
	}
	return ""
}

func busOf(root, dir string) string {
	target, _ := filepath.EvalSymlinks(dir)
	_, noDevice := os.Stat(filepath.Join(dir, "device"))
	switch name, path := filepath.Base(dir), strings.TrimPrefix(target, root); {
	case noDevice != nil:
		return ""
	case strings.Contains(path, "/usb"):
		return "usb"
	case strings.HasPrefix(name, "nvme"):
		return "nvme"
	case strings.HasPrefix(name, "mmcblk"):
		return "mmc"
	case strings.HasPrefix(name, "vd"), strings.HasPrefix(name, "xvd"):
		return "virtio"
	case strings.Contains(path, "/ata"), fileio.Text(dir, "device/vendor") == "ATA":
		return "sata"
	}
	return "scsi"
}

func udevFacts(root, device string) map[string]string {
	facts := map[string]string{}
	for line := range strings.Lines(fileio.Text(root, "run/udev/data", "b"+device)) {
		if key, value, found := strings.Cut(strings.TrimSpace(line), "="); found {
			facts[strings.TrimPrefix(key, "E:")] = value
		}
	}
	return facts
}

// serialPage reads SCSI's page of the serial number, which has a header of four bytes.
func serialPage(dir string) string {
	page, _ := os.ReadFile(filepath.Join(dir, "device/vpd_pg80"))
	return string(page[min(len(page), 4):])
}

// normalWWN returns "" for an ID that the kernel has made up from the model and serial number.
func normalWWN(text string) string {
	text = strings.ToLower(text)
	for _, prefix := range []string{"wwn-", "nvme-", "naa.", "eui.", "uuid.", "0x"} {
		text = strings.TrimPrefix(text, prefix)
	}
	text = strings.NewReplacer(":", "", "-", "", " ", "").Replace(text)
	if strings.Trim(text, "0123456789abcdef") != "" {
		return ""
	}
	return text
}

func number(path ...string) int64 {
	value, _ := strconv.ParseInt(fileio.Text(path...), 10, 64)
	return value
}

// LoopsOn returns the loop devices that a file is attached to.
func LoopsOn(file fs.FileInfo) []Disk {
	var loops []Disk
	dirs, _ := filepath.Glob("/sys/block/loop*")
	for _, dir := range dirs {
		if backing, err := os.Stat(fileio.Text(dir, "loop/backing_file")); err == nil && os.SameFile(backing, file) {
			loops = append(loops, Read("/", filepath.Base(dir)))
		}
	}
	return loops
}
