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
				return p.writeSealed(ctx, disk.Name(), layout, dir)
			}
			return p.writePlain(ctx, disk, layout, dir, slot)
		},
		disk.Sync,
		func() error { return writeMarker(disk, p.Installation, true) },
		func() error {
			return command.Feed(ctx, layout.Script(newID), "sfdisk", "--quiet", "--no-reread", "--no-tell-kernel",
				"--wipe=never", "--wipe-partitions=never", disk.Name())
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

func (p Plan) writePlain(ctx context.Context, disk *os.File, layout bootlayout.Disk, dir string, slot []byte) error {
	if err := writeHead(disk); err != nil {
		return err
	}
	if _, err := disk.WriteAt(slot, layout.Partitions[bootlayout.ConfigPartition].Start+configarea.SlotOffset); err != nil {
		return err
	}
	if err := p.writeReceipt(ctx, disk.Name(), layout.Partitions[bootlayout.ESPPartition]); err != nil {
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

func (p Plan) writeReceipt(ctx context.Context, device string, esp bootlayout.Partition) error {
	if err := Mount(ctx, device, scratchDir, "-t", "vfat", "-o", fmt.Sprintf("loop,offset=%d,sizelimit=%d", esp.Start, esp.Size)); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(scratchDir+bootlayout.ReceiptPath(p.Installation), nil, 0o644), command.Run(ctx, "umount", scratchDir))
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
