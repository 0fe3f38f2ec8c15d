package media

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/google/uuid"

	"imgbuild/internal/bootlayout"
	"imgbuild/internal/command"
	"imgbuild/pkg/internal/embedarea"
	"imgbuild/pkg/internal/sandbox"
	"imgbuild/pkg/internal/sysroot"
)

const (
	sectorSize = 512
	mebibyte   = 1 << 20

	espSize = 64 * mebibyte
	// bootSize holds the kernels and initramfs of three deployments, with room to grow.
	bootSize = 512 * mebibyte
	// rootSpare lets a control plane run on a disk that is no larger than the image.
	rootSpare = 2048 * mebibyte
	// spareRoom is added to a virtual machine's disk, where unused room costs nothing.
	spareRoom = "+16G"

	linuxData = "0FC63DAF-8483-4772-8E79-3D69D8477DE4"
)

type partition struct {
	name, kind  string
	start, size int64
}

// layout returns the partitions by number, and the size of the disk.
func layout(rootSize int64) (map[int]partition, int64) {
	partitions := map[int]partition{
		bootlayout.BIOSPartition:   {name: "BIOS-BOOT", kind: "21686148-6449-6E6F-744E-656564454649", size: mebibyte},
		bootlayout.ESPPartition:    {name: "EFI-SYSTEM", kind: "C12A7328-F81F-11D2-BA4B-00A0C93EC93B", size: espSize},
		bootlayout.ConfigPartition: {name: embedarea.PartitionName, kind: linuxData, size: embedarea.PartitionSize},
		bootlayout.BootPartition:   {name: "boot", kind: linuxData, size: bootSize},
		bootlayout.RootPartition:   {name: "root", kind: linuxData, size: rootSize},
	}
	// The first and the last mebibyte hold the partition tables.
	end := int64(mebibyte)
	for number := 1; number <= len(partitions); number++ {
		placed := partitions[number]
		placed.start, end = end, end+placed.size
		partitions[number] = placed
	}
	return partitions, end + mebibyte
}

// writeDisk writes a sparse raw disk, with no loop device and no mount.
func writeDisk(ctx context.Context, system sysroot.Sysroot, configPartition []byte) (err error) {
	const bootDir = sandbox.WorkDir + "/boot"
	if err := unpackSystem(ctx); err != nil {
		return err
	}
	grubConfig, err := config("", "console.cfg", "disk.cfg")
	err = errors.Join(err,
		os.Rename(rootDir+"/boot", bootDir),
		os.Mkdir(rootDir+"/boot", 0o755),
		writeFile(bootDir+"/grub/grub.cfg", grubConfig),
		writeFile(bootDir+"/"+bootlayout.FirstBootFlag, nil),
	)
	if err != nil {
		return err
	}
	used, err := usedBytes(ctx, rootDir)
	if err != nil {
		return err
	}
	partitions, size := layout((used+used/8)/mebibyte*mebibyte + rootSpare)
	disk, err := os.Create(output)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, disk.Close()) }()
	if err := disk.Truncate(size); err != nil {
		return err
	}
	_, err = disk.WriteAt(configPartition, partitions[bootlayout.ConfigPartition].start)
	return errors.Join(err,
		command.Feed(ctx, partitionScript(partitions, system.Commit), "sfdisk", "--quiet", "--no-tell-kernel", output),
		installBIOSGRUB(ctx, disk, partitions[bootlayout.BIOSPartition]),
		installESP(ctx, disk, partitions[bootlayout.ESPPartition]),
		makeExt4(ctx, partitions[bootlayout.BootPartition], bootDir, system.Commit),
		makeExt4(ctx, partitions[bootlayout.RootPartition], rootDir, system.Commit),
	)
}

// stableID is the same for every build of a commit. First boot makes the IDs anew.
func stableID(commit, purpose string) string {
	return uuid.NewSHA1(uuid.Nil, []byte(commit+" "+purpose)).String()
}

