package bootlayout

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/sys/command"
)

// Units of a disk.
const (
	SectorSize = 512
	Mebibyte   = 1 << 20
	// BootCodeSize is the part of the first sector before the protective partition table.
	BootCodeSize = 440
)

// ConfigPartitionName is what tools find that partition by.
const ConfigPartitionName = "imgbuild-config"

// ESPName is the name of the EFI system partition.
const ESPName = "EFI-SYSTEM"

const (
	espSize = 64 * Mebibyte
	// bootSize holds the kernels and initramfs of three deployments, with room to grow.
	bootSize = 512 * Mebibyte
	// rootSpare lets a control plane run on a disk that is no larger than the image.
	rootSpare = 2048 * Mebibyte

	linuxData = "0FC63DAF-8483-4772-8E79-3D69D8477DE4"
)

// Partition is a part of a disk, in bytes.
type Partition struct {
	Name, kind  string
	Start, Size int64
}

// Disk is the layout of a disk image, and of a disk that was just installed to.
type Disk struct {
	// Partitions are by number.
	Partitions map[int]Partition
	Size       int64
}

var biosPartition = Partition{Name: "BIOS-BOOT", kind: "21686148-6449-6E6F-744E-656564454649", Size: Mebibyte}

func espPartition(size int64) Partition {
	return Partition{Name: ESPName, kind: "C12A7328-F81F-11D2-BA4B-00A0C93EC93B", Size: size}
}

func rootPartition(used int64) Partition {
	return Partition{Name: "root", kind: linuxData, Size: (used+used/8)/Mebibyte*Mebibyte + rootSpare}
}

// ForSystem lays out a disk for a system whose files take that many bytes.
func ForSystem(used int64) Disk {
	return place(map[int]Partition{
		BIOSPartition:   biosPartition,
		ESPPartition:    espPartition(espSize),
		ConfigPartition: {Name: ConfigPartitionName, kind: linuxData, Size: configarea.PartitionSize},
		BootPartition:   {Name: "boot", kind: linuxData, Size: bootSize},
		RootPartition:   rootPartition(used),
	})
}

// place gives each partition its start. The first and the last mebibyte hold the partition tables.
func place(partitions map[int]Partition) Disk {
	end := int64(Mebibyte)
	for _, number := range slices.Sorted(maps.Keys(partitions)) {
		placed := partitions[number]
		placed.Start, end = end, end+placed.Size
		partitions[number] = placed
	}
	return Disk{partitions, end + Mebibyte}
}

// WriteTable writes the partition table to a disk with sectors of that size. id gives a UUID for each purpose.
func (d Disk) WriteTable(ctx context.Context, path string, sectorSize int64, id func(purpose string) string, forBIOS bool) error {
	var script strings.Builder
	fmt.Fprintf(&script, "label: gpt\nlabel-id: %s\n", id("disk"))
	for _, number := range slices.Sorted(maps.Keys(d.Partitions)) {
		p := d.Partitions[number]
		fmt.Fprintf(&script, "part%d : start=%d, size=%d, type=%s, uuid=%s, name=%s\n",
			number, p.Start/sectorSize, p.Size/sectorSize, p.kind, id(p.Name+" partition"), p.Name)
	}
	err := command.Feed(ctx, script.String(), "sfdisk", "--quiet", "--no-reread", "--no-tell-kernel", "--wipe=never", "--wipe-partitions=never", path)
	if err != nil || !forBIOS {
		return err
	}
	return MarkBootable(path)
}

// MarkBootable is for a BIOS that starts only a disk with the boot flag in its MBR. Some UEFI firmware ignores a disk
// with that flag on the protective entry. So it goes on a second entry, which has no type and covers only the MBR.
func MarkBootable(path string) error {
	const secondEntryAt = 462
	disk, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	entry := make([]byte, 16)
	if _, err = disk.ReadAt(entry, secondEntryAt); err == nil && slices.Max(entry) == 0 {
		_, err = disk.WriteAt([]byte{0x80, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0}, secondEntryAt)
		err = errors.Join(err, disk.Sync())
	}
	return errors.Join(err, disk.Close())
}

// MakeExt4 returns the arguments of mkfs.ext4 that fill this part of disk with a copy of dir.
// They need no partition table, loop device or mount.
func (p Partition) MakeExt4(disk, dir, uuid string) []string {
	// The checksum seed lets first boot change the UUID at once.
	return []string{"-q", "-F", "-L", p.Name, "-U", uuid, "-b", "4096", "-m", "1", "-O", "metadata_csum_seed",
		"-E", fmt.Sprintf("offset=%d,hash_seed=%s,nodiscard", p.Start, uuid), "-d", dir, disk, fmt.Sprintf("%dk", p.Size/1024)}
}
