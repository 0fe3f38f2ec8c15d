package install

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"imgbuild/boot/firmware"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/sys/command"
)

// Write installs the system that is mounted at dir. Whenever the power fails, the disk has its
// old content whole, or no partition table, or the new system whole.
func (p Plan) Write(ctx context.Context, target blockdev.Disk, dir string) error {
	slot, err := p.configSlot()
	if err != nil {
		return err
	}
	disk, err := os.OpenFile(target.Path(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer disk.Close()
	layout := p.layout()
	for _, step := range []func() error{
		func() error { return writeMarker(disk, p.Installation, false) },
		func() error { return eraseTables(disk, target.Size) },
		func() error {
			if p.Sealed != nil {
				return p.writeSealed(ctx, target, layout, dir)
			}
			return p.writePlain(ctx, disk, target.SectorSize, layout, dir, slot)
		},
		disk.Sync,
		func() error { return writeMarker(disk, p.Installation, true) },
		func() error {
			return layout.WriteTable(ctx, disk.Name(), int64(target.SectorSize), newID, !firmware.IsUEFI())
		},
		disk.Sync,
	} {
		if err := step(); err != nil {
			return fmt.Errorf("cannot write to %s, which may be failing: %w", target, err)
		}
	}
	return nil
}

// configSlot returns the content for the config partition, which a sealed system does not have.
func (p Plan) configSlot() ([]byte, error) {
	if p.Sealed != nil {
		return nil, nil
	}
	archive, err := configarea.Pack(p.Ignition)
	if err != nil {
		return nil, err
	}
	slot, err := configarea.NewSlot(archive)
	if err != nil {
		return nil, fmt.Errorf("the Ignition config is too large: %w", err)
	}
	return slot, nil
}

func (p Plan) writePlain(ctx context.Context, disk *os.File, sectorSize int, layout bootlayout.Disk, dir string, slot []byte) error {
	if err := writeHead(disk); err != nil {
		return err
	}
	if _, err := disk.WriteAt(slot, layout.Partitions[bootlayout.ConfigPartition].Start+configarea.SlotOffset); err != nil {
		return err
	}
	esp := layout.Partitions[bootlayout.ESPPartition]
	if sectorSize != bootlayout.SectorSize {
		if err := remakeESP(ctx, disk.Name(), esp, sectorSize); err != nil {
			return err
		}
	}
	err := withESP(ctx, disk.Name(), esp, func() error { return os.WriteFile(scratchDir+bootlayout.ReceiptPath(p.Installation), nil, 0o644) })
	if err != nil {
		return err
	}
	return writeFilesystems(ctx, disk.Name(), layout, dir)
}

func newID(string) string { return uuid.NewString() }

// eraseTables clears both ends of the disk but for the marker, and with them the marks of a RAID.
// The backup table goes first, or firmware would repair the other from it.
func eraseTables(disk *os.File, size int64) error {
	const afterMarker = markerOffset + bootlayout.SectorSize
	for _, part := range [][2]int64{{size - bootlayout.Mebibyte, size}, {0, markerOffset}, {afterMarker, bootlayout.Mebibyte}} {
		if _, err := disk.WriteAt(make([]byte, part[1]-part[0]), part[0]); err != nil {
			return err
		}
		if err := disk.Sync(); err != nil {
			return err
		}
	}
	_ = unix.IoctlSetInt(int(disk.Fd()), unix.BLKRRPART, 0) // The old partitions do no harm, if they stay.
	return nil
}

// writeHead writes the boot loaders. The boot code does nothing until the table marks its sector as valid.
func writeHead(disk *os.File) error {
	file, err := os.Open(bootlayout.HeadPath)
	if err != nil {
		return err
	}
	defer file.Close()
	head, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	first := make([]byte, bootlayout.Mebibyte)
	if _, err := io.ReadFull(head, first); err != nil {
		return err
	}
	_, codeErr := disk.WriteAt(first[:bootlayout.BootCodeSize], 0)
	_, err = io.Copy(io.NewOffsetWriter(disk, bootlayout.Mebibyte), head)
	return errors.Join(codeErr, err, disk.Sync())
}

// withESP has it mounted at scratchDir, before it is in the table.
func withESP(ctx context.Context, device string, esp bootlayout.Partition, work func() error) error {
	if err := Mount(ctx, device, scratchDir, "-t", "vfat", "-o", fmt.Sprintf("loop,offset=%d,sizelimit=%d", esp.Start, esp.Size)); err != nil {
		return err
	}
	return errors.Join(work(), command.Run(ctx, "umount", scratchDir))
}

// remakeESP gives it the disk's sector size, as no firmware or kernel reads a FAT with smaller sectors.
func remakeESP(ctx context.Context, device string, esp bootlayout.Partition, sectorSize int) error {
	const saved = scratchDir + "-esp"
	if err := withESP(ctx, device, esp, func() error { return os.CopyFS(saved, os.DirFS(scratchDir)) }); err != nil {
		return err
	}
	err := command.Run(ctx, "mkfs.fat", "-I", "-F", "16", "--mbr=no", "-n", "EFI-SYSTEM", "-S", fmt.Sprint(sectorSize), fmt.Sprint("--offset=", esp.Start/int64(sectorSize)),
		device, fmt.Sprint(esp.Size/1024))
	if err != nil {
		return err
	}
	return withESP(ctx, device, esp, func() error { return errors.Join(os.CopyFS(scratchDir, os.DirFS(saved)), os.RemoveAll(saved)) })
}

func writeFilesystems(ctx context.Context, device string, layout bootlayout.Disk, dir string) error {
	const bootDir = scratchDir + "-boot"
	if err := command.Run(ctx, "cp", "--archive", filepath.Join(dir, "boot"), bootDir); err != nil {
		return err
	}
	err := errors.Join(
		os.MkdirAll(bootDir+"/grub", 0o755),
		command.Run(ctx, "cp", bootlayout.GRUBConfigPath, bootDir+"/grub/grub.cfg"),
		os.WriteFile(filepath.Join(bootDir, bootlayout.FirstBootFlag), nil, 0o644),
		// In the root, /boot is only a place to mount.
		Mount(ctx, "tmpfs", filepath.Join(dir, "boot"), "-t", "tmpfs", "-o", "mode=0755"),
	)
	if err != nil {
		return err
	}
	if err := command.Run(ctx, "mkfs.ext4", layout.Partitions[bootlayout.BootPartition].MakeExt4(device, bootDir, uuid.NewString())...); err != nil {
		return err
	}
	if err := os.RemoveAll(bootDir); err != nil {
		return err
	}
	return command.Run(ctx, "mkfs.ext4", layout.Partitions[bootlayout.RootPartition].MakeExt4(device, dir, uuid.NewString())...)
}