func partitionScript(partitions map[int]partition, commit string) string {
	var script strings.Builder
	fmt.Fprintf(&script, "label: gpt\nlabel-id: %s\n", stableID(commit, "disk"))
	for number := 1; number <= len(partitions); number++ {
		p := partitions[number]
		fmt.Fprintf(&script, "start=%d, size=%d, type=%s, uuid=%s, name=%s\n",
			p.start/sectorSize, p.size/sectorSize, p.kind, stableID(commit, p.name+" partition"), p.name)
	}
	return script.String()
}

func usedBytes(ctx context.Context, dir string) (used int64, err error) {
	text, err := command.Output(exec.CommandContext(ctx, "du", "--summarize", "--block-size=1", dir))
	if err == nil {
		_, err = fmt.Sscan(text, &used)
	}
	return used, err
}

func makeExt4(ctx context.Context, p partition, dir, commit string) error {
	id := stableID(commit, p.name)
	// The checksum seed lets first boot change the UUID at once.
	return command.Run(ctx, "mkfs.ext4", "-q", "-F", "-L", p.name, "-U", id, "-b", "4096", "-m", "1", "-O", "metadata_csum_seed",
		"-E", fmt.Sprintf("offset=%d,hash_seed=%s,nodiscard", p.start, id),
		"-d", dir, output, fmt.Sprintf("%dk", p.size/1024))
}

func installESP(ctx context.Context, disk *os.File, p partition) error {
	const image = sandbox.WorkDir + "/esp.img"
	espConfig, configErr := config("", "disk-esp.cfg")
	dir, err := stageESP(ctx, espConfig)
	return errors.Join(configErr, err,
		os.MkdirAll(dir+"/EFI/imgbuild", 0o755),
		command.Run(ctx, "grub-editenv", dir+"/EFI/imgbuild/grubenv", "create"),
		makeESP(ctx, dir, image, p.size),
		command.Run(ctx, "dd", "if="+image, "of="+disk.Name(), "bs=1M", fmt.Sprintf("seek=%d", p.start/mebibyte), "conv=notrunc,sparse"),
	)
}

// installBIOSGRUB does what grub-install does on a real disk: the boot sector learns where
// the core image starts, and the core image's first sector where the rest does.
func installBIOSGRUB(ctx context.Context, disk *os.File, p partition) error {
	const (
		corePath       = sandbox.WorkDir + "/core.img"
		bootCodeSize   = 440 // the protective partition table follows
		coreSectorAt   = 0x5c
		driveCheckAt   = 0x66
		restSectorAt   = sectorSize - 12
		noOperationX86 = 0x90
	)
	if err := makeBIOSImage(ctx, "i386-pc", fmt.Sprintf("(,gpt%d)/grub", bootlayout.BootPartition), corePath); err != nil {
		return err
	}
	boot, bootErr := os.ReadFile(biosGRUBDir + "/boot.img")
	core, coreErr := os.ReadFile(corePath)
	if err := errors.Join(bootErr, coreErr); err != nil {
		return err
	}
	first := uint64(p.start / sectorSize)
	binary.LittleEndian.PutUint64(boot[coreSectorAt:], first)
	binary.LittleEndian.PutUint64(core[restSectorAt:], first+1)
	// Turns on GRUB's workaround for a BIOS that passes a floppy's number for a hard disk.
	boot[driveCheckAt], boot[driveCheckAt+1] = noOperationX86, noOperationX86
	_, bootErr = disk.WriteAt(boot[:bootCodeSize], 0)
	_, coreErr = disk.WriteAt(core, p.start)
	return errors.Join(bootErr, coreErr)
}

func writeQCOW2(ctx context.Context, path string) error {
	if err := command.Run(ctx, "qemu-img", "convert", "-f", "raw", "-O", "qcow2", rawInput, path); err != nil {
		return err
	}
	return command.Run(ctx, "qemu-img", "resize", "-f", "qcow2", path, spareRoom)
}
