package initrd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/google/uuid"

	"imgbuild/boot/firmware"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/sys/blockdev"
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
	return found, nil
}

func (d disk) has(number int) bool { return d.partitions[number].name != "" }

func (d disk) checkHas(numbers ...int) error {
	for _, number := range numbers {
		if !d.has(number) {
			return problem.Errorf("%s has no partition %d", d.name, number).WithRemedy("write the whole image to the disk again")
		}
	}
	return nil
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

// renewTable also moves the backup table to the end of the disk. The IDs that an installer has drawn stay, as the
// firmware's boot entry has one of them. An image's are hashes.
func (d disk) renewTable(ctx context.Context) error {
	const random = 4
	args := []string{"--move-second-header", "/dev/" + d.name}
	tags, _ := blockdev.Probe(ctx, "blkid", d.device(bootlayout.ESPPartition)) // Without an answer, they are renewed.
	if id, err := uuid.Parse(tags["PART_ENTRY_UUID"]); err != nil || id.Version() != random {
		args = append(args, "--randomize-guids")
	}
	return errors.Join(command.Run(ctx, "sgdisk", args...), d.keepBootable())
}

// keepBootable follows whatever writes the table, as that may clear the MBR's boot flag.
func (d disk) keepBootable() error {
	if firmware.IsUEFI() {
		return nil
	}
	return bootlayout.MarkBootable("/dev/" + d.name)
}

// keepOnlyPartitions drops the others from the table. Their content stays on the disk.
func (d disk) keepOnlyPartitions(ctx context.Context, numbers []int) error {
	added := slices.DeleteFunc(slices.Sorted(maps.Keys(d.partitions)), func(number int) bool {
		return number <= bootlayout.RootPartition || slices.Contains(numbers, number)
	})
	return d.removePartitions(ctx, added...)
}

// removePartitions passes over those that the disk does not have.
func (d disk) removePartitions(ctx context.Context, numbers ...int) error {
	device := "/dev/" + d.name
	for _, number := range numbers {
		if !d.has(number) {
			continue
		}
		if err := command.Run(ctx, "sgdisk", "--delete", strconv.Itoa(number), device); err != nil {
			return err
		}
		// sgdisk has told the kernel already, if the disk is not in use.
		if exists(d.device(number)) {
			_ = command.Run(ctx, "partx", "--delete", "--nr", strconv.Itoa(number), device) // The next step fails if it matters.
		}
		delete(d.partitions, number)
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

// reread is for after Ignition, which may have added partitions.
func (d disk) reread() (disk, error) {
	return readDisk(d.blockDir, d.partitions[bootlayout.RootPartition].name)
}

func (d disk) canGrow() bool {
	now, err := d.reread()
	return err == nil && now.roomAfterRoot() >= worthGrowing
}

// growRootPartition keeps to whole mebibytes, as an encrypted root has larger sectors than its disk.
func (d disk) growRootPartition(ctx context.Context) error {
	// Both are in the sectors of sysfs. The table is largest on a disk with sectors of 4096 bytes.
	const mebibyte, backupTable = bootlayout.Mebibyte / bootlayout.SectorSize, 48
	now, err := d.reread()
	if err != nil || now.roomAfterRoot() < worthGrowing {
		return err
	}
	root := now.partitions[bootlayout.RootPartition]
	mebibytes := min(root.sectors+now.roomAfterRoot(), now.sectors-backupTable-root.start) / mebibyte
	device, number := "/dev/"+d.name, strconv.Itoa(bootlayout.RootPartition)
	if err := command.Feed(ctx, fmt.Sprintf(",%dMiB\n", mebibytes), "sfdisk", "--no-reread", "--no-tell-kernel", "-N", number, device); err != nil {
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
