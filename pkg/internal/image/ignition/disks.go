package ignition

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/field"
)

// bootDisk is the link that the initramfs makes to the disk that it booted from.
const bootDisk = "/dev/disk/by-id/coreos-boot-disk"

// imagePartitions are the labels of the image's partitions, from number 1.
var imagePartitions = []string{"BIOS-BOOT", "EFI-SYSTEM", "imgbuild-config", "boot", "root"}

const rootPartition = 5

func (c *Config) checkDisks() {
	for i, disk := range c.spec.Storage.Disks {
		if disk.Device != bootDisk {
			continue
		}
		at := location{"storage", "disks", i}
		if Value(disk.WipeTable) {
			c.fail(at.with("wipeTable"), "wiping the boot disk would destroy the OS", "remove it; new partitions can follow the image's five")
		}
		rootSized := slices.ContainsFunc(disk.Partitions, func(p types.Partition) bool { return p.Number == rootPartition })
		for p, partition := range disk.Partitions {
			c.report(at.with("partitions", p), checkBootPartition(partition))
			if p == 0 && !rootSized && Value(partition.StartMiB) == 0 {
				c.note(at.with("partitions", p), "this partition will start right after root, which then cannot grow",
					"give it a start that leaves root enough room")
			}
		}
	}
}

func checkBootPartition(p types.Partition) error {
	labelled := slices.Index(imagePartitions, Value(p.Label)) + 1
	switch {
	case labelled == 0 && (p.Number == 0 || p.Number > len(imagePartitions)):
		return nil
	case labelled == rootPartition && p.Number != rootPartition:
		return problem.New("root is partition 5 of this image", "set its number to 5")
	case p.Number != rootPartition || (p.Label != nil && labelled != rootPartition):
		return problem.New("partitions 1 to 5 of the boot disk are the image's own ("+strings.Join(imagePartitions, ", ")+")",
			"give a new partition another label, and no number or one from 6 up")
	case Value(p.WipePartitionEntry) || (p.ShouldExist != nil && !*p.ShouldExist) || Value(p.StartMiB) != 0 || p.GUID != nil || p.TypeGUID != nil:
		return problem.New("the root partition cannot be remade, moved or removed", "give it only a size, with resize")
	case p.SizeMiB != nil && !Value(p.Resize):
		return problem.New("the root partition exists already, with another size", "set resize to true")
	}
	return nil
}

// holdsOS says whether a device name leads to the boot disk or one of the image's partitions.
func holdsOS(device string) bool {
	if number, numbered := strings.CutPrefix(device, bootDisk+"-part"); numbered {
		n, err := strconv.Atoi(number)
		return err == nil && n <= len(imagePartitions)
	}
	dir, name := path.Split(device)
	return device == bootDisk || (dir == "/dev/disk/by-label/" || dir == "/dev/disk/by-partlabel/") && slices.Contains(imagePartitions, name)
}

func (c *Config) checkFilesystems() {
	const elsewhere = "put the data on a partition or a disk of its own, mounted under /var"
	for i, filesystem := range c.spec.Storage.Filesystems {
		at := location{"storage", "filesystems", i}
		if Value(filesystem.Format) == "btrfs" {
			c.fail(at.with("format"), "the node cannot make btrfs", "use ext4 or xfs")
		}
		switch label, mount := Value(filesystem.Label), Value(filesystem.Path); {
		case holdsOS(filesystem.Device):
			c.fail(at.with("device"), filesystem.Device+" holds the OS, and the node cannot remake it", elsewhere)
		case label == "root" || label == "boot":
			c.fail(at.with("label"), fmt.Sprintf("the node cannot move %s to a new file system", label), elsewhere)
		case mount == "/" || field.Within(mount, "/boot") || field.Within(mount, "/sysroot") || field.Within(field.RealPath(mount), "/usr"):
			c.fail(at.with("path"), mount+" belongs to the OS", elsewhere)
		}
	}
}

// CheckLive refuses what a live ISO cannot honour.
func (c *Config) CheckLive() error {
	var problems problem.List
	problems.Add(c.checkFixedBoot("a live ISO", "build a raw or qcow2 image, or name another disk"))
	for _, child := range c.children {
		problems.Add(child.CheckLive())
	}
	return problems.Err()
}

// checkFixedBoot is for a system on which Ignition can change neither the kernel's arguments nor the boot disk.
func (c *Config) checkFixedBoot(system, otherDisk string) error {
	noDisk := system + " has no boot disk for Ignition to change"
	var problems problem.List
	problems.Add(c.checkFixedArguments(system))
	for i, disk := range c.spec.Storage.Disks {
		if strings.HasPrefix(disk.Device, bootDisk) {
			problems.Add(c.problemAt(location{"storage", "disks", i, "device"}, noDisk, otherDisk))
		}
	}
	for i, filesystem := range c.spec.Storage.Filesystems {
		if strings.HasPrefix(filesystem.Device, bootDisk) {
			problems.Add(c.problemAt(location{"storage", "filesystems", i, "device"}, noDisk, otherDisk))
		}
	}
	return problems.Err()
}

func (c *Config) checkFixedArguments(system string) error {
	if arguments := c.spec.KernelArguments; len(arguments.ShouldExist)+len(arguments.ShouldNotExist) == 0 {
		return nil
	}
	return c.problemAt(location{"kernelArguments"}, system+" cannot change its own kernel arguments", "set customizations.kernel.append in the blueprint")
}
