package blockdev

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// machine lays out sysfs as the kernel does, for a box with one disk of each kind.
func machine(t *testing.T) string {
	root := t.TempDir()
	write := func(path, text string) {
		path = filepath.Join(root, path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text+"\n"), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	link := func(dir, target string) {
		write(dir+"/.keep", "")
		if err := os.Symlink(filepath.Join(root, target), filepath.Join(root, dir, filepath.Base(target))); err != nil {
			t.Fatal(err)
		}
	}
	for path, files := range map[string]map[string]string{
		"pci0/nvme/nvme0n1": {"size": "500118192", "dev": "259:0", "device/model": "Samsung SSD 980  ",
			"device/serial": " S64DNX0R1", "wwid": "eui.002538d211a0b1c2"},
		"pci0/ata1/sda": {"size": "1953525168", "dev": "8:0", "device/model": "WDC WD10EZEX-08W", "device/vpd_pg80": "\x00\x80\x00\x14  WD-1",
			"device/wwid": "naa.50014ee2b1", "sda1/partition": "1", "sda1/dev": "8:1", "sda1/holders/dm-0": ""},
		"pci0/ata2/sdb":      {"size": "1953525168", "dev": "8:16", "device/model": "ST1000\x1b[2J", "device/wwid": "t10.ATA ST1000"},
		"pci0/usb1/sdc":      {"size": "30031872", "dev": "8:32", "device/model": "Ultra", "device/serial": "4C53"},
		"pci0/usb1/sdd":      {"size": "0", "dev": "8:48", "device/model": "Card Reader"},
		"pci0/ata3/sr0":      {"size": "2097151", "dev": "11:0", "device/model": "DVD"},
		"mmc0/mmcblk0":       {"size": "61071360", "dev": "179:0", "device/name": "DA4032", "device/type": "MMC"},
		"mmc0/mmcblk0boot0":  {"size": "8192", "dev": "179:8", "device/name": "DA4032"},
		"virtual/block/dm-0": {"size": "1000", "dev": "254:0"},
	} {
		for name, text := range files {
			write("sys/devices/"+path+"/"+name, text)
		}
		link("sys/block", "sys/devices/"+path)
		link("sys/class/block", "sys/devices/"+path)
	}
	link("sys/class/block", "sys/devices/pci0/ata1/sda/sda1")
	write("run/udev/data/b8:0", "E:ID_MODEL=WDC_WD10EZEX-08WN4A0")
	write("proc/self/mountinfo", "25 1 254:0 / / rw - ext4 /dev/mapper/root rw\n26 25 0:40 / /media/my\\040stick rw - btrfs /dev/sdc rw")
	write("proc/swaps", "Filename Type\n/dev/sdb      partition")
	return root
}

func TestSelectorPicksOneDiskOrNone(t *testing.T) {
	disks := List(machine(t))
	for text, want := range map[string]string{
		"bus=nvme": "nvme0n1", " Bus : NVMe ": "nvme0n1", "serial=s64d*": "nvme0n1", `model="Samsung SSD 980"`: "nvme0n1", "size=256G": "nvme0n1",
		"wwn=nvme-eui.002538D211A0B1C2": "nvme0n1", "size>100GiB, size<0.5TB": "nvme0n1", "size>=100G,smallest": "nvme0n1",
		"serial=WD-1": "sda", "wwn=0x50014ee2b1": "sda", "model=WDC_WD10EZEX-08WN4A0": "sda",
		"smallest": "mmcblk0", "bus=mmc": "mmcblk0", "bus=usb": "sdc", "serial=4C53": "sdc",
		"any": "4 disks match", "largest": "2 disks match", "bus=sata": "2 disks match", "serial=*,size<20G": "no disk matches", "model=Ultra": "no disk matches",
		"/dev/sda": "may be another disk", "": "no term", "bus=nvme,": "no term", "sise>1G": "no term", "serial>3": "no term", "smallest,largest": "no term",
		"size>100": "not a size", "bus=pci": "not a bus", "wwn=disk": "not a WWN",
	} {
		selector, err := ParseSelector(text)
		var disk Disk
		if err == nil {
			if again, _ := NormalSelector(selector.String()); again != selector.String() {
				t.Errorf("%q: its normal form %q reads as %q", text, selector, again)
			}
			disk, err = selector.Pick(disks)
		}
		if disk.Name != want && (err == nil || !strings.Contains(want, " ") || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q: got %q, %v; want %q", text, disk.Name, err, want)
		}
		if err != nil && strings.Contains(err.Error(), "\x1b") {
			t.Errorf("%q: a disk steers the terminal: %q", text, err)
		}
	}
}

func TestUseFollowsWhatIsStackedOnADisk(t *testing.T) {
	root := machine(t)
	for name, want := range map[string]string{
		"sda": "{[/] false [dm-0]} true", "sdb": "{[] true []} false", "sdc": "{[/media/my stick] false []} false", "nvme0n1": "{[] false []} false",
	} {
		if use := Read(root, name).Use(); fmt.Sprint(use, use.System()) != want {
			t.Errorf("%s: %v, want %s", name, use, want)
		}
	}
}
