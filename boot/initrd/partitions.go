package initrd

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

// worthGrowing is in the 512-byte sectors of sysfs. Alignment leaves less than this unused.
const worthGrowing = 16 << 11

// disk is the booted disk, as the kernel sees it.
type disk struct {
	blockDir   string
	name       string
	sectors    int64
	partitions map[int]partition
}

type partition struct {
	name           string
	start, sectors int64
}

// readDisk reads the disk that holds the named partition.
func readDisk(blockDir, partitionName string) (disk, error) {
	partitionDir, err := filepath.EvalSymlinks(filepath.Join(blockDir, partitionName))
	if err != nil {
		return disk{}, err
	}
	dir := filepath.Dir(partitionDir)
	found := disk{blockDir: blockDir, name: filepath.Base(dir), sectors: readNumber(dir, "size"), partitions: map[int]partition{}}
	files, _ := filepath.Glob(filepath.Join(dir, "*", "partition"))
	for _, file := range files {
		child := filepath.Dir(file)
		found.partitions[int(readNumber(child, "partition"))] = partition{
			name: filepath.Base(child), start: readNumber(child, "start"), sectors: readNumber(child, "size"),
		}
	}
	for number := bootlayout.BIOSPartition; number <= bootlayout.RootPartition; number++ {
		if _, ok := found.partitions[number]; !ok {
			return disk{}, problem.Errorf("%s has no partition %d", found.name, number).WithRemedy("write the whole image to the disk again")
		}
	}
	return found, nil
}

func readNumber(dir, name string) int64 {
	number, _ := strconv.ParseInt(fileio.Text(dir, name), 10, 64)
	return number
}

func (d disk) device(number int) string { return "/dev/" + d.partitions[number].name }

// renewFilesystemIDs and renewTable make this disk differ from others of the same image.
// Nothing stores the old IDs: GRUB reads the new ones at each boot.
func (d disk) renewFilesystemIDs(ctx context.Context) error {
	return errors.Join(
		command.Run(ctx, "tune2fs", "-U", "random", d.device(bootlayout.BootPartition)),
		command.Run(ctx, "tune2fs", "-U", "random", d.device(bootlayout.RootPartition)),
		command.Run(ctx, "fatlabel", "--volume-id", "--reset", d.device(bootlayout.ESPPartition)),
	)
}

// renewTable also moves the backup table to the end of the disk.
func (d disk) renewTable(ctx context.Context) error {
	return command.Run(ctx, "sgdisk", "--move-second-header", "--randomize-guids", "/dev/"+d.name)
}

// keepOnlyPartitions drops the others from the table. Their content stays on the disk.
func (d disk) keepOnlyPartitions(ctx context.Context, numbers []int) error {
	device := "/dev/" + d.name
	for number := range d.partitions {
		if number <= bootlayout.RootPartition || slices.Contains(numbers, number) {
			continue
		}
		if err := command.Run(ctx, "sgdisk", "--delete", strconv.Itoa(number), device); err != nil {
			return err
		}
		if err := command.Run(ctx, "partx", "--delete", "--nr", strconv.Itoa(number), device); err != nil {
			return err
		}
	}
	return nil
}

// roomAfterRoot counts the sectors up to the next partition or the end of the disk.
func (d disk) roomAfterRoot() int64 {
	root, limit := d.partitions[bootlayout.RootPartition], d.sectors
	for _, other := range d.partitions {
		if other.start > root.start {
			limit = min(limit, other.start)
		}
	}
	return limit - root.start - root.sectors
}

func (d disk) growRootPartition(ctx context.Context) error {
	// Ignition may have added partitions.
	now, err := readDisk(d.blockDir, d.partitions[bootlayout.RootPartition].name)
	if err != nil || now.roomAfterRoot() < worthGrowing {
		return err
	}
	device, number := "/dev/"+d.name, strconv.Itoa(bootlayout.RootPartition)
	if err := command.Feed(ctx, ",+\n", "sfdisk", "--no-reread", "--no-tell-kernel", "-N", number, device); err != nil {
		return err
	}
	return command.Run(ctx, "partx", "--update", "--nr", number, device)
}

// linkAsCoreOSBootDisk gives the disk the name under which Butane configs partition it.
func (d disk) linkAsCoreOSBootDisk(ctx context.Context) error {
	rule := fmt.Sprintf("SUBSYSTEM==\"block\", KERNEL==%q, SYMLINK+=\"disk/by-id/coreos-boot-disk\"\n", d.name)
	if _, err := fileio.Keep("/run/udev/rules.d/90-imgbuild-boot-disk.rules", []byte(rule), 0o644); err != nil {
		return err
	}
	if err := command.Run(ctx, "udevadm", "control", "--reload"); err != nil {
		return err
	}
	return command.Run(ctx, "udevadm", "trigger", "--settle", "--parent-match", filepath.Join(d.blockDir, d.name))
}
