package media

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"github.com/google/uuid"

	"imgbuild/internal/osimage/bootcount"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/sys/command"
	"imgbuild/pkg/internal/build/sandbox"
	"imgbuild/pkg/internal/build/sysroot"
)

const (
	sectorSize = bootlayout.SectorSize
	mebibyte   = bootlayout.Mebibyte

	// spareRoom is added to a virtual machine's disk, where unused room costs nothing.
	spareRoom = "+16G"
)

// writeDisk writes a sparse raw disk, with no loop device and no mount.
func writeDisk(ctx context.Context, in input) error {
	system := in.System
	const bootDir = sandbox.WorkDir + "/boot"
	if err := sysroot.Unpack(ctx, systemDir, rootDir); err != nil {
		return err
	}
	grubConfig, err := diskGRUBConfig()
	if err != nil {
		return err
	}
	if err := os.Rename(rootDir+"/boot", bootDir); err != nil {
		return err
	}
	err = errors.Join(
		os.Mkdir(rootDir+"/boot", 0o755),
		writeFile(bootDir+"/grub/grub.cfg", grubConfig),
		writeFile(bootDir+"/"+bootlayout.FirstBootFlag, nil),
	)
	if err != nil {
		return err
	}
	layout := bootlayout.ForSystem(system.Unpacked)
	id := func(purpose string) string { return stableID(system.Commit, purpose) }
	boot, root := layout.Partitions[bootlayout.BootPartition], layout.Partitions[bootlayout.RootPartition]
	if err := errors.Join(writeFile(output, nil), os.Truncate(output, layout.Size)); err != nil {
		return err
	}
	// The root takes longer than all else together, and each part writes only its own range.
	rootMade := make(chan error)
	go func() { rootMade <- command.Run(ctx, "mkfs.ext4", root.MakeExt4(output, rootDir, id(root.Name))...) }()
	return errors.Join(
		writeHead(ctx, output, layout, in),
		command.Run(ctx, "mkfs.ext4", boot.MakeExt4(output, bootDir, id(boot.Name))...),
		<-rootMade,
		layout.WriteTable(ctx, output, sectorSize, id, cpuarch.Of(in.Image.Arch).BIOS),
	)
}

func diskGRUBConfig() ([]byte, error) { return config("", "console.cfg", "disk.cfg") }

// writeHead writes all that comes before /boot, but the partition table.
func writeHead(ctx context.Context, path string, layout bootlayout.Disk, in input) error {
	disk, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = disk.WriteAt(in.ConfigPartition, layout.Partitions[bootlayout.ConfigPartition].Start)
	if err == nil && cpuarch.Of(in.Image.Arch).BIOS {
		err = installBIOSGRUB(ctx, disk, layout.Partitions[bootlayout.BIOSPartition])
	}
	return errors.Join(err, installESP(ctx, disk, layout.Partitions[bootlayout.ESPPartition], in), disk.Close())
}

// stableID is the same for every build of a commit. First boot makes the IDs anew.
func stableID(commit, purpose string) string {
	return uuid.NewSHA1(uuid.Nil, []byte(commit+" "+purpose)).String()
}

func installESP(ctx context.Context, disk *os.File, p bootlayout.Partition, in input) error {
	const image = sandbox.WorkDir + "/disk-esp.img"
	espConfig, configErr := config("", "disk-esp.cfg")
	dir, err := stageESP(ctx, "disk-esp", in.Image, espConfig)
	if err == nil && in.HasBoard {
		err = os.CopyFS(dir, os.DirFS(boardDir))
	}
	return errors.Join(configErr, err,
		os.MkdirAll(dir+"/EFI/imgbuild", 0o755),
		command.Run(ctx, "grub-editenv", dir+"/"+bootcount.File, "create"),
		makeESP(ctx, dir, image, p.Size),
		copyIntoDisk(ctx, image, disk.Name(), p),
	)
}

func copyIntoDisk(ctx context.Context, image, disk string, p bootlayout.Partition) error {
	return command.Run(ctx, "dd", "if="+image, "of="+disk, "bs=1M", fmt.Sprintf("seek=%d", p.Start/mebibyte), "conv=notrunc,sparse")
}

// installBIOSGRUB does what grub-install does on a real disk: the boot sector learns where
// the core image starts, and the core image's first sector where the rest does.
func installBIOSGRUB(ctx context.Context, disk *os.File, p bootlayout.Partition, more ...string) error {
	const (
		corePath       = sandbox.WorkDir + "/core.img"
		coreSectorAt   = 0x5c
		driveCheckAt   = 0x66
		restSectorAt   = sectorSize - 12
		noOperationX86 = 0x90
	)
	if err := makeBIOSImage(ctx, "i386-pc", fmt.Sprintf("(,gpt%d)/grub", bootlayout.BootPartition), corePath, more...); err != nil {
		return err
	}
	boot, bootErr := os.ReadFile(biosGRUBDir + "/boot.img")
	core, coreErr := os.ReadFile(corePath)
	if err := errors.Join(bootErr, coreErr); err != nil {
		return err
	}
	first := uint64(p.Start / sectorSize)
	binary.LittleEndian.PutUint64(boot[coreSectorAt:], first)
	binary.LittleEndian.PutUint64(core[restSectorAt:], first+1)
	// Turns on GRUB's workaround for a BIOS that passes a floppy's number for a hard disk.
	boot[driveCheckAt], boot[driveCheckAt+1] = noOperationX86, noOperationX86
	_, bootErr = disk.WriteAt(boot[:bootlayout.BootCodeSize], 0)
	_, coreErr = disk.WriteAt(core, p.Start)
	return errors.Join(bootErr, coreErr)
}

func writeQCOW2(ctx context.Context, path string) error { return convertToQCOW2(ctx, rawInput, path) }

func convertToQCOW2(ctx context.Context, raw, path string) error {
	if err := command.Run(ctx, "qemu-img", "convert", "-f", "raw", "-O", "qcow2", raw, path); err != nil {
		return err
	}
	return command.Run(ctx, "qemu-img", "resize", "-f", "qcow2", path, spareRoom)
}
